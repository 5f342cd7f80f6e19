"""A complex product as one real product of four times the work, between passes over single elements.

The larger factor is read where it lies. If it is contiguous along K, its parts double the depth, and each
element y of the other becomes the rows of y and of i·y. Otherwise its parts double the rows, those of the
other double the columns, and the last pass joins the four sums of each result. Conjugates differ in signs.
"""

from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

from tilewright.problem.dtypes import DType
from tilewright.problem.problem import Gemm, Operand
from tilewright.problem.signature import ALIGNMENT, Role, epilogue_of

REAL, IMAGINARY = 0, 1
_BUFFER_ALIGNMENT = 512


class Cell(NamedTuple):
    """One of the up to 2×2 real numbers that stand for an element, or its negative."""

    down: int
    across: int
    sign: int = 1


_BESIDE = (Cell(0, 0), REAL), (Cell(0, 1), IMAGINARY)  # As a complex number is stored.
_STACKED = (Cell(0, 0), REAL), (Cell(1, 0), IMAGINARY)
_AS_STORED = (Cell(0, 0),), (Cell(0, 1),)


@dataclass(frozen=True, slots=True)
class Cells:
    """Where those of a batch of matrices lie. Strides count real numbers."""

    buffer: str  # A role, or a piece of the workspace.
    strides: tuple[int, ...]
    down: int = 0
    across: int = 1


@dataclass(frozen=True, slots=True)
class Pass:
    """Reads a complex number from each element's cells, and writes its parts to other cells."""

    dtype: DType  # Of a part.
    extents: tuple[int, ...]  # The batch axes, then the matrix's two, of which the last is the faster.
    source: Cells
    reads: tuple[tuple[Cell, ...], ...]  # For each part, the cells that it is the sum of.
    target: Cells
    writes: tuple[tuple[Cell, int], ...] = _BESIDE
    scales: bool = False  # Whether the number x becomes alpha·x + beta·bias on its way.
    bias: Cells | None = None

    @property
    def elements(self) -> int:
        return prod(self.extents)

    @property
    def cells(self) -> dict[Role, Cells]:
        """By the names that its kernel knows them under."""
        return {"a": self.source, "out": self.target} | ({"bias": self.bias} if self.bias else {})

    def with_columns_along(self, cells: Cells) -> "Pass":
        row, column = cells.strides[-2:]
        if row == 0 or 0 < column <= row:
            return self

        def turned(values: tuple[int, ...]) -> tuple[int, ...]:
            return (*values[:-2], values[-1], values[-2])

        source, target, bias = (
            x and replace(x, strides=turned(x.strides)) for x in (self.source, self.target, self.bias)
        )
        return replace(self, extents=turned(self.extents), source=source, target=target, bias=bias)  # type: ignore[arg-type]


@dataclass(frozen=True, slots=True)
class AsReal:
    complex: Gemm
    before: tuple[Pass, ...]
    real: Gemm  # Its alpha is 1.
    buffers: tuple[str, str, str]  # Of its a, b and out.
    after: Pass
    offsets: tuple[tuple[str, int], ...]  # Of the workspace's pieces, in bytes.
    workspace_bytes: int


def as_real(gemm: Gemm, conjugate_a: bool, conjugate_b: bool) -> AsReal:
    batch = gemm.batch
    swapped = gemm.b.stored_bytes(batch, gemm.k, gemm.n) > gemm.a.stored_bytes(batch, gemm.m, gemm.k)
    view, order = (gemm.transposed(), -1) if swapped else (gemm, 1)
    x_role, y_role = ("a", "b")[::order]
    x_sign, y_sign = (1 - 2 * conjugate_a, 1 - 2 * conjugate_b)[::order]
    m, n, k, x, y, out = view.m, view.n, view.k, view.a, view.b, view.out
    bias = next((_cells(role, operand) for role, operand in view.addends), None)
    space = _Workspace(batch, gemm.dtype.part)

    reads: tuple[tuple[Cell, ...], ...]
    if x.column_stride == 1:
        rotated = ((Cell(1, 0, -x_sign * y_sign), IMAGINARY), (Cell(1, 1, x_sign), REAL))
        left = _in_place(x_role, x, 1, 2)
        right = space.copy(y_role, y, k, n, (Cell(0, 0), REAL), (Cell(0, 1, y_sign), IMAGINARY), *rotated)
        is_direct = bias is None and (out.column_stride == 1 or n == 1)
        sums = _in_place("out", out, 1, 2) if is_direct else space.take("sums", out, m, n, 1, 2)
        sizes, reads = (m, 2 * n, 2 * k), _AS_STORED
    else:
        left = _in_place(x_role, x, 2, 1) if x.row_stride == 1 else space.copy(x_role, x, m, k, *_STACKED)
        right = _in_place(y_role, y, 1, 2) if y.column_stride == 1 else space.copy(y_role, y, k, n, *_BESIDE)
        sums, sizes = space.take("sums", out, m, n, 2, 2), (2 * m, 2 * n, k)
        reads = (Cell(0, 0), Cell(1, 1, -x_sign * y_sign)), (Cell(0, 1, y_sign), Cell(1, 0, x_sign))

    operands = {"a": left.operand, "b": right.operand, "out": sums.operand}
    epilogue = epilogue_of(dict.fromkeys(operands, space.dtype), True, None)
    real = Gemm.of(batch, *sizes, operands, epilogue, gemm.precision)
    target = _cells("out", out)
    after = Pass(space.dtype, view.extents, sums.cells, reads, target, scales=True, bias=bias)
    first, second = (left.cells.buffer, right.cells.buffer)[::order]
    return AsReal(
        gemm,
        tuple(space.copies),
        real.transposed() if swapped else real,
        (first, second, sums.cells.buffer),
        after.with_columns_along(target),
        tuple(space.offsets.items()),
        space.size,
    )


class _Matrix(NamedTuple):
    """One memory, as the real product sees it and as a pass does."""

    operand: Operand
    cells: Cells


def _cells(role: Role, operand: Operand) -> Cells:
    return Cells(role, tuple(2 * stride for stride in operand.strides))


def _in_place(role: Role, operand: Operand, height: int, width: int) -> _Matrix:
    """An element's two parts are `height` rows by `width` columns."""
    cells = _cells(role, operand)
    *batch, row, column = cells.strides
    steps = (1, column) if height > width else (row, 1)
    return _Matrix(Operand(operand.dtype.part, tuple(batch), *steps, operand.aligned), cells)


class _Workspace:
    def __init__(self, batch: tuple[int, ...], dtype: DType) -> None:
        self.dtype, self.size = dtype, 0
        self.offsets: dict[str, int] = {}
        self.copies: list[Pass] = []
        self._batch = batch

    def take(self, name: str, like: Operand, rows: int, columns: int, height: int, width: int) -> _Matrix:
        """In the same order as `like`, so that a pass between the two runs along both."""
        by_rows = rows == 1 or (columns > 1 and like.column_stride <= like.row_stride)
        lines, length = (rows * height, columns * width)[:: 1 if by_rows else -1]
        unit = ALIGNMENT // self.dtype.size
        pitch = length + -length % unit * (length > 4 * unit)
        down, across = (pitch, 1) if by_rows else (1, pitch)
        batch_strides, span = list[int](), lines * pitch
        for extent in reversed(self._distinct(like)):
            batch_strides.insert(0, span * (extent > 1))
            span *= extent
        self.offsets[name] = self.size
        self.size += span * self.dtype.size + -(span * self.dtype.size) % _BUFFER_ALIGNMENT
        steps = down * (rows * height > 1), across * (columns * width > 1)
        cell_steps = down * height * (rows > 1), across * width * (columns > 1)
        cells = Cells(name, (*batch_strides, *cell_steps), down, across)
        return _Matrix(Operand(self.dtype, tuple(batch_strides), *steps), cells)

    def copy(
        self, role: Role, operand: Operand, rows: int, columns: int, *writes: tuple[Cell, int]
    ) -> _Matrix:
        height, width = (1 + max(cell[axis] for cell, _ in writes) for axis in (0, 1))
        made, source = (
            self.take(f"copy of {role}", operand, rows, columns, height, width),
            _cells(role, operand),
        )
        extents = (*self._distinct(operand), rows, columns)
        self.copies.append(
            Pass(self.dtype, extents, source, _AS_STORED, made.cells, writes).with_columns_along(source)
        )
        return made

    def _distinct(self, operand: Operand) -> list[int]:
        return [
            extent if stride else 1 for extent, stride in zip(self._batch, operand.batch_strides, strict=True)
        ]
