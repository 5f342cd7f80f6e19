"""Reading a quantised B. A thread loads a run of one column, with its scale and its zero point."""

from math import gcd

from tilewright.backends.webgpu.codegen.reading import Block, Factor, element
from tilewright.backends.webgpu.codegen.shader import Shader, components, plus, vector_type
from tilewright.backends.webgpu.codegen.types import TYPES
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.blocks import Blocks
from tilewright.problem.dtypes import INT8
from tilewright.problem.problem import Operand


def longest_run(blocks: Blocks, words: int) -> int:
    """The weights in so many words, as far as one scale covers them."""
    return gcd(32 // blocks.bits * words, blocks.size)


def block_of(
    shader: Shader, factor: Factor, lines: int, units: int, *, widest: int = 16, ragged: bool
) -> Block:
    kind = QuantisedBlock if factor.quantised else Block
    return kind(shader, factor, lines, units, widest=widest, ragged=ragged)


class QuantisedBlock(Block):
    """`units` divides the weights' own block. A raw run is its words, then its scale, then its zero point."""

    def _declare_load(self, count: int, widest: int) -> str:
        shader, stored = self._shader, self.factor.quantised
        assert stored is not None
        assert stored.blocks is not None
        assert stored.scale is not None
        self._bits, self._signed, blocks = stored.blocks.bits, stored.dtype == INT8, stored.blocks
        body = [
            f"let at = {self._place('b', stored, f'k / {blocks.per_byte}u')};",
            f"let block = {f'k / {blocks.size}u' if blocks.size else '0u'};",
        ]
        raw = [*self._words(stored, count, body), f"bitcast<u32>({self._float_in('b_scale', stored.scale)})"]
        zero = stored.zero_point
        self._has_float_zero = zero is not None and zero.dtype.is_float
        if zero is None:
            value = f"{blocks.usual_zero}.0"
        elif zero.dtype.is_float:
            value = self._float_in("b_zero", zero)
        else:
            shader.buffer("b_zero", "u32")
            byte = element("b_zero", 1, self._place("b_zero", zero, f"block / {blocks.per_byte}u"))
            value = self._field(byte, f"block % {blocks.per_byte}u * {blocks.bits}u")
        raw_type = f"array<u32, {len(raw) + 1}>"
        body += [f"let zero = {value};", f"return {raw_type}({', '.join(raw)}, bitcast<u32>(zero));"]
        head = f"fn load_b(column: u32, k: u32) -> {raw_type} {{"
        shader.declare("\n".join([head, *(f"    {line}" for line in body), "}"]))
        return raw_type

    def _words(self, stored: Operand, count: int, body: list[str]) -> list[str]:
        """The run's first weight is in the lowest bits."""
        shader, bits, words = self._shader, count * self._bits, ceil_div(count * self._bits, 32)
        granule = gcd(16, stored.column_stride, *stored.batch_strides) if stored.row_stride == 1 else 1
        if granule < 4:  # Only whole bytes lie so.
            shader.buffer("b", "u32")
            step = shader.size("b_k_stride", stored.row_stride)
            placed = [f"({element('b', 1, f'at + {i}u * {step}')} << {i % 4 * 8}u)" for i in range(count)]
            return [" | ".join(placed[i : i + 4]) for i in range(0, count, 4)]
        per_load = gcd(granule // 4, words)
        shader.buffer("b", vector_type("u32", per_load))
        if bits < 32:
            return [f"b[at / 4u] >> (k % {32 // self._bits}u * {self._bits}u)"]
        body += [f"let part{i} = b[{plus(f'at / {4 * per_load}u', i)}];" for i in range(words // per_load)]
        return [word for i in range(words // per_load) for word in components(f"part{i}", per_load)]

    def _place(self, name: str, part: Operand, row: str) -> str:
        across = self._shader.size(f"{name}_line_stride", part.column_stride)
        down = f" * {self._shader.size(f'{name}_k_stride', part.row_stride)}" * (part.row_stride != 1)
        return f"{name}_base + column * {across} + {row}{down}"

    def _float_in(self, name: str, part: Operand) -> str:
        self._shader.buffer(name, "u32")
        return (
            TYPES[part.dtype]
            .unpacked[0]
            .format(element(name, part.dtype.size, self._place(name, part, "block")))
        )

    def _field(self, word: str, offset: str) -> str:
        return (
            f"f32(extractBits({f'bitcast<i32>({word})' if self._signed else word}, {offset}, {self._bits}u))"
        )

    def _less_zero(self, word: str, offset: int, zero: str) -> str:
        """A level stays where it lies, under the exponent that makes it count ones, and is not converted."""
        if self._signed or self._has_float_zero:  # The sum with a float zero point would round.
            return f"{self._field(word, f'{offset}u')} - {zero}"
        word, offset = f"({word} >> 16u)" if offset >= 16 else word, offset % 16
        mask, power = (1 << self._bits) - 1 << offset, 23 - offset
        return f"bitcast<f32>(({word} & {mask:#x}u) | {127 + power << 23:#x}u) - ({zero} + {1 << power}.0)"

    def address(self, run: int, line: str, k: str, *, clamp: bool) -> str:
        line, last = plus(line, run), self.factor.lines - 1
        return f"min({line}, {self._shader.size('b_last', last)}), {k}" if clamp else f"{line}, {k}"

    def bound(self, raw: str) -> str:
        """On the size of a run's weights, if its zero point is a level."""
        scale, _ = self._scale_and_zero(raw)
        return f"abs({scale}) * {2**self._bits - 1}.0"

    def _scale_and_zero(self, raw: str) -> tuple[str, str]:
        words = ceil_div(self.units * self._bits, 32)
        return f"bitcast<f32>({raw}[{words}])", f"bitcast<f32>({raw}[{words + 1}])"

    def values(self, raws: list[str], k: str) -> list[list[str]]:
        per_word, grid = 32 // self._bits, []
        for line, raw in enumerate(raws):
            scale, zero = self._scale_and_zero(raw)
            grid.append([f"b_{line}_{unit}" for unit in range(self.units)])
            for unit, name in enumerate(grid[-1]):
                steps = self._less_zero(f"{raw}[{unit // per_word}]", unit % per_word * self._bits, zero)
                value = f"({steps}) * {scale}"
                value = f"select(0.0, {value}, {plus(k, unit)} < p.k)" if self._ragged else value
                self._shader.line(f"let {name} = {value};")
        return grid
