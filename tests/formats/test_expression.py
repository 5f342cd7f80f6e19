import math
import re
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tilewright.formats.expression import evaluate
from tilewright.problem.errors import InputError

SCOPE = {"args": {"M": 6, "dtype": "bf16"}, "shapes": {"a": (2, 3, 5), "k": ()}}
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("7 / 2", 3.5),
        (" 2 + 3\n* -args.M", -16),
        ("2 ** 10 % 1000", 24),
        ("numel(shapes.a) + numel(shapes.k)", 31),
        ("rank(shapes.a) * dim(shapes.a, -1) + shapes.a[0]", 17),
        ("ceilDiv(7, 2) + ceilDiv(8, 2)", 8),
        ("pow2ceil(0) + pow2ceil(1) + pow2ceil(64) + pow2ceil(65)", 194),
        ("min(3, args.M, 1e3) * max(0.5, 2)", 6),
        ("dtypeBytes(args.dtype) + dtypeBytes('float64')", 10),
    ],
)
def test_values(expression, value):
    assert evaluate(expression, SCOPE) == value


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("args.m", "did you mean 'args.M'?"),
        ("M * 2", "did you mean 'args.M'?"),
        ("ceildiv(1, 2)", "did you mean 'ceilDiv'?"),
        ("numel(1, 2)", "takes 1 argument"),
        ("numel(args.M)", "expected a shape"),
        ("dim(shapes.a, 3)", "has no axis 3"),
        ("shapes.a * 2", "a shape is not a number"),
        ("args.dtype * 2", "expected a number"),
        ("1 / (args.M - 6)", "divides by zero"),
        ("9 ** 9 ** 9", "overflows"),
        ("1e308 * 10", "overflows"),
        ("(-1) ** 0.5", "not a real number"),
        ("2 *", "not an arithmetic expression"),
        ("2 # * 3", "not an arithmetic expression"),
        ("2 ^ 3", "not allowed"),
        ("open('file')", "unknown function 'open'"),
        ("args.M.real", "not allowed"),
        ("args.__class__", "not defined"),
        ("[x for x in shapes.a]", "not allowed"),
        ("-" * 1900 + "1", "limit of 100 levels"),
        ("1+" * 1000 + "1", "limit of 2000 characters"),
    ],
    ids=lambda text: text[:24],
)
def test_refusals(expression, message):
    with pytest.raises(InputError, match=re.escape(message)):
        evaluate(expression, SCOPE)


def combined(left, right, sign):
    exact = {"+": left[1] + right[1], "-": left[1] - right[1], "*": left[1] * right[1]}[sign]
    return f"({left[0]} {sign} {right[0]})", exact


# Quarters below 8 in at most 8 leaves stay exact in a float.
leaves = st.integers(0, 31).map(lambda n: (f"({n} / 4)", Fraction(n, 4)))


@seeded
@given(st.recursive(leaves, lambda sub: st.builds(combined, sub, sub, st.sampled_from("+-*")), max_leaves=8))
def test_arithmetic_agrees_with_exact_fractions(tree):
    text, exact = tree
    assert evaluate(text, SCOPE) == exact


TOKENS = "args.M args.dtype shapes.a numel( dim( pow2ceil( ceilDiv( max( ) ( [ ] , * ** / % - 0 2 1e308 'x' ."


@seeded
@given(st.lists(st.sampled_from(TOKENS.split()), max_size=7).map(" ".join))
def test_any_text_gives_a_finite_number_or_an_input_error(text):
    try:
        value = evaluate(text, SCOPE)
    except InputError:
        return
    assert math.isfinite(value)
