"""An argument's form: all that a plan depends on, as a cheap hashable value, beside its address."""

import ctypes
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tilewright.kernel.calling import Array, Packed
from tilewright.problem.signature import ALIGNMENT

Probe = Callable[[Any], tuple[Hashable, int]]

ABSENT = (None, 0)

# NumPy's ABI puts the data pointer right after the object's header. Reading it there takes a fifth of the
# time of `array.ctypes.data`, which alone would cost more than a small product.
_DATA_OFFSET = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


def is_tensor(value: object) -> bool:
    """Nothing is a tensor unless the caller imported torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def address_of(array: Array) -> int:
    return PROBES[type(array)](array)[1]


def _probe_array(x: Array) -> tuple[Hashable, int]:
    address = _word_at(id(x) + _DATA_OFFSET).value
    return (x.shape, x.strides, x.dtype, address % ALIGNMENT), address


def _probe_tensor(x: Array) -> tuple[Hashable, int]:
    address = x.data_ptr()
    return (x.device, x.shape, x.stride(), x.dtype, address % ALIGNMENT, x.is_conj(), x.is_neg()), address


def _probe_packed(b: Packed) -> tuple[Hashable, int]:
    return (b.backend, b.device_index, b.dtype.name, b.shape, b.trans_b), 0


def _probe_other(value: object) -> tuple[Hashable, int]:
    return "needs staging", 0


class _Probes(dict[type, Probe]):
    def __missing__(self, kind: type) -> Probe:
        torch = sys.modules.get("torch")
        if torch is None or not issubclass(kind, torch.Tensor):
            return _probe_other
        self[kind] = _probe_tensor
        return _probe_tensor


PROBES = _Probes({np.ndarray: _probe_array, Packed: _probe_packed})
