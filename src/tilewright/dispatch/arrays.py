"""The kinds of array that a call takes, and the view of one that all later steps work from."""

import ctypes
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from tilewright.kernel.calling import Array
from tilewright.problem.dtypes import DTYPES, DType
from tilewright.problem.errors import InputError
from tilewright.problem.signature import ALIGNMENT, Layout

# NumPy's ABI puts the data pointer right after the object's header. Reading it there takes a fifth of the
# time of `array.ctypes.data`, which alone would cost more than a small product.
_DATA_OFFSET = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


@dataclass(frozen=True, slots=True)
class View:
    address: int
    dtype: DType
    shape: tuple[int, ...]
    # In elements. None where the values cannot be found from the address, by whole elements and forwards.
    strides: tuple[int, ...] | None
    gpu: int | None  # None is the host.
    array: Array
    library: "ArrayLibrary"

    @property
    def layout(self) -> Layout:
        if 0 in self.shape:
            return Layout.dense(self.dtype, self.shape)
        assert self.strides is not None
        strides = tuple(
            step if extent > 1 else 0 for extent, step in zip(self.shape, self.strides, strict=True)
        )
        return Layout(self.dtype, self.shape, strides, aligned=self.address % ALIGNMENT == 0)

    def on(self, gpu: int | None) -> "View":
        """As a kernel there can read it: itself if possible, or else a copy."""
        view = self if self.strides is not None else self.library.view(self.library.copy(self), "a copy")
        if view.gpu == gpu:
            return view
        return view_of(as_numpy(view.array) if gpu is None else torch_tensors().adopt(view, gpu))


class ArrayLibrary(ABC):
    @staticmethod
    @abstractmethod
    def probe(array: Array) -> tuple[Hashable, int]:
        """All that a warm call reads: a key that is equal for arrays with equal views, and the address."""

    @staticmethod
    @abstractmethod
    def address(array: Array) -> int: ...

    @abstractmethod
    def view(self, array: Array, name: str) -> View:
        """Refuses an array that no copy would make readable."""

    @abstractmethod
    def copy(self, view: View) -> Array:
        """One that has strides."""

    @abstractmethod
    def allocator(self, layout: Layout, gpu: int | None) -> Callable[[], Array]: ...

    @abstractmethod
    def adopt(self, view: View, gpu: int | None) -> Array:
        """Any library's array as one of this library's, there."""

    @abstractmethod
    def to_numpy(self, view: View) -> Array:
        """The same memory if that is on the host."""

    @abstractmethod
    def claim(self, out: Array) -> None:
        """Comes before every write."""

    @abstractmethod
    def fill(self, out: View, result: View) -> None: ...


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

    def allocator(self, layout: Layout, gpu: int | None) -> Callable[[], Array]:
        return partial(np.empty, layout.shape, numpy_dtype(layout.dtype))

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
    library: ArrayLibrary = import_module("tilewright.dispatch.torch.tensors").TORCH_TENSORS
    return library


def is_tensor(value: object) -> bool:
    """Nothing is a tensor unless the caller imported torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def view_of(array: Array, name: str = "the array") -> View:
    return (torch_tensors() if is_tensor(array) else NUMPY_ARRAYS).view(array, name)


def as_numpy(array: Array) -> Array:
    return NUMPY_ARRAYS.adopt(view_of(array), None)


def named_dtype(type_name: str, name: str) -> DType:
    if type_name not in DTYPES:
        raise InputError(f"{name} has the type {type_name}; the types are {', '.join(DTYPES)}")
    return DTYPES[type_name]


@cache
def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    if dtype.name.startswith(("bfloat", "float8")):
        import_module("ml_dtypes")  # Registers these names with NumPy.
    return np.dtype(dtype.name)
