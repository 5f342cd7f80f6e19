"""The layout that `pack` gives a constant B: for each vector of columns, all of K, word by word.

It depends on no config, and keeps B's own type, so that a GEMV reads no more bytes than B has.
"""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.backends.cpu.forms import CACHE_LINE
from tilewright.backends.cpu.product.arithmetic import Arithmetic


def fills_panels(math: Arithmetic, n: int) -> bool:
    """A narrower B would waste most lanes, so its columns are stored one after another instead."""
    return 2 * n > math.lanes


def padded_depth(math: Arithmetic, k: int) -> int:
    return k + -k % math.group


def packed_elements(math: Arithmetic, k: int, n: int) -> int:
    return padded_depth(math, k) * (n + -n % math.lanes)


def prepack(math: Arithmetic, b: NDArray[Any]) -> NDArray[Any]:
    *batch, k, n = b.shape
    if not fills_panels(math, n):
        return b.swapaxes(-1, -2).copy(order="C")
    lanes, group = math.lanes, math.group
    size = prod(batch) * packed_elements(math, k, n) * b.itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    shape = (*batch, -(-n // lanes), padded_depth(math, k) // group, lanes, group)
    packed = memory[start : start + size].view(b.dtype).reshape(shape)
    whole = n // lanes
    for element in range(group):
        rows = b[..., element::group, :]
        words = rows.shape[-2]
        panels = rows[..., : whole * lanes].reshape(*batch, words, whole, lanes)
        packed[..., :whole, :words, :, element] = panels.swapaxes(-2, -3)
        if n % lanes:
            packed[..., whole, :words, : n % lanes, element] = rows[..., whole * lanes :]
    return packed
