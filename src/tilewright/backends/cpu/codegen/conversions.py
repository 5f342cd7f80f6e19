"""Between stored floats and the float32 or float64 that sums are kept in."""

from tilewright.backends.cpu.codegen.ir import F16, F32, F64, I8, I16, I32, Type, Value
from tilewright.backends.cpu.forms import Form

# 16-bit floats are stored as integers, so that LLVM never calls a run-time library to convert them.
STORED: dict[str, Type] = {
    "float64": F64,
    "float32": F32,
    "float16": I16,
    "bfloat16": I16,
    "int32": I32,
    "int8": I8,
    "uint8": I8,
}

_REBIAS = (127 - 15) << 23  # From float16's exponent to float32's.
_SMALLEST_NORMAL_HALF = _REBIAS + (1 << 23)
_INFINITY = 0xFF << 23
_MAGNITUDE = (1 << 31) - 1


def widen(form: Form, stored: Value, dtype: str) -> Value:
    if dtype == "bfloat16":
        return (stored.cast("zext", I32) << 16).viewed(F32)
    if dtype != "float16":
        return stored
    if form.converts_halves:
        return stored.viewed(F16).cast("fpext", F32)
    bits = stored.cast("zext", I32)
    shifted = (bits & 0x7FFF) << 13
    subnormal = ((shifted + _SMALLEST_NORMAL_HALF).viewed(F32) - 2.0**-14).viewed(I32)
    finite = (shifted < 1 << 23).choose(subnormal, shifted + _REBIAS)
    magnitude = (shifted >= 0x1F << 23).choose(shifted | _INFINITY, finite)
    return (magnitude | ((bits >> 15) << 31)).viewed(F32)


def narrow(form: Form, value: Value, dtype: str) -> Value:
    """Rounds to nearest, ties to even."""
    if STORED[dtype] != I16:
        return value
    if dtype == "float16" and form.converts_halves:
        return value.cast("fptrunc", F16).viewed(I16)
    bits = value.viewed(I32)
    magnitude = bits & _MAGNITUDE
    if dtype == "bfloat16":
        rounded, quiet_nan = _round_off(magnitude, 16), 0x7FC0
    else:
        # Adding a half leaves the bits of a subnormal float16 at the end of the sum.
        subnormal = (magnitude.viewed(F32) + 0.5).viewed(I32) - (126 << 23)
        normal = _round_off(magnitude - _REBIAS, 13).at_most(0x7C00)
        rounded, quiet_nan = (magnitude < _SMALLEST_NORMAL_HALF).choose(subnormal, normal), 0x7E00
    return ((magnitude <= _INFINITY).choose(rounded, quiet_nan) | ((bits >> 31) << 15)).cast("trunc", I16)


def _round_off(bits: Value, dropped: int) -> Value:
    return (bits + ((bits >> dropped) & 1) + ((1 << dropped - 1) - 1)) >> dropped
