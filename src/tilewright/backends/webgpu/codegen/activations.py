"""Activations, each as a function `activated` of one number. $T is its type; $p and $q are the arguments."""

from tilewright.kernel.erfc_fit import ERFC_SLOPE, ERFC_TERMS

_SIGMOID = """
        fn sigmoid(x: f32) -> f32 {
            // By its bits, since clamp may lose NaN.
            let is_nan = (bitcast<u32>(x) & 0x7FFFFFFFu) > 0x7F800000u;
            return select(select(1.0 / (1.0 + exp(-clamp(x, -87.0, 87.0))), 0.0, x < -87.0), x, is_nan);
        }"""


def _formula(expression: str) -> str:
    function = f"""
        fn activated(x: $T) -> $T {{
            return {expression};
        }}"""
    return _SIGMOID * ("sigmoid" in expression) + function


def _in_powers_of_t(first: float, *rest: float) -> str:
    return f"t * ({first} + {_in_powers_of_t(*rest)})" if rest else f"t * {first}"


ACTIVATIONS = {
    "relu": """
        fn activated(x: f32) -> f32 {
            // By its bits, since a compiler may turn a comparison into a max that loses NaN.
            let bits = bitcast<u32>(x);
            return select(x, 0.0, bits >= 0x80000000u && bits <= 0xFF800000u);
        }""",
    "gelu": f"""
        // The normal tail is a polynomial in t, times exp(-z * z).
        fn activated(x: f32) -> f32 {{
            let z = min(abs(x), 10.0) * 0.70710678;
            let t = 1.0 / (1.0 + {ERFC_SLOPE} * z);
            let series = {_in_powers_of_t(*ERFC_TERMS)};
            let tail = select(0.5 * series * exp(-z * z), 0.0, abs(x) >= 10.0);
            return x * select(1.0 - tail, tail, x < 0.0);
        }}""",
    "gelu_tanh": """
        // (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)), which needs no difference of close numbers.
        fn activated(x: f32) -> f32 {
            let z = clamp(x, -9.0, 9.0);
            let share = 1.0 / (1.0 + exp(-1.5957691216 * (z + 0.044715 * z * z * z)));
            return x * select(share, 0.0, x < -9.0);
        }""",
    "silu": """
        fn activated(x: f32) -> f32 {
            return x * select(1.0 / (1.0 + exp(-clamp(x, -87.0, 87.0))), 0.0, x < -87.0);
        }""",
    "abs": _formula("abs(x)"),
    "sigmoid": _formula("sigmoid(x)"),
    "leaky_relu": _formula("select($p * x, x, x > 0)"),
    "swish": _formula("x * sigmoid($p * x)"),
    "scaled_gelu": _formula("$p * x * sigmoid(1.5957691216 * x * (1.0 + 0.044715 * x * x))"),
    "scaled_tanh": _formula("$q * (2.0 * sigmoid(2.0 * $p * x) - 1.0)"),
    "clipped_relu": _formula("select(min($q, 0), min(x, $q), x > $p)"),
    "clamp": _formula("select($p, min(x, max($p, $q)), x > $p)"),
}
