"""Problems: the normal form of a call that kernels are generated for and stored under.

alpha, beta, Trilu's diagonal and the zero points' values are run-time arguments, and no part of a problem.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from tilewright.problem.blocks import Blocks
from tilewright.problem.dtypes import FLOAT8, FLOAT16, DType
from tilewright.problem.epilogue import Expr
from tilewright.problem.signature import ADDENDS, ARGUMENTS, B_ROLES, Layout, Precision, Role


@dataclass(frozen=True, slots=True)
class Operand:
    """A batch of matrices. A stride is 0 along an axis that is broadcast or has one element.

    A factor may be quantised, to stand for (values − zero_point)·scale. A B with a scale also has `blocks`.
    The rows of all three then count what is stored along K: bytes of values, and blocks or their bytes.
    """

    dtype: DType
    batch_strides: tuple[int, ...]
    row_stride: int
    column_stride: int
    aligned: bool = True
    zero_point: "Operand | None" = None
    scale: "Operand | None" = None
    blocks: Blocks | None = None
    block_scale: "Operand | None" = None  # Of 8-bit floats.
    covers: tuple[int, int] = (1, 1)  # Of such a scale: the factor's rows and columns for each element.
    offsets: "Operand | None" = None  # Of a grouped B: where the rows of A end that each matrix meets.

    def stored_bytes(self, batch: tuple[int, ...], rows: int, columns: int) -> int:
        """The size of the distinct elements."""
        sides = (-(-side // each) for side, each in zip((rows, columns), self.covers, strict=True))
        axes = zip((*batch, *sides), self.strides, strict=True)
        return self.dtype.size * prod(extent if stride else min(extent, 1) for extent, stride in axes)

    @property
    def strides(self) -> tuple[int, ...]:
        return (*self.batch_strides, self.row_stride, self.column_stride)

    def transposed(self) -> "Operand":
        return Operand(
            self.dtype,
            self.batch_strides,
            self.column_stride,
            self.row_stride,
            self.aligned,
            self.zero_point and self.zero_point.transposed(),
            self.scale and self.scale.transposed(),
            self.blocks,
            self.block_scale and self.block_scale.transposed(),
            (self.covers[1], self.covers[0]),
            self.offsets,
        )


@dataclass(frozen=True, slots=True)
class _Batched(ABC):
    batch: tuple[int, ...]

    @property
    @abstractmethod
    def extents(self) -> tuple[int, ...]:
        """Of the result."""

    @property
    def batches(self) -> int:
        return prod(self.batch)

    @property
    def elements(self) -> int:
        return prod(self.extents)

    @property
    def is_empty(self) -> bool:
        return 0 in self.extents


@dataclass(frozen=True, slots=True)
class Gemm(_Batched):
    """out = epilogue(a·b), where `a` is m×k and `b` is k×n.

    A packed `b` has the strides of a dense batch of k×n matrices: they tell which matrix a batch uses, and
    the layout inside each is the back end's own.

    In a grouped one, the batch's one axis counts the groups, and each takes only its own of the m rows.
    """

    m: int
    n: int
    k: int
    a: Operand
    b: Operand
    out: Operand
    epilogue: Expr
    addends: tuple[tuple[Role, Operand], ...] = ()  # The epilogue's tensors.
    precision: Precision = "full"
    packed: bool = False

    @classmethod
    def of(
        cls,
        batch: tuple[int, ...],
        m: int,
        n: int,
        k: int,
        operands: Mapping[Role, Operand],
        epilogue: Expr,
        precision: Precision = "full",
        packed: bool = False,
    ) -> "Gemm":
        """The inverse of `operands`."""
        whole: dict[str, Any] = {name: operands[name] for name in ("a", "b", "out")}
        for role, (_, name, part) in ARGUMENTS.items():
            if part and role in operands:
                whole[name] = replace(whole[name], **{part: operands[role]})
        addends = tuple((role, operands[role]) for role in ADDENDS if role in operands)
        return cls(
            batch, m, n, k, **whole, epilogue=epilogue, addends=addends, precision=precision, packed=packed
        )

    @property
    def factor_operands(self) -> dict[Role, Operand]:
        """What the main loop reads."""
        parts = {role: getattr(getattr(self, x.follows), x.part) for role, x in ARGUMENTS.items() if x.part}
        return {"a": self.a, "b": self.b} | {role: part for role, part in parts.items() if part}

    @property
    def output_operands(self) -> dict[Role, Operand]:
        """What the epilogue writes and reads."""
        return {"out": self.out, **dict(self.addends)}

    @property
    def operands(self) -> dict[Role, Operand]:
        return self.factor_operands | self.output_operands

    def transposed(self) -> "Gemm":
        """Bᵀ·Aᵀ. Its `a` is the argument b."""
        a, b, out = self.b.transposed(), self.a.transposed(), self.out.transposed()
        addends = tuple((role, operand.transposed()) for role, operand in self.addends)
        return replace(self, m=self.n, n=self.m, a=a, b=b, out=out, addends=addends)

    @property
    def by_row(self) -> dict[Role, Operand]:
        """The operands that grow with m."""
        return {role: x for role, x in self.operands.items() if role not in B_ROLES and x.row_stride}

    def stored_depth(self, role: Role) -> int:
        """The rows of B, or of one of its parts."""
        if (blocks := self.b.blocks) is None:
            return self.k if role in ("b", "b_block_scale") else 1
        if role == "b":
            return blocks.column_bytes
        return blocks.zero_bytes if self.operands[role].dtype.is_integer else blocks.per_column

    def with_rows(self, m: int) -> "Gemm":
        """Both counts are above 1. A stride between matrices is taken to be a multiple of the rows."""
        resized = {
            role: replace(x, batch_strides=tuple(stride // self.m * m for stride in x.batch_strides))
            for role, x in self.by_row.items()
        }
        operands = self.operands | resized
        return self.of(self.batch, m, self.n, self.k, operands, self.epilogue, self.precision, self.packed)

    @property
    def dtype(self) -> DType:
        return self.a.dtype

    @property
    def is_grouped(self) -> bool:
        return self.b.offsets is not None

    @property
    def typical_m(self) -> int:
        """What a kernel should be chosen for: the rows of one matrix, or of the mean group."""
        return -(-self.m // self.batches) if self.is_grouped else self.m

    @property
    def is_invariant(self) -> bool:
        return self.precision == "invariant"

    @property
    def has_float8(self) -> bool:
        return self.a.dtype in FLOAT8 or self.b.dtype in FLOAT8

    @property
    def scale_depth(self) -> int:
        """How much of K shares the scales of blocks, or else 0."""
        a, b = self.a.block_scale, self.b.block_scale
        return a.covers[1] if a else b.covers[0] if b else 0

    @property
    def multiplied_as(self) -> DType:
        """A type that holds the values of both factors. float16 holds every 8-bit float."""
        return next((x.dtype for x in (self.a, self.b) if x.dtype not in FLOAT8), FLOAT16)

    @property
    def is_integer(self) -> bool:
        return self.a.dtype.is_integer

    @property
    def extents(self) -> tuple[int, ...]:
        return (*self.batch, self.m, self.n)

    @property
    def flops(self) -> int:
        return 2 * (1 if self.is_grouped else self.batches) * self.m * self.n * self.k

    @property
    def bytes_moved(self) -> int:
        """Each input read once, and the output written once."""
        sides = {role: (self.stored_depth(role), self.n) for role in B_ROLES if role in self.operands}
        sides["a"] = sides["a_block_scale"] = (self.m, self.k)
        return sum(
            x.stored_bytes(self.batch, *sides.get(role, (self.m, self.n)))
            for role, x in self.operands.items()
        )


@dataclass(frozen=True, slots=True)
class Trilu(_Batched):
    """Keeps the elements on one side of a diagonal, and writes zeros on the other."""

    rows: int
    columns: int
    upper: bool
    x: Operand
    out: Operand

    @property
    def operands(self) -> dict[Role, Operand]:
        return {"a": self.x, "out": self.out}

    @property
    def dtype(self) -> DType:
        return self.x.dtype

    @property
    def extents(self) -> tuple[int, ...]:
        return (*self.batch, self.rows, self.columns)

    @property
    def is_dense(self) -> bool:
        return all(Layout(x.dtype, self.extents, x.strides).is_dense for x in (self.x, self.out))

    @property
    def flops(self) -> int:
        return 0

    def bytes_moved_at(self, diagonal: int) -> int:
        """The kept elements read once, and every element written."""

        def staircase(width: int) -> int:
            return max(width, 0) * (max(width, 0) + 1) // 2

        def below(limit: int) -> int:
            # Elements with column − row < limit: a staircase, less what overhangs the matrix.
            reach = limit + self.rows - 1
            overhang = staircase(reach - self.rows) + staircase(reach - self.columns)
            return staircase(reach) - overhang + staircase(reach - self.rows - self.columns)

        kept = self.rows * self.columns - below(diagonal) if self.upper else below(diagonal + 1)
        return self.dtype.size * (self.batches * kept + self.elements)


Problem = Gemm | Trilu
