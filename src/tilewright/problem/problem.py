"""Problems: the normal form of a call that kernels are generated for and stored under.

alpha, beta, Trilu's diagonal and the zero points' values are run-time arguments, and no part of a problem.
"""

import json
from dataclasses import asdict, dataclass
from math import prod

from tilewright.problem.dtypes import DType
from tilewright.problem.signature import Activation, Precision


@dataclass(frozen=True, slots=True)
class Operand:
    """A batch of matrices. A stride is 0 along an axis that is broadcast or has one element."""

    dtype: DType
    batch_strides: tuple[int, ...]
    row_stride: int
    column_stride: int
    aligned: bool = True

    def stored_bytes(self, batch: tuple[int, ...], rows: int, columns: int) -> int:
        """The size of the distinct elements."""
        axes = zip((*batch, rows, columns), self.strides, strict=True)
        return self.dtype.size * prod(extent if stride else min(extent, 1) for extent, stride in axes)

    @property
    def strides(self) -> tuple[int, ...]:
        return (*self.batch_strides, self.row_stride, self.column_stride)

    def transposed(self) -> "Operand":
        return Operand(self.dtype, self.batch_strides, self.column_stride, self.row_stride, self.aligned)


@dataclass(frozen=True, slots=True)
class Product:
    """out = activation(alpha·a·b + beta·bias) where `scaled`, and else (a − a_zero)·(b − b_zero).

    `a` is m×k and `b` is k×n. The bias and both zero points are indexed as `out` is, by row and column.
    A packed `b` has the strides of a dense batch of k×n matrices: they tell which matrix a batch uses, and
    the layout inside each is the back end's own.
    """

    batch: tuple[int, ...]
    m: int
    n: int
    k: int
    a: Operand
    b: Operand
    out: Operand
    bias: Operand | None = None
    a_zero: Operand | None = None
    b_zero: Operand | None = None
    precision: Precision = "full"
    packed: bool = False
    activation: Activation | None = None
    scales_integers: bool = False  # By whole numbers, wrapping round as int32 does.

    @property
    def dtype(self) -> DType:
        return self.a.dtype

    @property
    def is_integer(self) -> bool:
        return self.a.dtype.kind != "float"

    @property
    def scaled(self) -> bool:
        return self.scales_integers or not self.is_integer

    @property
    def batches(self) -> int:
        return prod(self.batch)

    @property
    def is_empty(self) -> bool:
        return self.batches * self.m * self.n == 0

    @property
    def flops(self) -> int:
        return 2 * self.batches * self.m * self.n * self.k

    @property
    def bytes_moved(self) -> int:
        """Each input read once, and the output written once."""
        like_output = (self.out, self.bias, self.a_zero, self.b_zero)
        return (
            self.a.stored_bytes(self.batch, self.m, self.k)
            + self.b.stored_bytes(self.batch, self.k, self.n)
            + sum(operand.stored_bytes(self.batch, self.m, self.n) for operand in like_output if operand)
        )


@dataclass(frozen=True, slots=True)
class Triangle:
    """Trilu: keep the elements on one side of a diagonal, and write zeros on the other."""

    batch: tuple[int, ...]
    rows: int
    columns: int
    upper: bool
    x: Operand
    out: Operand

    @property
    def dtype(self) -> DType:
        return self.x.dtype

    @property
    def batches(self) -> int:
        return prod(self.batch)

    @property
    def elements(self) -> int:
        return self.batches * self.rows * self.columns

    @property
    def is_empty(self) -> bool:
        return self.elements == 0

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


Problem = Product | Triangle


def problem_key(problem: Problem) -> str:
    """The text that the library stores a problem under.

    Fields that are None or False are left out, so a new optional field keeps every stored key valid.
    """

    def compact(fields: list[tuple[str, object]]) -> object:
        values = {name: value for name, value in fields if value is not None and value is not False}
        return values["name"] if "kind" in values else values

    described = {type(problem).__name__.lower(): asdict(problem, dict_factory=compact)}
    return json.dumps(described, sort_keys=True, separators=(",", ":"))
