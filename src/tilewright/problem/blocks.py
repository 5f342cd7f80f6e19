"""Weights that are quantised in blocks along K, as ONNX Runtime's MatMulNBits stores them."""

from collections.abc import Mapping
from typing import NamedTuple

from tilewright.problem.errors import InputError

BITS = (2, 4, 8)
SMALLEST_BLOCK = 16
SCALE_TYPES = ("float32", "float16", "bfloat16")

Part = tuple[str, tuple[int, ...]]  # A tensor's type, by name, and its shape.


class Blocks(NamedTuple):
    """Each block of a column has one scale and one zero point. A byte's first value is in its low bits."""

    bits: int
    size: int  # With 0, a whole column is one block that has no padding.
    depth: int  # K.

    @property
    def per_column(self) -> int:
        return -(-self.depth // self.size) if self.size else 1

    @property
    def per_byte(self) -> int:
        return 8 // self.bits

    @property
    def usual_zero(self) -> int:
        """Where no zero points are given."""
        return 1 << self.bits - 1 if self.size else 0

    @property
    def column_bytes(self) -> int:
        return self.per_column * self.size // self.per_byte if self.size else self.depth

    @property
    def zero_bytes(self) -> int:
        """Of one column's packed zero points."""
        return -(-self.per_column // self.per_byte)

    def check(self) -> None:
        if self.bits not in BITS:
            raise InputError(f"bits is 2, 4 or 8, not {self.bits!r}")
        if not SMALLEST_BLOCK <= self.size < 2**31 or self.size & (self.size - 1):
            raise InputError(f"block_size is a power of two from {SMALLEST_BLOCK} on, not {self.size!r}")
        if self.depth < 0:
            raise InputError(f"k is {self.depth}; it cannot be negative")

    def check_parts(self, parts: Mapping[str, Part]) -> None:
        """`parts` are blocks, scales and perhaps zero_points."""
        self.check()
        (dtype, shape), count = parts["blocks"], self.per_column
        given = f"with k={self.depth}, bits={self.bits} and block_size={self.size}"
        if dtype != "uint8":
            raise InputError(f"blocks is {dtype}; it must be uint8")
        if shape[1:] != (count, self.size // self.per_byte):
            wanted = f"[{shape[0] if len(shape) > 1 else 'N'}, {count}, {self.size // self.per_byte}]"
            raise InputError(f"blocks has shape {list(shape)}; {given} it must be {wanted}")
        if "scales" not in parts:
            raise InputError("weights that are quantised in blocks need scales")
        for name, allowed in (("scales", SCALE_TYPES), ("zero_points", ("uint8", *SCALE_TYPES))):
            if name not in parts:
                continue
            (dtype, own), n = parts[name], shape[0]
            if dtype not in allowed:
                raise InputError(f"{name} is {dtype}; it must be one of {', '.join(allowed)}")
            each = self.zero_bytes if dtype == "uint8" else count
            if own not in ((n, each), (n * each,)):
                wanted = f"[{n}, {each}] or [{n * each}]" + " when packed as uint8" * (dtype == "uint8")
                raise InputError(f"{name} has shape {list(own)}; {given} it must be {wanted}")
