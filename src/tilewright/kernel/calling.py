"""How a built kernel is called."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from tilewright.problem.dtypes import DType

Array: TypeAlias = Any  # A NumPy array or a torch tensor.
Scalar: TypeAlias = Any  # A number, or an array of one element.
FARTHEST_DIAGONAL = 2**61  # Beyond every matrix, with room to add a row.


class Held(NamedTuple):
    """A scalar that the kernel reads from the device, so that the host need not wait for it."""

    address: int
    dtype: DType
    owner: Array  # Keeps the memory.


# By name: the address of each tensor's first element, and each scalar. The problem holds the shapes and
# strides, and the output overlaps no input. A packed B is its `contents`, and a diagonal within ±2⁶¹.
Bindings: TypeAlias = dict[str, Any]
Kernel: TypeAlias = Callable[[Bindings], None]
# One candidate's kernel for any row count in a range, or None for a count at which it is illegal.
RowKernels: TypeAlias = Callable[[int], Kernel | None]
# Given a call's arrays, numbers and `out`, it fills the bindings, and gives a key for their layouts, flags
# and types. It gives None unless the arrays are NumPy's, `out` overlaps no other, and each number is a
# float, or an int within the farthest diagonal.
CallReader: TypeAlias = Callable[[dict[str, Any], dict[str, Any], Array, Bindings], bytes | None]


@dataclass(frozen=True, eq=False)
class Packed:
    """A constant B, laid out once by `pack`. It shares no memory with the array that it was made from."""

    backend: str
    device_index: int
    dtype: DType
    shape: tuple[int, ...]  # [..., K, N], or [K]: any transpose is already applied.
    trans_b: bool
    contents: Array  # Bytes, in the back end's own layout.

    def __repr__(self) -> str:
        return f"<packed {self.dtype} {list(self.shape)} for {self.backend}>"
