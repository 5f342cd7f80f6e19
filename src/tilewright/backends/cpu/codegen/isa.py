"""The ISAs of the micro-kernels: what generated code may assume of a processor."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, NamedTuple

from tilewright.kernel.device import Device
from tilewright.problem.dtypes import BFLOAT16, DType

CACHE_LINE = 64

# What multiplies bfloat16 in pairs, or bytes, faster than a vector's plain multiply-add.
MatrixUnit = Literal["vdpbf16ps", "mmla", "amx"]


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
    matrix_unit: MatrixUnit | None = None

    def __repr__(self) -> str:
        return f"{self.machine}/{self.name}"

    def __hash__(self) -> int:
        return hash(self.name)

    def masks(self, element_bytes: int) -> bool:
        return self.smallest_masked is not None and element_bytes >= self.smallest_masked

    @property
    def words_at_once(self) -> int:
        """The depth that one instruction multiplies."""
        return {"mmla": 2, "amx": 16}.get(self.matrix_unit or "", 1)

    def joined(self, others: Iterable["Isa"]) -> "Isa":
        """What a processor needs to run the code of all of them."""
        return replace(
            self, features=tuple(dict.fromkeys(x for isa in (self, *others) for x in isa.features))
        )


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


def _extended(base: str, name: str, unit: MatrixUnit, *features: str) -> Isa:
    [isa] = (isa for isa in ISAS if isa.name == base)
    return replace(isa, name=name, features=(*isa.features, *features), matrix_unit=unit)


BFLOAT16_ISAS = (
    _extended("avx512_vnni", "avx512_bf16", "vdpbf16ps", "avx512bf16"),
    _extended("avx512_vnni", "amx_bf16", "amx", "amx-tile", "amx-bf16"),
    _extended("neon_dot", "neon_bf16", "mmla", "bf16"),
)
BYTE_ISAS = (
    _extended("avx512_vnni", "amx_int8", "amx", "amx-tile", "amx-int8"),
    _extended("neon_dot", "neon_i8mm", "mmla", "i8mm"),
)
FEATURES = {feature for isa in ISAS for feature in isa.features}
EXTENSIONS = {feature for isa in (*BFLOAT16_ISAS, *BYTE_ISAS) for feature in isa.features} - FEATURES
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
    "avx512bf16": (7, 1, 0, 5),
    "amx-bf16": (7, 0, 3, 22),
    "amx-tile": (7, 0, 3, 24),
    "amx-int8": (7, 0, 3, 25),
}
# The system call by which a process asks Linux for AMX: arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA).
AMX_REQUEST = (158, 0x1023, 18)


class ArmFeature(NamedTuple):
    cpuinfo: str  # As Linux lists it.
    sysctl: str  # As macOS does.
    auxiliary_entry: int  # For getauxval,
    bit: int  # and the bit there.


ARM_FEATURES = {
    "dotprod": ArmFeature("asimddp", "FEAT_DotProd", 16, 20),
    "i8mm": ArmFeature("i8mm", "FEAT_I8MM", 26, 13),
    "bf16": ArmFeature("bf16", "FEAT_BF16", 26, 14),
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


def runs(device: Device, isa: Isa) -> bool:
    return {isa.machine, *isa.features} <= {*device.features, *device.extensions}


def matrix_isas(dtype: DType) -> tuple[Isa, ...]:
    return BYTE_ISAS if dtype.is_integer else BFLOAT16_ISAS if dtype == BFLOAT16 else ()
