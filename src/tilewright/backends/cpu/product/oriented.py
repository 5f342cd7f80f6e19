"""A product as the loop nest sees it: X·Y, which is A·B or, when swapped, Bᵀ·Aᵀ."""

from dataclasses import dataclass, replace

from tilewright.backends.cpu.forms import Form
from tilewright.backends.cpu.product.arithmetic import Arithmetic
from tilewright.backends.cpu.product.plan import Order
from tilewright.backends.cpu.product.prepacking import fills_panels
from tilewright.problem.problem import Operand, Product
from tilewright.problem.signature import Activation


@dataclass(frozen=True, slots=True)
class Oriented:
    batches: int
    m: int
    n: int
    k: int
    x: Operand
    y: Operand
    out: Operand
    bias: Operand | None
    x_zero: Operand | None
    y_zero: Operand | None
    x_order: Order
    y_order: Order
    math: Arithmetic
    lanes: int
    group: int
    word_bytes: int
    # Tiles write the output themselves where its rows are contiguous.
    tiles_write: bool
    scaled: bool
    activation: Activation | None


_latest: list[tuple[Product, Form, tuple[Oriented, Oriented]]] = []


def oriented(problem: Product, form: Form, swap: bool) -> Oriented:
    # Ranking asks this for every config of one problem, and hashing a problem is slow.
    for known, known_form, both in _latest[:]:
        if known is problem and known_form is form:
            return both[swap]
    both = (_orient(problem, form, False), _orient(problem, form, True))
    _latest[:] = [(problem, form, both)]
    return both[swap]


def _orient(problem: Product, form: Form, swap: bool) -> Oriented:
    def turned(operand: Operand | None) -> Operand | None:
        return operand.transposed() if operand and swap else operand

    p = problem
    if p.packed and not fills_panels(Arithmetic(form, p.b.dtype.name), p.n):
        p = replace(p, b=replace(p.b, row_stride=1, column_stride=p.k), packed=False)
    m, n = (p.n, p.m) if swap else (p.m, p.n)
    x, y, out = (p.b.transposed(), p.a.transposed(), p.out.transposed()) if swap else (p.a, p.b, p.out)
    x_zero, y_zero = (p.b_zero, p.a_zero) if swap else (p.a_zero, p.b_zero)
    math = Arithmetic(form, y.dtype.name)
    return Oriented(
        *(p.batches, m, n, p.k, x, y, out, turned(p.bias), turned(x_zero), turned(y_zero)),
        x_order=_order(p.k, x.column_stride, m, x.row_stride),
        y_order="panels" if p.packed else _order(p.k, y.row_stride, n, y.column_stride),
        math=math,
        lanes=math.lanes,
        group=math.group,
        word_bytes=math.word.bytes,
        tiles_write=n == 1 or out.column_stride == 1,
        scaled=p.scaled,
        activation=p.activation,
    )


def _order(k: int, depth_stride: int, extent: int, stride: int) -> Order:
    if depth_stride == 1:
        return "depth"
    if stride == 1 and extent > 1:
        return "across"
    return "depth" if k <= 1 else "strided"
