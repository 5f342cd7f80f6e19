"""What the back end does with each type: how it is stored, what it is summed in, and the way between."""

from collections.abc import Callable
from typing import NamedTuple

from tilewright.backends.cpu.codegen.ir import F16, F32, F64, I8, I16, I32, Type, Value
from tilewright.backends.cpu.codegen.isa import Isa

_REBIAS = (127 - 15) << 23  # From float16's exponent to float32's.
_SMALLEST_NORMAL_HALF = _REBIAS + (1 << 23)
_INFINITY = 0xFF << 23
_MAGNITUDE = (1 << 31) - 1
ROUNDER = 1.5 * 2**23  # Adding it to a float32 leaves the nearest integer in the low bits.


def _from_bfloat16(isa: Isa, stored: Value) -> Value:
    return (stored.cast("zext", I32) << 16).viewed(F32)


def _from_float16(isa: Isa, stored: Value) -> Value:
    if isa.converts_halves:
        return stored.viewed(F16).cast("fpext", F32)
    bits = stored.cast("zext", I32)
    shifted = (bits & 0x7FFF) << 13
    subnormal = ((shifted + _SMALLEST_NORMAL_HALF).viewed(F32) - 2.0**-14).viewed(I32)
    finite = (shifted < 1 << 23).choose(subnormal, shifted + _REBIAS)
    magnitude = (shifted >= 0x1F << 23).choose(shifted | _INFINITY, finite)
    return (magnitude | ((bits >> 15) << 31)).viewed(F32)


def _to_bfloat16(isa: Isa, value: Value) -> Value:
    return _narrowed(value, lambda magnitude: _round_off(magnitude, 16), 0x7FC0)


def _to_float16(isa: Isa, value: Value) -> Value:
    def rounded(magnitude: Value) -> Value:
        # Adding a half leaves the bits of a subnormal float16 at the end of the sum.
        subnormal = (magnitude.viewed(F32) + 0.5).viewed(I32) - (126 << 23)
        normal = _round_off(magnitude - _REBIAS, 13).at_most(0x7C00)
        return (magnitude < _SMALLEST_NORMAL_HALF).choose(subnormal, normal)

    return (
        value.cast("fptrunc", F16).viewed(I16) if isa.converts_halves else _narrowed(value, rounded, 0x7E00)
    )


def _narrowed(value: Value, rounded: Callable[[Value], Value], quiet_nan: int) -> Value:
    bits = value.viewed(I32)
    magnitude = bits & _MAGNITUDE
    unsigned = (magnitude <= _INFINITY).choose(rounded(magnitude), quiet_nan)
    return (unsigned | ((bits >> 31) << 15)).cast("trunc", I16)


def _round_off(bits: Value, dropped: int) -> Value:
    """To nearest, ties to even."""
    return (bits + ((bits >> dropped) & 1) + ((1 << dropped - 1) - 1)) >> dropped


def _to_int8(isa: Isa, value: Value) -> Value:
    return (value.at_least(-128).at_most(127) + ROUNDER).viewed(I32).cast("trunc", I8)


def _to_int32(isa: Isa, value: Value) -> Value:
    if not value.type.is_float:
        return value
    return (value < 2**31).choose(value.at_least(-(2**31)).cast("fptosi", I32), _MAGNITUDE)


class CpuType(NamedTuple):
    stored: Type
    summed: Type
    widen: Callable[[Isa, Value], Value] = lambda isa, stored: stored
    narrow: Callable[[Isa, Value], Value] = lambda isa, value: value


# 16-bit floats are stored as integers, so that LLVM never calls a run-time library to convert them.
TYPES = {
    "float64": CpuType(F64, F64),
    "float32": CpuType(F32, F32),
    "float16": CpuType(I16, F32, _from_float16, _to_float16),
    "bfloat16": CpuType(I16, F32, _from_bfloat16, _to_bfloat16),
    "int32": CpuType(I32, I32, narrow=_to_int32),
    "int8": CpuType(I8, I32, lambda isa, stored: stored.cast("sext", I32), _to_int8),
    "uint8": CpuType(I8, I32),
}
