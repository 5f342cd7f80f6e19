"""The layout that `pack` gives a constant B: for each vector of columns, all of K, word by word.

It depends on no config, and keeps B's own type, so that a GEMV reads no more bytes than B has. Bytes and
bfloat16 lie as a matrix unit reads them, and their panels end with a vector of notes: each column's sum, or
its least exponent.
"""

import ctypes
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.backends.cpu.codegen import jit
from tilewright.backends.cpu.codegen.ir import F32, I32, POINTER, Function, Type, Value, Variable
from tilewright.backends.cpu.codegen.isa import CACHE_LINE, Isa
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.gemm.arithmetic import Arithmetic, extended
from tilewright.backends.cpu.gemm.flushing import LeastExponents
from tilewright.kernel.sizes import ceil_div, round_up
from tilewright.problem.dtypes import DTYPES
from tilewright.problem.signature import Layout


def fills_panels(math: Arithmetic, n: int) -> bool:
    """A narrower B would waste most lanes, so its columns are stored one after another instead."""
    return 2 * n > math.lanes


class Panels(NamedTuple):
    lanes: int
    group: int  # The elements of a word.
    depth: int  # With the zeros that fill an instruction's last read.
    notes: int  # The depth whose room they take.

    @classmethod
    def of(cls, math: Arithmetic, k: int, n: int) -> "Panels":
        if not fills_panels(math, n):
            return cls(1, 1, k, 0)
        if not (math.is_integer or math.dtype == "bfloat16"):
            return cls(math.lanes, 1, k, 0)
        group = math.group if math.is_integer else 2
        return cls(math.lanes, group, round_up(k, math.lanes * group), I32.bytes // DTYPES[math.dtype].size)

    @property
    def column_elements(self) -> int:
        return self.depth + self.notes

    def elements(self, n: int) -> int:
        return self.column_elements * round_up(n, self.lanes)


def read_panel(math: Arithmetic, panel: Value, word: Value) -> Value:
    """One vector of Y's words. With no matrix unit, such a word is half a pair of bfloat16."""
    if math.dtype != "bfloat16" or math.in_pairs:
        stored = math.stored(math.dtype)
        return math.y_words((panel + word * stored.bytes).load(stored, "y"))
    pairs = (panel + word // 2 * math.vector.bytes).load(I32.times(math.lanes), "y")
    return (word & 1).equals(0).choose(pairs << 16, pairs & -0x10000).viewed(F32)


def prepack(isa: Isa, b: NDArray[Any], host: Isa) -> NDArray[np.uint8]:
    strides = tuple(stride // b.itemsize for stride in b.strides)
    routine = Prepack(host, Layout(DTYPES[b.dtype.name], b.shape, strides), isa)
    memory = np.zeros(routine.bytes + CACHE_LINE, np.uint8)
    packed = memory[-memory.ctypes.data % CACHE_LINE :][: routine.bytes]
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(jit.address_of(routine))(
        b.ctypes.data, packed.ctypes.data
    )
    return packed


def unpacked(math: Arithmetic, packed: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    *batch, k, n = shape
    own = Panels.of(math, k, n)
    count, words = ceil_div(n, own.lanes), own.column_elements // own.group
    by_word = np.moveaxis(packed.reshape(*batch, count, words, own.lanes, own.group), (-4, -2), (-2, -1))
    return by_word.reshape(*batch, own.column_elements, count * own.lanes)[..., :k, :n]


@dataclass(frozen=True)
class Prepack(Routine):
    """Writes to zeroed memory of `bytes` bytes."""

    b: Layout  # [..., K, N]
    reader: Isa  # That of the kernels which read it.

    @property
    def _panels(self) -> Panels:
        return Panels.of(Arithmetic(self.reader, self.b.dtype.name), *self.b.shape[-2:])

    @property
    def bytes(self) -> int:
        return prod(self.b.shape[:-2]) * self._panels.elements(self.b.shape[-1]) * self.b.dtype.size

    def write(self, f: Function) -> None:
        source, target = f.parameters(source=POINTER, target=POINTER)
        (*batch, k, n), (*batch_strides, row_stride, column_stride) = self.b.shape, self.b.strides
        own, size = self._panels, self.b.dtype.size
        with f.loop("matrix", 0, prod(batch)) as matrix, f.loop("panel", 0, n, own.lanes) as panel:
            first, outer = panel * column_stride, matrix
            for extent, stride in reversed(list(zip(batch, batch_strides, strict=True))):
                first, outer = first + outer % extent * stride, outer // extent
            start = target + (matrix * own.elements(n) + panel * own.column_elements) * size
            with (
                f.loop("row", 0, k) as row,
                f.loop("lane", 0, (f.index(n) - panel).at_most(own.lanes)) as lane,
            ):
                element = source + (first + row * row_stride + lane * column_stride) * size
                place = (row // own.group * own.lanes + lane) * own.group + row % own.group
                (start + place * size).store(element.load(Type(f"i{8 * size}")))
            if own.notes:
                (start + own.depth * own.lanes * size).store(self._notes(start))

    def _notes(self, panel: Value) -> Value:
        f, own, dtype = panel.function, self._panels, self.b.dtype
        word, zeros = Type(f"i{dtype.bits}", own.lanes * own.group), f.constant(I32.times(own.lanes), 0)
        length = own.depth * own.lanes * dtype.size
        if not dtype.is_integer:
            least = LeastExponents(zeros)
            with f.loop("offset", 0, length, word.bytes) as offset:
                least.note((panel + offset).load(word))
            return least.by_lane()
        total = Variable("sum", zeros)
        with f.loop("offset", 0, length, word.bytes) as offset:
            elements = (panel + offset).load(word)
            for first in range(own.group):
                one_depth = elements.shuffle(range(first, word.lanes, own.group))
                total.set(total.get() + extended(one_depth, dtype.name, I32))
        return total.get()
