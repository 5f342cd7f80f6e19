"""A product as its kernels see it: two factors, each a set of lines that run along K.

A's lines are its rows and B's are its columns, so code for one factor serves the other, and exchanging
them computes the transposed output.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import prod

from tilewright.backends.cuda.codegen.program import (
    NARROW_LIMIT,
    Arena,
    Argument,
    Pointer,
    Size,
    Value,
    stride,
    strided,
)
from tilewright.backends.cuda.codegen.types import TYPES
from tilewright.kernel.sizes import ceil_div, power_of_two, round_up
from tilewright.problem.blocks import Blocks
from tilewright.problem.dtypes import FLOAT8, FLOAT16, FLOAT32, INT8, INT32, UINT8, DType, Float8
from tilewright.problem.epilogue import Expr, is_floated, scalars_in
from tilewright.problem.problem import Gemm, Operand
from tilewright.problem.signature import Precision, Role

LINE_BYTES = 128  # A prepared line is padded with zeros to whole cache lines.
MOST_CHUNKS = 8
CHUNK_K = 4096


def _reach(extents: tuple[int, ...], strides: tuple[int, ...]) -> int:
    last = sum((extent - 1) * step for extent, step in zip(extents, strides, strict=True))
    return max(last, *extents, *strides)


@dataclass(frozen=True, slots=True)
class Lines:
    """Where something lies for each line of each batch. `step` is its stride along K, or between fields."""

    start: Pointer
    batch_strides: tuple[int, ...]
    line_stride: int
    step: int = 0

    def arguments(self, name: str) -> dict[str, Argument]:
        return strided(name, self.start, self.batch_strides, line=self.line_stride, k=self.step)


@dataclass(frozen=True, slots=True)
class Quantised:
    """How a factor's bytes become floats of `dtype`. The steps of its lines count what is stored."""

    blocks: Blocks
    dtype: DType
    scales: Lines
    zeros: Lines | None

    @property
    def has_whole_levels(self) -> bool:
        """Whether a value less its zero point is exact in a 16-bit float."""
        return self.zeros is None or self.zeros.start.dtype.is_integer


@dataclass(frozen=True)
class Factor:
    lines: int
    data: Lines
    unsigned: bool = False  # Tensor cores get u8 as s8, less 128.
    zero: Lines | None = None
    # A prepared factor's fields per line: sums of int8, or each part's scale root and loss of split f32.
    notes: Lines | None = None
    fields: int = 0
    padded_k: int = 0  # Set once prepared. A split line holds this many high halves, then as many low ones.
    quantised: Quantised | None = None
    widened: DType | None = None  # What its 8-bit floats become as they are loaded.
    block_scales: Lines | None = None
    covers: tuple[int, int] = (1, 1)  # The lines and the depth that share one of those.

    @property
    def dtype(self) -> DType:
        return self.quantised.dtype if self.quantised else self.widened or self.data.start.dtype

    @property
    def float8(self) -> Float8 | None:
        return FLOAT8.get(self.data.start.dtype)

    @property
    def stored_share(self) -> float:
        """Of the bytes that its values would take as `dtype`."""
        return (
            self.quantised.blocks.bits if self.quantised else self.data.start.dtype.bits
        ) / self.dtype.bits

    @property
    def parts(self) -> dict[str, Lines]:
        """What a kernel may read beside the data."""
        parts = {"zero": self.zero, "notes": self.notes, "block_scales": self.block_scales}
        parts |= {"scales": self.quantised.scales, "zeros": self.quantised.zeros} if self.quantised else {}
        return {name: lines for name, lines in parts.items() if lines}

    @property
    def along_k(self) -> bool:
        return self.data.step == 1

    @property
    def needs_flip(self) -> bool:
        return self.dtype == UINT8

    @property
    def is_offset(self) -> bool:
        """Whether the other factor's sums enter the result."""
        return self.unsigned or self.zero is not None

    @cached_property
    def vector_bytes(self) -> int:
        """The widest load that every line's address allows."""
        data = self.data
        outer = (data.line_stride if self.along_k else data.step, *data.batch_strides)
        each = 1 if self.widened else self.dtype.size
        if not data.start.aligned or 1 not in (data.step, data.line_stride):
            return each
        return next(size for size in (16, 8, 4, 2, 1) if all(s * each % size == 0 for s in outer))

    def matrices(self, batch: tuple[int, ...]) -> int:
        """Those that batches share count once."""
        return prod(extent for extent, step in zip(batch, self.data.batch_strides, strict=True) if step)

    def reach(self, batch: tuple[int, ...], k: int) -> int:
        """A bound on every index and offset into this factor."""
        return max(
            _reach((*batch, self.lines, k), (*lines.batch_strides, lines.line_stride, lines.step))
            for lines in (self.data, *self.parts.values())
            if lines is not self.notes
        )

    def arguments(self, name: str) -> dict[str, Argument]:
        arguments = self.data.arguments(name)
        for suffix, lines in self.parts.items():
            arguments |= lines.arguments(f"{name}_{suffix}")
        return arguments

    def prepared(self, batch: tuple[int, ...], k: int, arena: Arena, *, split: int = 0) -> "Factor":
        """This factor as the `prepare` kernel writes it: dense, aligned and contiguous along K.

        float32 becomes halves if `split` gives the number of parts of K, which are each scaled alone.
        """
        dtype = FLOAT16 if split else TYPES[self.dtype].prepared
        padded_k = round_up(max(k, 1), LINE_BYTES // dtype.size)
        width = 2 * padded_k if split else padded_k
        # A matrix that batches share is prepared once.
        extents = [extent if step else 1 for extent, step in zip(batch, self.data.batch_strides, strict=True)]
        firsts = tuple(self.lines * prod(extents[i + 1 :]) * (e > 1) for i, e in enumerate(extents))
        count = self.lines * prod(extents)
        data = Lines(arena.take(dtype, count * width), tuple(first * width for first in firsts), width, 1)
        fields = 2 * split if split else 0 if dtype != INT8 else self._sum_chunks(padded_k)
        notes = Lines(arena.take(INT32, fields * count), firsts, 1, count) if fields else None
        return replace(self, data=data, notes=notes, fields=fields, padded_k=padded_k, widened=None)

    def _sum_chunks(self, padded_k: int) -> int:
        # A transposing program covers many lines, so K is cut too, or there would be too few programs.
        return 1 if self.along_k else min(ceil_div(padded_k, 2 * LINE_BYTES), MOST_CHUNKS)


@dataclass(frozen=True)
class Factors:
    batch: tuple[int, ...]
    k: int
    left: Factor
    right: Factor
    out: Operand
    epilogue: Expr
    addends: tuple[tuple[Role, Operand], ...]
    precision: Precision
    given: DType  # A's type before any preparation.
    # Where a batch is joined: the lines of one matrix, and the stride between matrices for each
    # operand's axis that does not simply run on.
    run: int = 0
    jumps: tuple[tuple[str, int], ...] = ()
    offsets: Operand | None = None  # Where the batch is one of groups of the left factor's lines.

    @property
    def batches(self) -> int:
        return prod(self.batch)

    @property
    def group_slots(self) -> int:
        return power_of_two(self.batches + 1)

    @property
    def typical(self) -> "Factors":
        """With groups, a batch of the mean one."""
        if not self.offsets:
            return self
        return replace(self, left=replace(self.left, lines=ceil_div(self.left.lines, self.batches)))

    @property
    def is_integer(self) -> bool:
        return self.given.is_integer

    @property
    def quantised(self) -> Quantised | None:
        return self.left.quantised or self.right.quantised

    @property
    def has_float8(self) -> bool:
        return bool(self.left.float8 or self.right.float8)

    @property
    def scale_depth(self) -> int:
        return max((x.covers[1] for x in (self.left, self.right) if x.block_scales), default=0)

    @property
    def is_coarse(self) -> bool:
        """Whether 8-bit floats go to the tensor cores as they are, which then keep only 14 bits of a sum."""
        return self.left.dtype in FLOAT8

    @property
    def sums_blocks(self) -> bool:
        """Whether each step's sums are added to the total outside the tensor cores, scaled or not."""
        return self.is_coarse or self.scale_depth > 0

    @property
    def output_operands(self) -> dict[Role, Operand]:
        return {"out": self.out, **dict(self.addends)}

    @property
    def can_split(self) -> bool:
        """Whether this is full float32 that may be computed from halves.

        A product of halves can be off by ten units of rounding, more than a very short sum is allowed. And a
        tile that is computed again changes the bits of all its rows, which an invariant product forbids.
        """
        return (
            self.given == FLOAT32
            and self.precision in ("full", "int8")
            and self.k >= 8
            and not self.scale_depth
        )

    @property
    def is_split(self) -> bool:
        """Whether the factors are float16 halves of float32 values."""
        return self.given == FLOAT32 and self.left.dtype == FLOAT16

    @property
    def chunk_k(self) -> int:
        """Over a long K, a split product restarts its sums this often, to bound their rounding. Else 0."""
        is_whole = self.is_split and self.left.fields == 2
        return CHUNK_K if is_whole and 2 * self.k > 3 * CHUNK_K else 0

    @property
    def sum_type(self) -> DType:
        return TYPES[self.given].summed

    @property
    def epilogue_type(self) -> DType:
        return FLOAT32 if is_floated(self.epilogue) else self.sum_type

    @cached_property
    def wide(self) -> bool:
        m, n = self.left.lines, self.right.lines
        reaches = [_reach((*self.batch, m, n), operand.strides) for operand in self.output_operands.values()]
        reaches += [factor.reach(self.batch, self.k) for factor in (self.left, self.right)]
        return max(reaches) >= NARROW_LIMIT

    def sides(self, rows: int, columns: int) -> tuple[tuple[Factor, int], tuple[Factor, int]]:
        """Each factor with its side of a tile."""
        return (self.left, rows), (self.right, columns)

    def swapped(self, swap: bool = True) -> "Factors":
        if not swap:
            return self
        addends = tuple((role, x.transposed()) for role, x in self.addends)
        return replace(self, left=self.right, right=self.left, out=self.out.transposed(), addends=addends)

    def arguments(self) -> dict[str, Argument]:
        def extent(factor: Factor, out_stride: int) -> Size:
            contiguous = 1 in (factor.data.line_stride, out_stride)
            return Size.vectorisable(factor.lines) if contiguous else Size(factor.lines)

        arguments = self.left.arguments("a") | self.right.arguments("b")
        for name, operand in self.output_operands.items():
            start = Pointer(name, operand.dtype, operand.aligned)
            axes = {"row": operand.row_stride, "column": operand.column_stride}
            arguments |= strided(name, start, operand.batch_strides, **axes)
        arguments |= dict.fromkeys(scalars_in(self.epilogue), Value(self.epilogue_type))
        if offsets := self.offsets:
            start = Pointer("offsets", offsets.dtype, offsets.aligned)
            arguments |= {"offsets": start, "offsets_step": stride(offsets.batch_strides[0])}
        arguments |= {f"{axis}_jump": stride(jump) for axis, jump in self.jumps}
        return arguments | {
            "run": Size.vectorisable(self.run),
            "M": extent(self.left, self.out.row_stride),
            "N": extent(self.right, self.out.column_stride),
            "K": Size.vectorisable(self.k),
            **{f"batch{axis}_extent": Size(extent) for axis, extent in enumerate(self.batch)},
        }


@dataclass(frozen=True, slots=True)
class PackedForms:
    """The layout of a packed B's one buffer. f32 keeps both forms: the split one cannot carry every value."""

    plain: Factor
    split: Factor | None
    size: int


def packed_forms(b: Factor, batch: tuple[int, ...], k: int) -> PackedForms:
    arena = Arena("b")
    # The layout must not depend on the strides that B had before it was packed.
    b = replace(b, data=replace(b.data, step=1))
    plain = b.prepared(batch, k, arena)
    split = b.prepared(batch, k, arena, split=1) if b.dtype == FLOAT32 else None
    return PackedForms(plain, split, arena.size)


def given_factor(role: str, operand: Operand, lines: int, k: int, zero: Lines | None = None) -> Factor:
    """`operand` is lines × K."""
    # An axis of one element has no stride of its own; these choices suit vector loads.
    step = operand.column_stride if k > 1 else 1
    line_stride = operand.row_stride if lines > 1 else round_up(max(k * step, 1), 16)
    data = Lines(Pointer(role, operand.dtype, operand.aligned), operand.batch_strides, line_stride, step)
    factor = Factor(lines, data, operand.dtype == UINT8, zero)
    if scales := operand.block_scale:
        stored = _stored(f"{role}_block_scale", scales.transposed())
        return replace(factor, block_scales=stored, covers=scales.covers)
    return factor


def _stored(role: str, part: Operand) -> Lines:
    start = Pointer(role, part.dtype, part.aligned)
    return Lines(start, part.batch_strides, part.column_stride, part.row_stride)


@lru_cache(maxsize=64)
def factors_of(problem: Gemm, *, packed_split: bool = False) -> Factors:
    """With `packed_split`, a packed f32 B appears in its split form."""

    def zero(role: str, operand: Operand | None) -> Lines | None:
        if operand is None:
            return None
        start = Pointer(role, operand.dtype, operand.aligned)
        return Lines(start, operand.batch_strides, operand.row_stride + operand.column_stride)

    left = given_factor("a", problem.a, problem.m, problem.k, zero("a_zero", problem.a.zero_point))
    right = given_factor(
        "b", problem.b.transposed(), problem.n, problem.k, zero("b_zero", problem.b.zero_point)
    )
    if (b := problem.b).blocks and b.scale:
        scales, zeros = _stored("b_scale", b.scale), _stored("b_zero", b.zero_point) if b.zero_point else None
        right = Factor(problem.n, right.data, quantised=Quantised(b.blocks, problem.dtype, scales, zeros))
    if problem.packed:
        forms = packed_forms(right, problem.batch, problem.k)
        right = forms.split if packed_split and forms.split else forms.plain
    p, given = problem, problem.multiplied_as
    left, right = (replace(x, widened=given) if x.float8 else x for x in (left, right))
    parts = p.out, p.epilogue, p.addends, p.precision, given
    return Factors(p.batch, p.k, left, right, *parts, offsets=p.b.offsets)
