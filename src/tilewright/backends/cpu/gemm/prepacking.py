"""The layout that `pack` gives a constant B: for each vector of columns, all of K, word by word.

It depends on no config, and keeps B's own type, so that a GEMV reads no more bytes than B has.
"""

import ctypes
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.backends.cpu.codegen import jit
from tilewright.backends.cpu.codegen.ir import POINTER, Function, Type
from tilewright.backends.cpu.codegen.isa import CACHE_LINE, Isa
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.gemm.arithmetic import Arithmetic
from tilewright.kernel.sizes import ceil_div, round_up
from tilewright.problem.dtypes import DTYPES
from tilewright.problem.signature import Layout


def fills_panels(math: Arithmetic, n: int) -> bool:
    """A narrower B would waste most lanes, so its columns are stored one after another instead."""
    return 2 * n > math.lanes


def padded_depth(math: Arithmetic, k: int) -> int:
    """bfloat16 is not stored in pairs, since every family reads the one layout."""
    return k if math.in_pairs else round_up(k, math.group)


def packed_elements(math: Arithmetic, k: int, n: int) -> int:
    return padded_depth(math, k) * (round_up(n, math.lanes))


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
    """Of floats, whose words are single elements."""
    *batch, k, n = shape
    lanes = math.lanes if fills_panels(math, n) else 1
    panels = ceil_div(n, lanes)
    return (
        packed.reshape(*batch, panels, k, lanes).swapaxes(-2, -3).reshape(*batch, k, panels * lanes)[..., :n]
    )


@dataclass(frozen=True)
class Prepack(Routine):
    """Writes to zeroed memory of `bytes` bytes."""

    b: Layout  # [..., K, N]
    reader: Isa  # That of the kernels which read it.

    @property
    def _word(self) -> tuple[int, int]:
        """The lanes of a panel, and the elements of a word."""
        math = Arithmetic(self.reader, self.b.dtype.name)
        return (math.lanes, math.group) if fills_panels(math, self.b.shape[-1]) else (1, 1)

    @property
    def _padded(self) -> tuple[int, int]:
        (lanes, group), (k, n) = self._word, self.b.shape[-2:]
        return round_up(k, group), round_up(n, lanes)

    @property
    def bytes(self) -> int:
        return prod((*self.b.shape[:-2], *self._padded)) * self.b.dtype.size

    def write(self, f: Function) -> None:
        source, target = f.parameters(source=POINTER, target=POINTER)
        (*batch, k, n), (*batch_strides, row_stride, column_stride) = self.b.shape, self.b.strides
        (lanes, group), (depth, width), size = self._word, self._padded, self.b.dtype.size
        with f.loop("matrix", 0, prod(batch)) as matrix, f.loop("panel", 0, n, lanes) as panel:
            first, outer = panel * column_stride, matrix
            for extent, stride in reversed(list(zip(batch, batch_strides, strict=True))):
                first, outer = first + outer % extent * stride, outer // extent
            start, count = (matrix * width + panel) * depth, (f.index(n) - panel).at_most(lanes)
            with f.loop("row", 0, k) as row, f.loop("lane", 0, count) as lane:
                element = source + (first + row * row_stride + lane * column_stride) * size
                place = start + (row // group * lanes + lane) * group + row % group
                (target + place * size).store(element.load(Type(f"i{8 * size}")))
