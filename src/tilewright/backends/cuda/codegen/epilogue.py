"""The epilogue's tree as Triton statements, which leave a tile's `result`. They need `rows` and `columns`."""

from tilewright.backends.cuda.codegen.addresses import Addresses
from tilewright.backends.cuda.codegen.factors import Factors
from tilewright.backends.cuda.codegen.line_values import is_per_line
from tilewright.backends.cuda.codegen.program import Launch
from tilewright.problem.dtypes import BFLOAT16, DType
from tilewright.problem.epilogue import Visitor

# Each is a function of x.
ACTIVATIONS = {
    "relu": "{tl}.where(x < 0, 0.0, x)",
    "gelu": "0.5 * x * (1 + {tl}.erf(0.7071067811865476 * x))",
    # 1 + tanh(u) is 2 / (1 + exp(-2u)).
    "gelu_tanh": "x / (1 + {tl}.exp(-1.5957691216057308 * x * (1 + 0.044715 * x * x)))",
    "silu": "x / (1 + {tl}.exp(-x))",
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


def widened(launch: Launch, value: str, dtype: DType) -> str:
    sum_type = launch.settings["factors"].sum_type
    if dtype == BFLOAT16 and launch.settings["emulated"]:
        return _EMULATED_FROM_BFLOAT16.format(value)
    return value if dtype == sum_type else f"{value}.to({launch.language}.{sum_type})"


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
        return "\n".join([*self.lines, f"result = ({value}).to({self.tl}.{dtype})"])

    def sums(self) -> str:
        return self._sums

    def tensor(self, role: str) -> str:
        operand = dict(self.factors.addends)[role]
        if not is_per_line(operand):  # Those were fetched ahead of the loop.
            address = Addresses(self.launch).at(role, row="rows[:, None]", column="columns[None, :]")
            self.lines.append(_LOAD.format(role=role, tl=self.tl, address=address))
        return widened(self.launch, f"{role}_values", operand.dtype)

    def scaled(self, scalar: str, x: str) -> str:
        if self.factors.is_integer:
            return f"{scalar} * ({x})"
        if x == self._sums:
            self.lines.append(_IGNORE_SUMS.format(scalar=scalar, x=x, tl=self.tl))
            return f"{scalar} * {x}"
        return f"{scalar} * {self.tl}.where({scalar} != 0, {x}, 0.0)"

    def add(self, left: str, right: str) -> str:
        return f"{left} + {right}"

    def activated(self, activation: str, x: str) -> str:
        name = f"activated_{len(self.lines)}"
        self.lines += [f"x = {x}", f"{name} = {activation.format(tl=self.tl)}"]
        return name
