"""Activations of float32 vectors, with no call to a maths library."""

import math
from collections.abc import Callable, Sequence

from tilewright.backends.cpu.codegen.ir import F32, I32, Function, Type, Value
from tilewright.backends.cpu.codegen.vectors import call_helper

# Abramowitz and Stegun, 7.1.26: erfc(z) is t·P(t)·exp(−z²) within 1.5e-7, with t = 1 / (1 + slope·z).
_ERFC_SLOPE = 0.3275911
_ERFC_TERMS = (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
# Taylor's series of 2^x, which is within float32's rounding for |x| ≤ 1/2.
_EXP2_TERMS = tuple(math.log(2) ** power / math.factorial(power) for power in range(8))
_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest integer in the low bits.
_LOG2_E = 1 / math.log(2)


def _called(helper: Callable[[Function, Type], None]) -> Callable[[Value], Value]:
    return lambda x: call_helper(helper, x.type, x.type, x)


def _gelu(f: Function, type: Type) -> None:
    (x,) = f.parameters(x=type)
    t = f.constant(type, 1) / _magnitude(x).times_plus(_ERFC_SLOPE / math.sqrt(2), 1)
    tail = t * _polynomial(t, [term / 2 for term in _ERFC_TERMS]) * _exp2(x * x * (-_LOG2_E / 2))
    f.leave(_weighted(x, tail))


def _gelu_tanh(f: Function, type: Type) -> None:
    (x,) = f.parameters(x=type)
    scale = -2 * math.sqrt(2 / math.pi) * _LOG2_E
    odds = _exp2(_magnitude(x) * (x * x).times_plus(0.044715 * scale, scale))
    f.leave(_weighted(x, odds / (odds + 1)))


def _silu(f: Function, type: Type) -> None:
    (x,) = f.parameters(x=type)
    odds = _exp2(_magnitude(x) * -_LOG2_E)
    f.leave(_weighted(x, odds / (odds + 1)))


def _weighted(x: Value, tail: Value) -> Value:
    """x·Φ(x), given Φ(−|x|)."""
    return x * (x < 0).choose(tail, tail.times_plus(-1, 1))


def _magnitude(x: Value) -> Value:
    return (x.viewed(I32) & (2**31 - 1)).viewed(F32)


def _exp2(x: Value) -> Value:
    """For x ≤ 0. What would be subnormal is 0."""
    shifted = x + _ROUNDER
    fraction = _polynomial(x - (shifted - _ROUNDER), _EXP2_TERMS)
    return (x > -125).choose((fraction.viewed(I32) + (shifted.viewed(I32) << 23)).viewed(F32), 0)


def _polynomial(x: Value, terms: Sequence[float]) -> Value:
    result = x.function.constant(x.type, terms[-1])
    for term in reversed(terms[:-1]):
        result = result.times_plus(x, term)
    return result


ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "relu": lambda x: (x < 0).choose(x.function.constant(x.type, 0), x),
    "gelu": _called(_gelu),
    "gelu_tanh": _called(_gelu_tanh),
    "silu": _called(_silu),
}
