"""A call on the GPU as plain data: the kernels to launch, in order, and their arguments."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tilewright.backends.cuda.codegen.varying import common_divisor
from tilewright.backends.cuda.runtime.devices import DEPENDENT_LAUNCH
from tilewright.kernel.device import Device
from tilewright.kernel.sizes import round_up
from tilewright.problem.dtypes import DType

# Offsets stay 32-bit below this many elements. The margin covers the overhang of an edge tile.
NARROW_LIMIT = 2**31 - 2**20


@dataclass(frozen=True, slots=True)
class Pointer:
    """An address inside one of the call's buffers: an operand, by its role, or the workspace."""

    buffer: str
    dtype: DType
    aligned: bool = True
    byte_offset: int = 0


@dataclass(frozen=True, slots=True)
class TensorMap:
    """A matrix with contiguous rows, as TMA addresses it."""

    start: Pointer
    shape: tuple[int, int]
    row_stride: int
    block: tuple[int, int]
    typed: bool = False  # 8-bit floats come as such, and not as bytes.

    @property
    def swizzle_bytes(self) -> int:
        width = min(self.block[1] * self.start.dtype.size, 128)
        return width if width >= 32 else 0


@dataclass(frozen=True, slots=True)
class Size:
    """A run-time integer. One compiled kernel serves every value with the same `multiple_of`."""

    value: int
    multiple_of: int = 1

    @classmethod
    def vectorisable(cls, value: int) -> "Size":
        return cls(value, common_divisor(value, 16))


@dataclass(frozen=True, slots=True)
class Value:
    """alpha, beta or the diagonal. `held_as` is the type of the device tensor that holds it, if one does."""

    dtype: DType
    held_as: DType | None = None


# A bare int is written into the source.
Argument = Pointer | TensorMap | Size | Value | int


def stride(value: int) -> Argument:
    return value if value in (0, 1) else Size.vectorisable(value)


def strided(name: str, start: Pointer, batch_strides: tuple[int, ...], **axes: int) -> dict[str, Argument]:
    """A pointer with its strides, named as the templates' `at` expects."""
    strides = {**{f"batch{axis}": step for axis, step in enumerate(batch_strides)}, **axes}
    return {name: start, **{f"{name}_{axis}_stride": stride(step) for axis, step in strides.items()}}


@dataclass(frozen=True)
class Launch:
    kernel: str  # Names the template and the function in it.
    grid: tuple[int, int, int]
    warps: int
    arguments: Mapping[str, Argument]  # Those that the source does not mention are dropped.
    settings: Mapping[str, Any]  # The template's variables.
    stages: int = 1
    wide: bool = False  # 64-bit offsets.
    gluon: bool = False
    most_registers: int | None = None  # Per thread.
    # Programmatic dependent launch: a kernel starts early and waits, on the device, for the one before.
    follows: bool = False
    leads: bool = False

    @property
    def language(self) -> str:
        return "gl" if self.gluon else "tl"

    def holding(self, held_as: Mapping[str, DType]) -> "Launch":
        """The same launch with these values read from device tensors."""
        arguments = {
            name: Value(argument.dtype, held_as.get(name)) if isinstance(argument, Value) else argument
            for name, argument in self.arguments.items()
        }
        return replace(self, arguments=arguments)


@dataclass
class Arena:
    """Hands out aligned pieces of one buffer."""

    buffer: str
    size: int = 0

    def take(self, dtype: DType, elements: int) -> Pointer:
        pointer = Pointer(self.buffer, dtype, byte_offset=self.size)
        self.size += round_up(elements * dtype.size, 256)
        return pointer


@dataclass(frozen=True)
class Program:
    launches: tuple[Launch, ...]
    workspace_bytes: int = 0

    @property
    def values(self) -> tuple[str, ...]:
        named = (name for x in self.launches for name, own in x.arguments.items() if isinstance(own, Value))
        return tuple(dict.fromkeys(named))

    @classmethod
    def chain(cls, launches: list[Launch], workspace: Arena, device: Device) -> "Program":
        """Where the device can, each launch but the first hides its start behind the one before."""
        last, overlap = len(launches) - 1, DEPENDENT_LAUNCH in device.features
        linked = (
            replace(launch, follows=overlap and index > 0, leads=overlap and index < last)
            for index, launch in enumerate(launches)
        )
        return cls(tuple(linked), workspace.size)
