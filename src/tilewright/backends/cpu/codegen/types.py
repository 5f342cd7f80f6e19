"""What the back end does with each type: how it is stored, what it is summed in, and the way between."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tilewright.backends.cpu.codegen.ir import F16, F32, F64, I8, I16, I32, Type, Value
from tilewright.backends.cpu.codegen.isa import Isa
from tilewright.problem.dtypes import FLOAT8, Float8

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


def _from_float8(form: Float8, isa: Isa, stored: Value) -> Value:
    bits = stored.cast("sext", I16)
    # Its fields move to where float16 has them, and the two biases then differ by a power of two.
    halves = bits << 10 - form.fraction_bits & (0x8000 | 0x7F << 10 - form.fraction_bits) - 2**16
    if form.specials == "ieee":
        return _from_float16(isa, halves)
    is_nan = (bits & 0x7F).equals(0x7F) if form.specials == "fn" else bits.equals(-0x80)
    if form.fraction_bits == 3:
        return _from_float16(isa, is_nan.choose(halves | 0x7E00, halves)) * 2.0 ** (15 - form.bias)
    # The largest exponent is a number here, and in float16 it is not.
    is_large = (bits & 0x40).differs(0)
    lowered = is_nan.choose(halves | 0x7E00, is_large.choose(halves - 0x400, halves))
    value = _from_float16(isa, lowered)
    return is_large.choose(value, value * 0.5)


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


def _to_float8(form: Float8, isa: Isa, value: Value) -> Value:
    """It saturates."""
    bits = value.viewed(I32)
    size = (bits & _MAGNITUDE).viewed(F32).at_most(form.largest)
    normal = _round_off(size.viewed(I32) - (127 - form.bias << 23), 23 - form.fraction_bits)
    code = (size < 2.0 ** (1 - form.bias)).choose((size + form.subnormal_rounder).viewed(I32) & 0xFF, normal)
    signed = code | bits >> 31 << 7
    signed = code.equals(0).choose(code, signed) if form.specials == "fnuz" else signed
    return ((bits & _MAGNITUDE) <= _INFINITY).choose(signed, form.nan).cast("trunc", I8)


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
    **{
        dtype.name: CpuType(I8, F32, partial(_from_float8, form), partial(_to_float8, form))
        for dtype, form in FLOAT8.items()
    },
    "int32": CpuType(I32, I32, narrow=_to_int32),
    "int8": CpuType(I8, I32, lambda isa, stored: stored.cast("sext", I32), _to_int8),
    "uint8": CpuType(I8, I32),
}
