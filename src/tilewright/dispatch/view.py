"""The view of an array that a call reads at the door, and that all later steps work from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from tilewright.kernel.calling import Array
from tilewright.problem.dtypes import DTYPES, DType
from tilewright.problem.errors import InputError
from tilewright.problem.signature import ALIGNMENT, Layout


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

    def readable(self) -> "View":
        """Itself if it has strides, or else a copy."""
        return self if self.strides is not None else self.library.view(self.library.copy(self), "a copy")


class ArrayLibrary(ABC):
    @staticmethod
    @abstractmethod
    def probe(array: Array) -> tuple[Hashable, int]:
        """All that a warm call reads: a key that is equal for arrays with equal views, and the address.

        The key starts with the shape and the strides.
        """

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
    def allocator(self, dtype: DType, shape: tuple[int, ...], gpu: int | None) -> Callable[[], Array]: ...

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


def named_dtype(type_name: str, name: str) -> DType:
    if type_name not in DTYPES:
        raise InputError(f"{name} has the type {type_name}; the types are {', '.join(DTYPES)}")
    return DTYPES[type_name]


@cache
def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    if dtype.name.startswith(("bfloat", "float8")):
        import_module("ml_dtypes")  # Registers these names with NumPy.
    return np.dtype(dtype.name)
