"""How a built kernel is called.

Arrays are torch tensors on `cuda`, and NumPy arrays elsewhere. A kernel uses only the address of an array's
first element: its problem holds the shapes and strides. The output overlaps no input.
"""

from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from tilewright.problem.dtypes import DType

Array: TypeAlias = Any
# A Python number or, on a GPU, a one-element tensor on the device.
Scalar: TypeAlias = Any


@dataclass(frozen=True, eq=False)
class Packed:
    """A constant B, laid out once by `pack`. It shares no memory with the array that it was made from."""

    backend: str
    device_index: int
    dtype: DType
    shape: tuple[int, ...]  # [..., K, N], or [K]: any transpose is already applied.
    trans_b: bool
    contents: Any  # The back end's own.

    def __repr__(self) -> str:
        return f"<packed {self.dtype} {list(self.shape)} for {self.backend}>"


class ProductKernel(Protocol):
    def __call__(
        self,
        a: Array,
        b: Array,
        out: Array,
        bias: Array | None,
        a_zero: Array | None,
        b_zero: Array | None,
        alpha: Scalar,
        beta: Scalar,
        /,
    ) -> None:
        """For a packed problem, `b` is `Packed.contents`. The bias is ignored when beta is 0."""


class TriangleKernel(Protocol):
    def __call__(self, x: Array, out: Array, diagonal: Scalar, /) -> None:
        """A Python diagonal may be any integer."""


Kernel = ProductKernel | TriangleKernel
