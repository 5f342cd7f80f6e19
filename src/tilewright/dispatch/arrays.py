"""NumPy's arrays, and the choice between them and torch's tensors."""

import ctypes
import sys
from collections.abc import Callable, Hashable
from functools import cache, partial

import numpy as np

from tilewright.dispatch.view import ArrayLibrary, View, named_dtype, numpy_dtype
from tilewright.kernel.calling import Array
from tilewright.problem.dtypes import DType
from tilewright.problem.errors import InputError
from tilewright.problem.signature import ALIGNMENT

# NumPy's ABI puts the data pointer right after the object's header. Reading it there takes a fifth of the
# time of `array.ctypes.data`, which alone would cost more than a small product.
_DATA_OFFSET = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


class NumPyArrays(ArrayLibrary):
    @staticmethod
    def probe(array: Array) -> tuple[Hashable, int]:
        address = _word_at(id(array) + _DATA_OFFSET).value
        return (array.shape, array.strides, array.dtype, address % ALIGNMENT), address

    @staticmethod
    def address(array: Array) -> int:
        return _word_at(id(array) + _DATA_OFFSET).value

    def view(self, array: Array, name: str) -> View:
        dtype, address = named_dtype(array.dtype.name, name), self.address(array)
        whole = array.dtype.isnative and all(
            x >= 0 and x % dtype.size == 0 for x in (address, *array.strides)
        )
        strides = tuple(stride // dtype.size for stride in array.strides) if whole else None
        return View(address, dtype, array.shape, strides, None, array, self)

    def copy(self, view: View) -> Array:
        return np.array(view.array, dtype=numpy_dtype(view.dtype), order="K")

    def allocator(self, dtype: DType, shape: tuple[int, ...], gpu: int | None) -> Callable[[], Array]:
        return partial(np.empty, shape, numpy_dtype(dtype))

    def adopt(self, view: View, gpu: int | None) -> Array:
        return view.library.to_numpy(view)

    def to_numpy(self, view: View) -> Array:
        return view.array

    def claim(self, out: Array) -> None:
        if not out.flags.writeable:
            raise InputError("out is read-only")

    def fill(self, out: View, result: View) -> None:
        np.copyto(out.array, self.adopt(result, None))


NUMPY_ARRAYS = NumPyArrays()


@cache
def torch_tensors() -> ArrayLibrary:
    from tilewright.dispatch.tensors import TORCH_TENSORS

    return TORCH_TENSORS


def is_tensor(value: object) -> bool:
    """Nothing is a tensor unless the caller imported torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def view_of(array: Array, name: str = "the array") -> View:
    return (torch_tensors() if is_tensor(array) else NUMPY_ARRAYS).view(array, name)


def as_numpy(array: Array) -> Array:
    return NUMPY_ARRAYS.adopt(view_of(array), None)


def view_on(given: View, gpu: int | None) -> View:
    """As a kernel there can read it: itself if possible, or else a copy."""
    view = given.readable()
    if view.gpu == gpu:
        return view
    return view_of(as_numpy(view.array) if gpu is None else torch_tensors().adopt(view, gpu))
