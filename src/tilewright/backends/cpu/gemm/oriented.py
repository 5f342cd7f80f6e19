"""A product as the loop nest sees it: X·Y, which is A·B or, when swapped, Bᵀ·Aᵀ."""

from dataclasses import dataclass, replace

from tilewright.backends.cpu.codegen.isa import Isa
from tilewright.backends.cpu.gemm.arithmetic import Arithmetic
from tilewright.backends.cpu.gemm.dequantising import Coding
from tilewright.backends.cpu.gemm.parameters import Order
from tilewright.backends.cpu.gemm.prepacking import fills_panels
from tilewright.backends.cpu.gemm.rounding import can_round
from tilewright.problem.problem import Gemm, Operand


@dataclass(frozen=True, slots=True)
class Oriented:
    batches: int
    m: int  # Of a grouped product, that of the mean group.
    n: int
    k: int
    x: Operand
    y: Operand
    out: Operand
    gemm: Gemm
    x_order: Order
    y_order: Order
    math: Arithmetic
    lanes: int
    group: int
    word_bytes: int
    # Tiles write the output themselves where its rows are contiguous, and their count is known. AMX's leave
    # their sums in memory anyway.
    tiles_write: bool
    coding: Coding | None  # Of a quantised Y.
    rounds: bool  # X is rounded to int8 beside it.

    @property
    def run(self) -> int:
        """The elements of Y along K in one vector."""
        return self.coding.run(self.lanes) if self.coding else self.lanes * self.group

    @property
    def sums_y(self) -> bool:
        """Whether a tile that reads Y in place may have to sum its columns, as one more row."""
        return self.math.is_integer and self.y_order != "panels"


_latest: dict[Isa, tuple[Gemm, tuple[Oriented, Oriented]]] = {}


def oriented(problem: Gemm, isa: Isa, swap: bool) -> Oriented:
    # Ranking asks this for every config of one problem, and hashing a problem is slow.
    known = _latest.get(isa)
    if known is None or known[0] is not problem:
        known = _latest[isa] = problem, (_orient(problem, isa, False), _orient(problem, isa, True))
    return known[1][swap]


def _orient(problem: Gemm, isa: Isa, swap: bool) -> Oriented:
    p = problem
    if p.packed and not fills_panels(Arithmetic(isa, p.b.dtype.name), p.n):
        p = replace(p, b=replace(p.b, row_stride=1, column_stride=p.k), packed=False)
    p = p.transposed() if swap else p
    m, n, x, y, out = p.typical_m, p.n, p.a, p.b, p.out
    math = Arithmetic(isa, "float32" if y.blocks else y.dtype.name)
    coding = Coding.of(y)
    rounds = p.precision == "int8" and coding is not None and can_round(isa, coding)
    return Oriented(
        *(p.batches, m, n, p.k, x, y, out, p),
        x_order=_order(p.k, x.column_stride, p.m, x.row_stride),
        y_order="panels" if p.packed else _order(p.k, y.row_stride, n, y.column_stride),
        math=math,
        lanes=math.lanes,
        group=4 if rounds else math.group,
        word_bytes=math.word.bytes,
        tiles_write=(n == 1 or out.column_stride == 1)
        and not problem.is_grouped
        and isa.matrix_unit != "amx",
        coding=coding,
        rounds=rounds,
    )


def _order(k: int, depth_stride: int, extent: int, stride: int) -> Order:
    if depth_stride == 1:
        return "depth"
    if stride == 1 and extent > 1:
        return "across"
    return "depth" if k <= 1 else "strided"
