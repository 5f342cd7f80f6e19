"""The epilogue's tree as WGSL, for `width` neighbours in a row. It needs `row`, `column` and `sums`."""

from string import Template

from tilewright.backends.webgpu.codegen.activations import ACTIVATIONS
from tilewright.backends.webgpu.codegen.reading import element
from tilewright.backends.webgpu.codegen.shader import Shader, components, plus, vector, vector_type
from tilewright.backends.webgpu.codegen.types import TYPES
from tilewright.problem.epilogue import Visitor, is_floated
from tilewright.problem.problem import Gemm


class EpilogueSource(Visitor[str]):
    activations = ACTIVATIONS

    def __init__(self, shader: Shader, gemm: Gemm, width: int) -> None:
        self.shader, self.width, self.addends = shader, width, dict(gemm.addends)
        self.scalar = "f32" if is_floated(gemm.epilogue) else TYPES[gemm.dtype].summed

    def sums(self) -> str:
        return "sums"

    def tensor(self, role: str) -> str:
        shader, operand = self.shader, self.addends[role]
        shader.buffer(role, "u32")
        type = TYPES[operand.dtype]
        value = (type.widened or type.unpacked[0]).format(element(role, operand.dtype.size, "at"))
        shader.declare(f"""
            fn {role}_at(row: u32, column: u32) -> {self.scalar} {{
                let at = {role}_base + row * {shader.size(f"{role}_row_stride", operand.row_stride)}
                    + column * {shader.size(f"{role}_column_stride", operand.column_stride)};
                return {value if type.summed == self.scalar else f"f32({value})"};
            }}""")
        return vector(self.scalar, [f"{role}_at(row, {plus('column', i)})" for i in range(self.width)])

    def scaled(self, scalar: str, x: str) -> str:
        factor, zeros = self.shader.scalar(scalar, self.scalar), f"{vector_type(self.scalar, self.width)}()"
        return f"select({zeros}, {factor} * ({x}), {factor} != {self.scalar}())"

    def add(self, left: str, right: str) -> str:
        return f"{left} + {right}"

    def multiply(self, left: str, right: str) -> str:
        return f"({left}) * {right}"

    def floated(self, x: str) -> str:
        return f"{vector_type('f32', self.width)}({x})"

    def activated(self, activation: str, x: str, *arguments: float) -> str:
        constants = {name: f"{self.scalar}({value})" for name, value in zip("pq", arguments, strict=False)}
        self.shader.declare(Template(activation).substitute(constants, T=self.scalar))
        self.shader.line(f"let x = {x};")
        return vector(self.scalar, [f"activated({part})" for part in components("x", self.width)])
