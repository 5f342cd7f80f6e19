"""Loading a quantised Y. Each lane holds 32 bits of one column, and gives their weights one at a time."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from math import gcd
from typing import NamedTuple, Self

from tilewright.backends.cpu.codegen import vectors
from tilewright.backends.cpu.codegen.ir import F32, I8, I32, Function, Type, Value
from tilewright.backends.cpu.codegen.isa import Isa
from tilewright.backends.cpu.codegen.records import View
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.codegen.types import TYPES
from tilewright.backends.cpu.gemm.packing import in_steps, y_packer_parameters
from tilewright.backends.cpu.gemm.parameters import Order
from tilewright.problem.dtypes import DTYPES, INT8
from tilewright.problem.problem import Operand


class Coding(NamedTuple):
    """What generated code needs to know of a quantised operand."""

    bits: int
    block: int  # With 0, a whole column is one.
    signed: bool
    scale: str  # The types.
    zero: str | None
    usual_zero: int

    @classmethod
    def of(cls, y: Operand) -> Self | None:
        if not (y.blocks and y.scale):
            return None
        types = y.scale.dtype.name, y.zero_point.dtype.name if y.zero_point else None
        return cls(y.blocks.bits, y.blocks.size, y.dtype == INT8, *types, y.blocks.usual_zero)

    @property
    def per_lane(self) -> int:
        return 32 // self.bits

    def run(self, lanes: int) -> int:
        """The weights in one vector."""
        return lanes * self.per_lane

    def piece(self, lanes: int) -> int:
        """Those of them that share a scale."""
        return gcd(self.block, self.run(lanes))

    @property
    def has_whole_zeros(self) -> bool:
        return self.zero is None or DTYPES[self.zero].is_integer

    def levels(self, words: Value, zeros: Value, unit: float = 1) -> Iterator[Value]:
        """Each weight of a lane less its zero point, times `unit`, which is a power of two."""
        if self.signed:
            words, zeros = words ^ -0x7F7F7F80, zeros + 128
        for half in (words, words >> 16):
            for shift in range(0, 16, self.bits):
                # Under this exponent, a field counts units where it lies: no shift and no conversion.
                base = 2.0 ** (23 - shift) * unit
                (exponent,) = struct.unpack("i", struct.pack("f", base))
                raised = (half & ((1 << self.bits) - 1 << shift) | exponent).viewed(F32)
                yield (
                    raised - zeros.times_plus(unit, base)
                    if self.has_whole_zeros
                    else raised - base - zeros * unit
                )


class Parts:
    """The scales and the zero points of Y, as vectors of floats."""

    def __init__(self, isa: Isa, coding: Coding, params: View, frame: View) -> None:
        self.isa, self.coding, self.params, self.frame = isa, coding, params, frame
        self.lanes = isa.vector_bytes // F32.bytes
        # These are read here, since LLVM would read them again in every turn of a loop.
        self._first_k = frame.first_k
        self._lines = {
            "scale": (frame.y_scale, params.y_scale_column),
            "zero": (frame.y_zero, params.y_zero_column),
        }

    def of_columns(self, columns: list[Value], k: Value) -> tuple[Value, Value]:
        """Each lane has a column of its own, at one depth."""
        coding, block = self.coding, self._block_at(k)

        def gathered(role: str, index: Value, stored: Type) -> Value:
            lines = (self._line(role, column) + index * stored.bytes for column in columns)
            return vectors.of_scalars([line.load(stored) for line in lines])

        scales = self._widened(coding.scale, gathered("scale", block, TYPES[coding.scale].stored))
        if coding.zero is None:
            return scales, self._usual_zeros(k.function)
        if not coding.has_whole_zeros:
            return scales, self._widened(coding.zero, gathered("zero", block, TYPES[coding.zero].stored))
        bit = block * coding.bits
        shift = (bit % 8).cast("trunc", I32).splat(self.lanes)
        return scales, self._field(gathered("zero", bit // 8, I8).cast("zext", I32) >> shift)

    def of_run(self, column: Value, k: Value, count: Value | None, runs: int = 1) -> tuple[Value, Value]:
        """The lanes follow one another down a column, for `count` weights, or else whole `runs`."""
        coding, lanes, first = self.coding, self.lanes, self._block_at(k)
        blocks = runs * coding.run(lanes) // coding.piece(lanes)
        present = None if count is None or blocks == 1 else (count + (coding.block - 1)) // coding.block
        owners = [lane * blocks // lanes for lane in range(lanes)]

        def floats(role: str, dtype: str) -> Value:
            stored = TYPES[dtype].stored
            address = self._line(role, column) + first * stored.bytes
            read = vectors.read(self.isa, address, stored.times(blocks), present)
            return self._widened(dtype, read.shuffle(owners))

        scales = floats("scale", coding.scale)
        if coding.zero is None:
            return scales, self._usual_zeros(k.function)
        if not coding.has_whole_zeros:
            return scales, floats("zero", coding.zero)
        bit, size = first * coding.bits, max(blocks * coding.bits // 8, 1)
        shifts = k.function.lane_numbers(I32.times(lanes)) // (lanes // blocks) * coding.bits
        if size > I32.bytes:  # Only the blocks of several vectors have so many zero points.
            words = (self._line("zero", column) + bit // 8).load(I32.times(size // I32.bytes))
            return scales, self._field(words.shuffle([x * coding.bits // 32 for x in owners]) >> shifts % 32)
        present = None if present is None or size == 1 else (present * coding.bits + 7) // 8
        packed = vectors.read(self.isa, self._line("zero", column) + bit // 8, I8.times(size), present)
        word = k.function.assign(whole := Type(f"i{8 * size}"), f"bitcast {packed} to {whole}", "zeros")
        word = word.cast("zext", I32)
        if blocks * coding.bits < 8:
            word >>= (bit % 8).cast("trunc", I32)
        return scales, self._field(word.splat(lanes) >> shifts)

    def prefetch(self, column: Value, k: Value) -> None:
        """The scales. Past the end of a column lie the next one's."""
        size = TYPES[self.coding.scale].stored.bytes
        vectors.prefetch(self._line("scale", column) + self._block_at(k) * size, 2)

    def _block_at(self, k: Value) -> Value:
        return (self._first_k + k) // self.coding.block if self.coding.block else k.function.index(0)

    def _line(self, role: str, column: Value) -> Value:
        first, stride = self._lines[role]
        return first + column * stride

    def _widened(self, dtype: str, stored: Value) -> Value:
        return TYPES[dtype].widen(self.isa, stored)

    def _usual_zeros(self, f: Function) -> Value:
        return f.constant(F32.times(self.lanes), self.coding.usual_zero)

    def _field(self, shifted: Value) -> Value:
        sign = 128 * self.coding.signed
        return ((shifted & (1 << self.coding.bits) - 1 ^ sign) - sign).cast("sitofp", F32)


@dataclass(frozen=True)
class PackQuantised(Routine):
    """Writes the panels that `PackY` would make of the floats. Only one block of Y is ever expanded."""

    coding: Coding
    order: Order
    vectors: int

    def write(self, f: Function) -> None:
        params, frame, source, target, _, columns = y_packer_parameters(f)
        parts = Parts(self.isa, self.coding, params, frame)
        width = parts.lanes * self.vectors
        with f.loop("column", 0, columns, parts.lanes) as column:
            into = target + column // width * params.panel_bytes + column % width * F32.bytes
            expand = self._along_k if self.order == "depth" else self._across
            expand(
                parts, source + column * params.y_column, into, frame.first_column + column, columns - column
            )

    def _along_k(self, parts: Parts, first: Value, into: Value, column: Value, count: Value) -> None:
        f, coding, lanes, size = first.function, self.coding, parts.lanes, self.isa.vector_bytes
        own, stride = [(count - 1).at_most(lane) for lane in range(lanes)], parts.params.y_column
        lines, step = [first + x * stride for x in own], coding.run(lanes)
        square = f.allocate(f"[{lanes} x {I32.times(lanes)}]", "square")

        def expand_square(k: Value, weights: Value | None) -> None:
            rows = [read_words(self.isa, coding, line, k, weights) for line in lines]
            for line in lines:
                vectors.prefetch(line + (k // (8 // coding.bits) + stride * lanes), 2)
            for number, words in enumerate(vectors.transpose(rows)):
                (square + number * size).store(words)
            with f.loop("piece", 0, step if weights is None else weights, coding.piece(lanes)) as start:
                scales, zeros = parts.of_columns([column + x for x in own], k + start)
                self.write_piece(into, k + start, square + start // coding.per_lane * size, scales, zeros)

        in_steps(parts.frame.depth, step, "k", expand_square)

    def write_piece(self, into: Value, k: Value, words_at: Value, scales: Value, zeros: Value) -> None:
        """The weights from k on that share these scales. Their words lie in turn, a column in each lane."""
        coding, lanes, size = self.coding, scales.type.lanes, self.isa.vector_bytes
        with k.function.loop("word", 0, coding.piece(lanes) // coding.per_lane) as word:
            first = into + (k + word * coding.per_lane) * (size * self.vectors)
            for place, level in enumerate(
                coding.levels((words_at + word * size).load(I32.times(lanes)), zeros)
            ):
                (first + place * size * self.vectors).store(level * scales)

    def _across(self, parts: Parts, first: Value, into: Value, column: Value, count: Value) -> None:
        """Only whole bytes lie so, with one scale for each column."""
        f, params, lanes = first.function, parts.params, parts.lanes
        scales, zeros = parts.of_columns([column + (count - 1).at_most(i) for i in range(lanes)], f.index(0))
        stride = params.y_column if self.order == "strided" else None
        with f.loop("k", 0, parts.frame.depth) as k:
            stored = vectors.read(self.isa, first + k * params.y_depth, I8.times(lanes), count, stride)
            values = stored.cast("sext" if self.coding.signed else "zext", I32).cast("sitofp", F32)
            (into + k * (self.isa.vector_bytes * self.vectors)).store((values - zeros) * scales)


def read_words(isa: Isa, coding: Coding, line: Value, k: Value, count: Value | None) -> Value:
    """One vector of a column's bytes, from the weight k on. No more is touched than holds `count` weights."""
    per_byte = 8 // coding.bits
    present = None if count is None else (count + (per_byte - 1)) // per_byte
    return vectors.read(isa, line + k // per_byte, I8.times(isa.vector_bytes), present).viewed(I32)
