"""The ISAs of the micro-kernels: what generated code may assume of a processor."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

from tilewright.kernel.device import Device

CACHE_LINE = 64


@dataclass(frozen=True)
class Isa:
    name: str
    machine: str  # The first part of an LLVM triple.
    features: tuple[str, ...]  # As LLVM names them. Code uses these and no others.
    vector_bytes: int
    registers: int
    # The instruction that adds products of small integers to 32-bit lanes.
    integer_dot: Literal["vpdpbusd", "pmaddwd", "sdot", "plain"]
    smallest_masked: int | None = None  # The narrowest element, in bytes, with masked loads and stores.
    converts_halves: bool = True

    def __repr__(self) -> str:
        return f"{self.machine}/{self.name}"

    def __hash__(self) -> int:
        return hash(self.name)

    def masks(self, element_bytes: int) -> bool:
        return self.smallest_masked is not None and element_bytes >= self.smallest_masked


_AVX2 = ("avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")

# The best first.
ISAS = (
    Isa("avx512_vnni", "x86_64", (*_AVX512, "avx512vnni"), 64, 32, "vpdpbusd", smallest_masked=1),
    Isa("avx512", "x86_64", _AVX512, 64, 32, "pmaddwd", smallest_masked=1),
    Isa("avx2_vnni", "x86_64", (*_AVX2, "avxvnni"), 32, 16, "vpdpbusd", smallest_masked=4),
    Isa("avx2", "x86_64", _AVX2, 32, 16, "pmaddwd", smallest_masked=4),
    Isa("neon_dot", "aarch64", ("neon", "dotprod"), 16, 32, "sdot"),
    Isa("neon", "aarch64", ("neon",), 16, 32, "plain"),
)
# Where cpuid reports each feature: the leaf, the sub-leaf, the register from eax to edx, and the bit.
CPUID_BITS = {
    "fma": (1, 0, 2, 12),
    "f16c": (1, 0, 2, 29),
    "avx2": (7, 0, 1, 5),
    "avx512f": (7, 0, 1, 16),
    "avx512dq": (7, 0, 1, 17),
    "avx512bw": (7, 0, 1, 30),
    "avx512vl": (7, 0, 1, 31),
    "avx512vnni": (7, 0, 2, 11),
    "avxvnni": (7, 1, 0, 4),
}


def portable_isa(machine: str) -> Isa:
    """Plain 128-bit vector IR, which LLVM lowers for any processor."""
    return Isa("portable", machine, (), 16, 16, "plain", converts_halves=False)


def isa_of(device: Device) -> Isa:
    """A device's first feature is its machine."""
    return _best_isa(device.features)


@cache
def _best_isa(features: tuple[str, ...]) -> Isa:
    machine = features[0]
    usable = (isa for isa in ISAS if isa.machine == machine and set(isa.features) <= set(features))
    return next(usable, portable_isa(machine))
