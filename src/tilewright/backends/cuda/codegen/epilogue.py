"""The epilogue's tree as Triton statements, which leave a tile's `result`. They need `rows` and `columns`."""

from tilewright.backends.cuda.codegen.addresses import Addresses
from tilewright.backends.cuda.codegen.factors import Factors
from tilewright.backends.cuda.codegen.float8 import narrowing, widening
from tilewright.backends.cuda.codegen.program import Launch
from tilewright.problem.dtypes import BFLOAT16, FLOAT8, FLOAT32, INT8, INT32, DType
from tilewright.problem.epilogue import Visitor

# 1 + tanh(u) is 2 / (1 + exp(-2u)).
_GELU_TANH = "x / (1 + {tl}.exp(-1.5957691216057308 * x * (1 + 0.044715 * x * x)))"
# Each is a function of x, and of its arguments by number.
ACTIVATIONS = {
    "relu": "{tl}.where(x < 0, 0.0, x)",
    "gelu": "0.5 * x * (1 + {tl}.erf(0.7071067811865476 * x))",
    "gelu_tanh": _GELU_TANH,
    "silu": "x / (1 + {tl}.exp(-x))",
    "abs": "{tl}.abs(x)",
    "sigmoid": "1 / (1 + {tl}.exp(-x))",
    "leaky_relu": "{tl}.where(x > 0, x, {0} * x)",
    "swish": "x / (1 + {tl}.exp(-x * {0}))",
    "scaled_gelu": _GELU_TANH + " * {0}",
    "scaled_tanh": "(2 / (1 + {tl}.exp(-2 * x * {0})) - 1) * {1}",
    "clipped_relu": "{tl}.where(x > {0}, {tl}.where(x < {1}, x, {1}), {least_or_0})",
    "clamp": "{tl}.where(x > {0}, {tl}.where(x < {greatest}, x, {greatest}), {0})",
}
# From float32. Adding 1.5·2²³ leaves the nearest integer in the low bits.
_TO_INTEGER = {
    INT8: """\
limited = {tl}.minimum({tl}.maximum({value}, -128.0), 127.0)
result = (limited + 12582912.0).to({tl}.int32, bitcast=True).to({tl}.int8)""",
    INT32: """\
limited = {tl}.maximum({value}, -2147483648.0)
result = {tl}.where(limited < 2147483648.0, limited.to({tl}.int32), 2147483647)""",
}

_IGNORE_SUMS = """\
# With {scalar} = 0, not even a NaN in A or B has an effect. Zeros here would cost every call a select.
if {scalar} == 0:
    {x} = {tl}.where({tl}.abs({x}) < float("inf"), {tl}.abs({x}), 0.0)"""
_LOAD = """\
{role}_values = {tl}.load(
    {address},
    mask=(rows < M)[:, None] & (columns < N)[None, :], other=0)"""
# The interpreter has no bfloat16 arithmetic, so there it is converted by its bits.
_EMULATED_FROM_BFLOAT16 = "({}.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)"
_EMULATED_TO_BFLOAT16 = """\
unrounded = {}
bits = unrounded.to(tl.uint32, bitcast=True)
rounded = tl.where(unrounded == unrounded, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, 0x7FC0)
result = rounded.to(tl.uint16).to(tl.bfloat16, bitcast=True)"""


def widened(launch: Launch, value: str, dtype: DType, to: DType | None = None) -> str:
    """By default, to the type of the sums."""
    to = to or launch.settings["factors"].sum_type
    if dtype == BFLOAT16 and launch.settings["emulated"]:
        value, dtype = _EMULATED_FROM_BFLOAT16.format(value), FLOAT32
    return value if dtype == to else f"{value}.to({launch.language}.{to})"


class EpilogueSource(Visitor[str]):
    activations = ACTIVATIONS

    def __init__(self, launch: Launch, sums: str) -> None:
        self.launch, self.tl, self._sums = launch, launch.language, sums
        self.factors: Factors = launch.settings["factors"]
        self.lines: list[str] = []

    def text(self) -> str:
        value, dtype = self.visit(self.factors.epilogue), self.factors.out.dtype
        if dtype == BFLOAT16 and self.launch.settings["emulated"]:
            return "\n".join([*self.lines, _EMULATED_TO_BFLOAT16.format(value)])
        if dtype in FLOAT8:
            return "\n".join([*self.lines, *narrowing(value, FLOAT8[dtype], self.tl)])
        if dtype.is_integer and self.factors.epilogue_type.is_float:
            return "\n".join([*self.lines, _TO_INTEGER[dtype].format(value=value, tl=self.tl)])
        return "\n".join([*self.lines, f"result = ({value}).to({self.tl}.{dtype})"])

    def sums(self) -> str:
        return self._sums

    def tensor(self, role: str) -> str:
        operand = dict(self.factors.addends)[role]
        fetched = any(value.source == role for value in self.launch.settings["line_values"])
        if not fetched:  # Ahead of the loop.
            indices = {"row": "rows[:, None]", "column": "columns[None, :]"}
            address = Addresses(self.launch).at(role, keep_shape=True, **indices)
            self.lines.append(_LOAD.format(role=role, tl=self.tl, address=address))
        if form := FLOAT8.get(operand.dtype):
            self.lines += widening(f"{role}_values", f"{role}_halves", form, by_hardware=False, tl=self.tl)
            return f"{role}_halves.to({self.tl}.float32)"
        return widened(self.launch, f"{role}_values", operand.dtype, self.factors.epilogue_type)

    def scaled(self, scalar: str, x: str) -> str:
        if self.factors.epilogue_type.is_integer:
            return f"{scalar} * ({x})"
        if x == self._sums:
            self.lines.append(_IGNORE_SUMS.format(scalar=scalar, x=x, tl=self.tl))
            return f"{scalar} * {x}"
        return f"{scalar} * {self.tl}.where({scalar} != 0, {x}, 0.0)"

    def add(self, left: str, right: str) -> str:
        return f"{left} + {right}"

    def multiply(self, left: str, right: str) -> str:
        return f"({left}) * {right}"

    def floated(self, x: str) -> str:
        return f"{x}.to({self.tl}.float32)"

    def activated(self, activation: str, x: str, *arguments: float) -> str:
        name = f"activated_{len(self.lines)}"
        limits = {"least_or_0": min(arguments[-1], 0), "greatest": max(arguments)} if arguments else {}
        self.lines += [f"x = {x}", f"{name} = {activation.format(*arguments, tl=self.tl, **limits)}"]
        return name
