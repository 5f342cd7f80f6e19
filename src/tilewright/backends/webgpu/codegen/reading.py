"""Reading a product's factors. Buffers hold 32-bit words, so no type needs an optional feature.

A read may pass the end of a line or of the buffer, which WebGPU makes harmless. What it brings is either
masked, along K, or only reaches outputs that are never stored.
"""

from dataclasses import dataclass
from math import gcd

from tilewright.backends.webgpu.codegen.shader import Shader, components, plus
from tilewright.backends.webgpu.codegen.shader import vector_type as vector_of
from tilewright.backends.webgpu.codegen.types import TYPES
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.dtypes import UINT8, DType
from tilewright.problem.problem import Gemm, Operand

_BYTES_BEFORE = """
    // A mask of the bytes of the word at byte `at` that lie before byte `end`.
    fn bytes_before(at: u32, end: u32) -> u32 {
        let count = end - min(at, end);
        return select((1u << (8u * count)) - 1u, 0xFFFFFFFFu, count >= 4u);
    }"""
_JOINED = """
    // The word that starts `shift` bits into `low`.
    fn joined(low: u32, high: u32, shift: u32) -> u32 {
        return (low >> shift) | ((high << 1u) << (31u - shift));
    }"""
_COLUMN_OF_BYTES = """
    // One byte from each of four words.
    fn column_of_bytes(words: vec4<u32>, shift: u32) -> u32 {
        let bytes = ((words >> vec4(shift)) & vec4(0xFFu)) << vec4(0u, 8u, 16u, 24u);
        return bytes.x | bytes.y | bytes.z | bytes.w;
    }"""


@dataclass(frozen=True, slots=True)
class Factor:
    """A or B as lines along K: the rows of A, or the columns of B."""

    name: str
    dtype: DType
    lines: int
    line_stride: int
    k_stride: int
    batch_strides: tuple[int, ...]
    zero: Operand | None = None
    quantised: Operand | None = None  # As it is stored. `dtype` is then that of the other factor.

    @property
    def along_k(self) -> bool:
        """Whether neighbours in memory are read along K, and not across the lines."""
        return self.k_stride == 1 or self.line_stride != 1 or self.quantised is not None

    @property
    def unit(self) -> int:
        return TYPES[self.dtype].per_register

    @property
    def has_offset(self) -> bool:
        """uint8 is read as int8, which moves its zero point by 128."""
        return self.zero is not None or self.dtype == UINT8


def factors_of(product: Gemm) -> tuple[Factor, Factor]:
    a, b = product.a, product.b
    left = Factor("a", a.dtype, product.m, a.row_stride, a.column_stride, a.batch_strides, a.zero_point)
    columns = (product.n, b.column_stride, b.row_stride, b.batch_strides)
    if b.blocks:
        return left, Factor("b", a.dtype, *columns, quantised=b)
    return left, Factor("b", b.dtype, *columns, b.zero_point)


def element(name: str, size: int, at: str) -> str:
    """The bits of one element of at most four bytes, from a buffer of single words."""
    if size == 4:
        return f"{name}[{at}]"
    return f"extractBits({name}[({at}) / {4 // size}u], ({at}) % {4 // size}u * {8 * size}u, {8 * size}u)"


class Run:
    """`count` neighbouring elements, starting at a multiple of `count` along their axis.

    Loading and unpacking are apart, so that arithmetic can go between them while the load is in flight.
    """

    def __init__(self, shader: Shader, factor: Factor, count: int, widest: int) -> None:
        name, size = factor.name, factor.dtype.size
        step, other = factor.k_stride, factor.line_stride
        if not factor.along_k:
            step, other = other, step
        granule = gcd(count, widest, 16 // size, other, *factor.batch_strides) if step == 1 else 1
        self._words = ceil_div(count * size, 4)
        self._shifted = step == 1 and granule * size < 4 and count * size % 4 == 0
        per_load = max(granule * size // 4, 1)
        shader.buffer(name, vector_of("u32", per_load))

        if self._shifted:
            shader.declare(_JOINED)
            body = [f"let first = at / {4 // size}u;"]
            raw = [f"{name}[{plus('first', word)}]" for word in range(self._words + 1)]
            raw.append(f"at % {4 // size}u * {8 * size}u")
        elif step == 1 and granule * size >= 4:
            loads = range(count // granule)
            body = [f"let part{i} = {name}[{plus(f'at / {granule}u', i)}];" for i in loads]
            raw = [word for i in loads for word in components(f"part{i}", per_load)]
        else:
            stride = shader.size(f"{name}_{'k' if factor.along_k else 'line'}_stride", step)
            body = [f"let part{i} = {element(name, size, f'at + {i}u * {stride}')};" for i in range(count)]
            placed = [f"(part{i} << {8 * (i * size % 4)}u)" for i in range(count)]
            raw = [" | ".join(placed[i : i + 4 // size]) for i in range(0, count, 4 // size)]
        self.raw_type = f"array<u32, {len(raw)}>"
        body.append(f"return {self.raw_type}({', '.join(raw)});")
        lines = [f"fn load_{name}(at: u32) -> {self.raw_type} {{", *(f"    {line}" for line in body), "}"]
        shader.declare("\n".join(lines))

    def words(self, raw: str) -> list[str]:
        if self._shifted:
            return [
                f"joined({raw}[{i}], {raw}[{i + 1}], {raw}[{self._words + 1}])" for i in range(self._words)
            ]
        return [f"{raw}[{i}]" for i in range(self._words)]


class Block:
    """What one thread reads at once: `lines` neighbouring lines by `units` registers of K."""

    def __init__(
        self, shader: Shader, factor: Factor, lines: int, units: int, *, widest: int = 16, ragged: bool
    ) -> None:
        """`widest` caps the elements of one load. A `ragged` block may pass the end of K."""
        self.factor, self.lines, self.units = factor, lines, units
        self._shader, self._ragged = shader, ragged
        depth = units * factor.unit
        self.runs = lines if factor.along_k else depth
        self.raw_type = self._declare_load(depth if factor.along_k else lines, widest)

    def _declare_load(self, count: int, widest: int) -> str:
        """Declares `load_NAME`, which takes an `address`, and gives the type of its result."""
        self.run = Run(self._shader, self.factor, count, widest)
        return self.run.raw_type

    def address(self, run: int, line: str, k: str, *, clamp: bool) -> str:
        """With `clamp`, lines past the edge are moved back inside."""
        shader, factor, name = self._shader, self.factor, self.factor.name
        if factor.along_k:
            line, last = plus(line, run), factor.lines - 1
        else:
            k, last = plus(k, run), (factor.lines - 1) // self.lines * self.lines
        line = f"min({line}, {shader.size(f'{name}_last', last)})" if clamp else f"({line})"
        if factor.along_k or factor.line_stride != 1:
            line += f" * {shader.size(f'{name}_line_stride', factor.line_stride)}"
        if factor.k_stride != 1:
            k = f"({k}) * {shader.size(f'{name}_k_stride', factor.k_stride)}"
        return f"{name}_base + {line} + {k}"

    def read(self, line: str, prefix: str) -> list[list[str]]:
        """Loads and unpacks at once, at `k`."""
        raws = [f"{prefix}{run}" for run in range(self.runs)]
        for run, raw in enumerate(raws):
            self._shader.line(
                f"let {raw} = load_{self.factor.name}({self.address(run, line, 'k', clamp=True)});"
            )
        return self.values(raws, "k")

    def values(self, raws: list[str], k: str) -> list[list[str]]:
        """By line and unit: an f32, or four int8 in a word. Past the end of K they are zero."""
        factor, words = self.factor, [self.run.words(raw) for raw in raws]
        grid = []
        for line in range(self.lines):
            names = [f"{factor.name}_{line}_{unit}" for unit in range(self.units)]
            for unit, name in enumerate(names):
                make = self._float if factor.unit == 1 else self._packed
                self._shader.line(f"let {name} = {make(words, line, unit, plus(k, unit * factor.unit))};")
            grid.append(names)
        return grid

    def halves(self, raw: str, k: str) -> list[str]:
        """A block of one run of float16, still in pairs."""
        words = self.run.words(raw)
        if not self._ragged:
            return words
        if not self.factor.along_k:
            return [f"select(0u, {word}, {k} < p.k)" for word in words]
        self._shader.declare(_BYTES_BEFORE)
        return [
            f"{word} & bytes_before({plus(f'2u * {k}', 4 * i)}, 2u * p.k)" for i, word in enumerate(words)
        ]

    def _float(self, words: list[list[str]], line: int, unit: int, k: str) -> str:
        run, place = (line, unit) if self.factor.along_k else (unit, line)
        unpacked = TYPES[self.factor.dtype].unpacked
        value = unpacked[place % len(unpacked)].format(words[run][place // len(unpacked)])
        return f"select(0.0, {value}, {k} < p.k)" if self._ragged else value

    def _packed(self, words: list[list[str]], line: int, unit: int, k: str) -> str:
        if self.factor.along_k:
            value = words[line][unit]
        else:
            self._shader.declare(_COLUMN_OF_BYTES)
            rows = ", ".join(words[4 * unit + i][line // 4] for i in range(4))
            value = f"column_of_bytes(vec4({rows}), {8 * (line % 4)}u)"
        if self.factor.dtype == UINT8:
            value = f"({value} ^ 0x80808080u)"
        if self._ragged:
            self._shader.declare(_BYTES_BEFORE)
            value += f" & bytes_before({k}, p.k)"
        return value
