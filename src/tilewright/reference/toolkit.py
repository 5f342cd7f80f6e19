"""The few array operations that NumPy and torch spell differently. All other logic here serves both."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import ml_dtypes  # noqa: F401  (registers bfloat16 and the 8-bit floats with NumPy)
import numpy as np

from tilewright.kernel.calling import Array
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.dtypes import DType


def word_size(dtype: DType) -> int:
    """Data is stored and moved as signed integers, which have every operator: one per element, or two."""
    return min(dtype.size, 8)


def word_type(dtype: DType) -> str:
    return f"int{8 * word_size(dtype)}"


class Toolkit(ABC):
    """Types are passed by name. Random arrays are flat, and depend only on the seed."""

    xp: Any  # The module, for the functions that both have.
    chunk: int  # Elements that are compared at once.
    slow_float64: bool  # Whether a float32 product saves much time.

    @abstractmethod
    def full(self, count: int, value: int, dtype: str) -> Array: ...

    @abstractmethod
    def arange(self, count: int) -> Array: ...

    @abstractmethod
    def upload(self, array: Array) -> Array: ...

    @abstractmethod
    def normal(self, count: int, seed: int, dtype: str) -> Array: ...

    @abstractmethod
    def uniform(self, count: int, seed: int) -> Array:
        """float64 in [0, 1)."""

    @abstractmethod
    def random_bytes(self, count: int, seed: int) -> Array: ...

    @abstractmethod
    def cast(self, array: Array, dtype: str) -> Array:
        """Always a copy."""

    @abstractmethod
    def reinterpret(self, array: Array, dtype: str) -> Array: ...

    @abstractmethod
    def strided(self, flat: Array, shape: Sequence[int], strides: Sequence[int], offset: int) -> Array:
        """A view. The strides and the offset count elements."""

    @abstractmethod
    def erf(self, flat: Array) -> Array: ...

    @abstractmethod
    def norm(self, flat: Array) -> Array: ...

    @abstractmethod
    def fetch(self, scalars: Sequence[Array]) -> list[float]:
        """Waits for the device, once."""

    def words(self, array: Array, dtype: DType) -> Array:
        """The bits of the elements in row-major order, flat."""
        whole = array.ravel() if dtype.size > word_size(dtype) else array
        return self.reinterpret(whole, word_type(dtype)).ravel()

    def synchronize(self) -> None:
        """Raises the error of any earlier work, and any that has made the device unusable."""
        self.fetch([self.full(1, 0, "int32")[0]])

    def chunks(self, count: int) -> list[slice]:
        return [slice(start, start + self.chunk) for start in range(0, count, self.chunk)]


class HostToolkit(Toolkit):
    xp = np
    chunk = 1 << 16  # Temporaries stay in the cache.
    slow_float64 = True

    def full(self, count: int, value: int, dtype: str) -> Array:
        return np.full(count, value, dtype)

    def arange(self, count: int) -> Array:
        return np.arange(count, dtype=np.int64)

    def upload(self, array: Array) -> Array:
        return array

    def normal(self, count: int, seed: int, dtype: str) -> Array:
        return np.random.default_rng(seed).standard_normal(count, np.dtype(dtype))

    def uniform(self, count: int, seed: int) -> Array:
        return np.random.default_rng(seed).random(count)

    def random_bytes(self, count: int, seed: int) -> Array:
        return np.random.PCG64(seed).random_raw(ceil_div(count, 8)).view(np.int8)[:count]

    def cast(self, array: Array, dtype: str) -> Array:
        return array.astype(dtype)

    def reinterpret(self, array: Array, dtype: str) -> Array:
        return array.view(dtype)

    def strided(self, flat: Array, shape: Sequence[int], strides: Sequence[int], offset: int) -> Array:
        size = flat.itemsize
        steps = [stride * size for stride in strides]
        return np.ndarray(tuple(shape), flat.dtype, flat.view(np.uint8), offset * size, steps)

    def erf(self, flat: Array) -> Array:
        return np.fromiter(map(math.erf, flat.tolist()), np.float64, len(flat))

    def norm(self, flat: Array) -> Array:
        # Not BLAS, whose threads would keep spinning while a kernel is timed.
        return np.sqrt(np.einsum("i,i", flat, flat, dtype=np.float64))

    def fetch(self, scalars: Sequence[Array]) -> list[float]:
        return [float(scalar) for scalar in scalars]
