"""A product as the loop nest sees it: X·Y, which is A·B or, when swapped, Bᵀ·Aᵀ."""

from dataclasses import dataclass, replace

from tilewright.backends.cpu.codegen.isa import Isa
from tilewright.backends.cpu.gemm.arithmetic import Arithmetic
from tilewright.backends.cpu.gemm.parameters import Order
from tilewright.backends.cpu.gemm.prepacking import fills_panels
from tilewright.problem.problem import Gemm, Operand


@dataclass(frozen=True, slots=True)
class Oriented:
    batches: int
    m: int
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
    # Tiles write the output themselves where its rows are contiguous.
    tiles_write: bool


_latest: list[tuple[Gemm, Isa, tuple[Oriented, Oriented]]] = []


def oriented(problem: Gemm, isa: Isa, swap: bool) -> Oriented:
    # Ranking asks this for every config of one problem, and hashing a problem is slow.
    for known, known_isa, both in _latest[:]:
        if known is problem and known_isa is isa:
            return both[swap]
    both = (_orient(problem, isa, False), _orient(problem, isa, True))
    _latest[:] = [(problem, isa, both)]
    return both[swap]


def _orient(problem: Gemm, isa: Isa, swap: bool) -> Oriented:
    p = problem
    if p.packed and not fills_panels(Arithmetic(isa, p.b.dtype.name), p.n):
        p = replace(p, b=replace(p.b, row_stride=1, column_stride=p.k), packed=False)
    p = p.transposed() if swap else p
    m, n, x, y, out = p.m, p.n, p.a, p.b, p.out
    math = Arithmetic(isa, y.dtype.name)
    return Oriented(
        *(p.batches, m, n, p.k, x, y, out, p),
        x_order=_order(p.k, x.column_stride, m, x.row_stride),
        y_order="panels" if p.packed else _order(p.k, y.row_stride, n, y.column_stride),
        math=math,
        lanes=math.lanes,
        group=math.group,
        word_bytes=math.word.bytes,
        tiles_write=n == 1 or out.column_stride == 1,
    )


def _order(k: int, depth_stride: int, extent: int, stride: int) -> Order:
    if depth_stride == 1:
        return "depth"
    if stride == 1 and extent > 1:
        return "across"
    return "depth" if k <= 1 else "strided"
