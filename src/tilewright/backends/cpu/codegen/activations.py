"""Activations of vectors, with no call to a maths library. The curved ones are for float32."""

import math
from collections.abc import Callable, Sequence

from tilewright.backends.cpu.codegen.ir import F32, I32, Function, Type, Value
from tilewright.backends.cpu.codegen.types import ROUNDER
from tilewright.backends.cpu.codegen.vectors import call_helper
from tilewright.kernel.erfc_fit import ERFC_SLOPE, ERFC_TERMS

# Taylor's series of 2^x, which is within float32's rounding for |x| ≤ 1/2.
_EXP2_TERMS = tuple(math.log(2) ** power / math.factorial(power) for power in range(8))
_LOG2_E = 1 / math.log(2)


def _called(helper: Callable[[Function, Type], None]) -> Callable[[Value], Value]:
    return lambda x: call_helper(helper, x.type, x.type, x)


def _gelu(f: Function, type: Type) -> None:
    (x,) = f.parameters(x=type)
    t = f.constant(type, 1) / _magnitude(x).times_plus(ERFC_SLOPE / math.sqrt(2), 1)
    tail = t * _polynomial(t, [term / 2 for term in ERFC_TERMS]) * _exp2(x * x * (-_LOG2_E / 2))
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


def _sigmoid(f: Function, type: Type) -> None:
    (x,) = f.parameters(x=type)
    odds = _exp2(_magnitude(x) * -_LOG2_E)
    share = (x < 0).choose(odds, 1) / (odds + 1)
    f.leave(x.equals(x).choose(share, x))


def _weighted(x: Value, tail: Value) -> Value:
    """x·Φ(x), given Φ(−|x|)."""
    return x * (x < 0).choose(tail, tail.times_plus(-1, 1))


def _magnitude(x: Value) -> Value:
    return (x.viewed(I32) & (2**31 - 1)).viewed(F32)


def _exp2(x: Value) -> Value:
    """For x ≤ 0. What would be subnormal is 0."""
    shifted = x + ROUNDER
    fraction = _polynomial(x - (shifted - ROUNDER), _EXP2_TERMS)
    return (x > -125).choose((fraction.viewed(I32) + (shifted.viewed(I32) << 23)).viewed(F32), 0)


def _polynomial(x: Value, terms: Sequence[float]) -> Value:
    result = x.function.constant(x.type, terms[-1])
    for term in reversed(terms[:-1]):
        result = result.times_plus(x, term)
    return result


ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "relu": lambda x: (x < 0).choose(x.function.constant(x.type, 0), x),
    "gelu": _called(_gelu),
    "gelu_tanh": _called(_gelu_tanh),
    "silu": _called(_silu),
    "abs": lambda x: (x < 0).choose(x * -1, x),
    "sigmoid": _called(_sigmoid),
    "leaky_relu": lambda x, p: (x > 0).choose(x, x * p),
    "swish": lambda x, p: x * _called(_sigmoid)(x * p),
    "scaled_gelu": lambda x, p: _called(_gelu_tanh)(x) * p,
    "scaled_tanh": lambda x, p, q: _called(_sigmoid)(x * (2 * p)).times_plus(2 * q, -q),
    "clipped_relu": lambda x, p, q: (x > p).choose(x.at_most(q), min(q, 0)),
    "clamp": lambda x, p, q: (x > p).choose(x.at_most(max(p, q)), p),
}
