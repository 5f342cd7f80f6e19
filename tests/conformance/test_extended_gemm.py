"""The Gemm of models and Tensile configs: batches with a bias, wider results, and activations."""

import math

import numpy as np
import pytest
from conformance.target import data

from tilewright import InputError
from tilewright.problem.dtypes import dtype_named
from tilewright.problem.signature import Layout, Signature

BY_DEFINITION = {
    "relu": lambda x: max(x, 0.0) if x == x else x,
    "gelu": lambda x: x * math.erfc(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "silu": lambda x: x / (1 + math.exp(-x)) if x > -700 else x * 0.0,
}


def dense(dtype, *shape):
    return Layout.dense(dtype_named(dtype), shape)


@pytest.mark.parametrize(
    ("given", "result", "m"),
    [
        ("f32", "f32", 20),
        ("f16", "f32", 20),
        ("bf16", "f32", 1),
        ("s8", "s32", 20),
        ("s8", "s32", 1),
    ],
)
def test_batches_with_a_bias_of_the_result_type(target, given, result, m):
    a, b, bias, out = dense(given, 2, m, 48), dense(given, 2, 48, 32), *[dense(result, 2, m, 32)] * 2
    target.check(Signature("Gemm", a, b, bias, out=out, extended=True), alpha=2, beta=-3)


@pytest.mark.parametrize(
    ("dtype", "activation"), [("f32", "gelu"), ("f16", "gelu_tanh"), ("f32", "relu"), ("bf16", "silu")]
)
def test_every_family_applies_the_activation_after_the_bias(target, dtype, activation):
    a, b, bias = dense(dtype, 20, 48), dense(dtype, 32, 48), dense(dtype, 32)
    target.check(Signature("Gemm", a, b, bias, trans_b=True, extended=True, activation=activation))


@pytest.mark.parametrize("activation", BY_DEFINITION)
def test_activations_match_their_definitions(target, activation):
    extremes = [
        1e-30,
        -1e-30,
        17,
        -17,
        40,
        -40,
        88,
        -88,
        100,
        -100,
        3e30,
        -3e30,
        math.inf,
        -math.inf,
        math.nan,
    ]
    x = np.array([*np.linspace(-9, 9, 1001), *extremes], "float32")
    result = target.extended(np.ones((1, 1), "float32"), x[None], activation=activation)[0]
    expected, finite = np.array([BY_DEFINITION[activation](value) for value in x.tolist()]), np.isfinite(x)
    np.testing.assert_array_equal(result[~finite], expected[~finite])
    assert (abs(result[finite] - expected[finite]) <= 8 * 2.0**-24 * abs(x[finite])).all()


def test_gelu_has_no_bias_where_most_of_a_layers_values_lie(target):
    x = np.linspace(-4, -3, 1000, dtype="float32")
    result = target.extended(np.ones((1, 1), "float32"), x[None], activation="gelu")[0]
    assert abs(np.mean(result - list(map(BY_DEFINITION["gelu"], x.tolist())))) < 4e-8


@pytest.mark.parametrize(
    ("given", "result", "m", "activation", "strides"),
    [
        ("f32", "f32", 20, "silu", (1000, 40, 1)),
        ("f16", "f16", 20, None, (0, 1, 24)),
        ("bf16", "f32", 1, "silu", (32, 0, 1)),
        ("f32", "f32", 20, "relu", (0, 1, 0)),
        ("s8", "s32", 20, None, (0, 0, 1)),
    ],
)
@pytest.mark.parametrize("packed", [False, True])
def test_every_family_adds_a_residual(target, given, result, m, activation, strides, packed):
    a, b, bias, out = dense(given, 2, m, 48), dense(given, 48, 32), dense(result, 32), dense(result, 2, m, 32)
    options = {"activation": activation, "residual": Layout(out.dtype, out.shape, strides), "packed": packed}
    target.check(Signature("Gemm", a, b, bias, out=out, extended=True, **options), alpha=2, beta=-3)


def test_a_residual_is_neither_scaled_nor_activated(target):
    a, b, c, residual = (data("float32", *shape).round() for shape in ((5, 40), (40, 7), (7,), (5, 7)))
    result = target.extended(a, b, c, activation="relu", alpha=2, beta=3, residual=residual)
    np.testing.assert_array_equal(result, np.maximum(2 * a @ b + 3 * c, 0) + residual, strict=True)


def test_integers_scale_by_whole_numbers_and_wrap_round(target):
    a, b, c = data("int8", 5, 40), data("int8", 40, 7), data("int32", 7)
    expected = (2**20 * (a.astype("int64") @ b) - 3 * c.astype("int64")).astype("int32")
    np.testing.assert_array_equal(target.extended(a, b, c, alpha=2**20, beta=-3), expected, strict=True)


@pytest.mark.in_process
def test_integers_are_not_scaled_by_a_fraction(target):
    with pytest.raises(InputError, match=r"alpha is 0\.5; for integers it must be a whole number"):
        target.extended(data("int8", 5, 40), data("int8", 40, 7), alpha=0.5)
