"""What TensileLite fuses: scales, a bias of its own type, activations with arguments, and other results."""

import math

import ml_dtypes
import numpy as np
import pytest
from conformance.target import data

from tilewright.dispatch.arrays import as_numpy
from tilewright.dispatch.dispatcher import DISPATCHER
from tilewright.dispatch.launcher import Options
from tilewright.problem.dtypes import dtype_named
from tilewright.problem.signature import Layout, Signature

pytestmark = pytest.mark.in_process


def sigmoid(x):
    return 1 / (1 + math.exp(-x)) if x > -700 else 0.0


BY_DEFINITION = {
    ("abs",): abs,
    ("sigmoid",): sigmoid,
    ("leaky_relu", -0.25): lambda x: x if x > 0 else -0.25 * x,
    ("swish", -1.5): lambda x: x * sigmoid(-1.5 * x),
    ("scaled_gelu", 0.5): lambda x: x / 4 * (1 + math.tanh(0.7978845608028654 * (x + 0.044715 * x**3))),
    ("scaled_tanh", 0.5, -2): lambda x: -2 * math.tanh(0.5 * x),
    ("clipped_relu", 1, 6): lambda x: min(x, 6) if x > 1 else 0,
    ("clipped_relu", -3, -1): lambda x: min(x, -1) if x > -3 else -1,
    ("clamp", -2, 3): lambda x: max(-2, min(x, 3)),
    ("clamp", 3, -2): lambda x: 3,
}


def dense(dtype, *shape):
    return Layout.dense(dtype_named(dtype), shape)


def fused(target, a, b, result, activation=(None,), alpha=1.0, beta=1.0, **tensors):
    out = np.zeros((len(a), b.shape[1]), result)
    arrays = {role: target.native(x) for role, x in {"a": a, "b": b, **tensors, "out": out}.items()}
    name, *arguments = activation
    options = Options("Gemm", target.name, extended=True, activation=name, activation_arguments=(*arguments,))
    return as_numpy(DISPATCHER.extended(options, arrays, alpha, beta))


@pytest.mark.parametrize("activation", BY_DEFINITION, ids=str)
def test_activations_match_their_definitions(target, activation):
    x = np.array([*np.arange(-9, 9, 1 / 16), 1e-30, -1e-30, 40, -40, 100, -100, 3e10, -3e10], "float32")
    result = fused(target, np.ones((1, 1), "float32"), x[None], "float32", activation)[0]
    expected = [BY_DEFINITION[activation](value) for value in x.tolist()]
    np.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-6)


def test_each_tensor_has_its_place_in_the_formula(target):
    shapes = {"a": (5, 40), "b": (40, 7), "bias": (5, 7), "scale_a": (5, 1), "scale_b": (7,), "scale_c": ()}
    shapes |= {"scale_vector": (7,), "bias_vector": (5, 1), "residual": (5, 7)}
    x = {
        role: np.asarray((2 * data("float32", *s, seed=i)).round())
        for i, (role, s) in enumerate(shapes.items())
    }
    x |= {"scale_c": np.array(5, "float32"), "scale_out": np.array(-0.5, ml_dtypes.bfloat16)}
    x["bias_vector"] = x["bias_vector"].astype("float16")
    sums = 2 * x["a"] @ x["b"] * x["scale_a"] * x["scale_b"] * x["scale_vector"]
    expected = -0.5 * np.maximum(sums + 15 * x["bias"] + x["bias_vector"], 0) + x["residual"]
    result = fused(target, result="float32", activation=("relu",), alpha=2, beta=3, **x)
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("columns", [255, 256])
def test_an_int8_result_is_rounded_to_even_and_saturates(target, columns):
    a, b = np.array([[1], [3], [-5]], "int8"), np.arange(-128, columns - 128).astype("int8")[None]
    c = data("int8", 3, columns)
    expected = np.rint(0.5 * (a.astype(int) @ b) - c).clip(-128, 127).astype("int8")
    np.testing.assert_array_equal(
        fused(target, a, b, "int8", alpha=0.5, beta=-1, bias=c), expected, strict=True
    )


def test_an_int32_result_of_floats_is_cut_and_saturates(target):
    a, b = np.array([[1], [-1]], "int8"), np.full((1, 4), 7, "int8")
    result = fused(target, a, b, "int32", scale_vector=np.array([0.25, 0.5, 2**20, 2**30], "float32"))
    assert result[:, :3].tolist() == [[1, 3, 7 * 2**20], [-1, -3, -7 * 2**20]]
    # WGSL may stop at the last float32 that fits.
    assert (result[0, 3] >= 2**31 - 128, result[1, 3]) == (True, -(2**31))


@pytest.mark.parametrize("activation", [("relu",), ("abs",), ("clamp", -2, 2**30 + 1)], ids=str)
def test_whole_epilogues_are_exact(target, activation):
    a, b, bias = data("int8", 5, 40), data("int8", 40, 7), data("int32", 7)
    x = a.astype("int32") @ b + bias
    expected = {"relu": np.maximum(x, 0), "abs": abs(x), "clamp": x.clip(-2, 2**30 + 1)}[activation[0]]
    result = fused(target, a, b, "int32", activation, bias_vector=bias)
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "result", "own", "m", "activation"),
    [
        ("f32", "f32", "f16", 20, ("scaled_tanh", 0.5, -1)),
        ("bf16", "f16", "f32", 1, ("clipped_relu", 0.5, 6)),
        ("s8", "s8", "f32", 20, ("relu",)),
        ("f16", "f16", "f32", 20, ("scaled_gelu", 2)),
        ("f64", "f64", "f32", 20, ("leaky_relu", 0.1)),
        ("s8", "s8", "s32", 1, (None,)),
        ("s8", "bf16", "bf16", 20, ("swish", 2)),
        ("s8", "f16", "f32", 1, ("sigmoid",)),
        ("s8", "s32", "f32", 20, ("abs",)),
        ("s8", "s32", "s32", 20, ("clipped_relu", 5, 2**30)),
    ],
    ids=str,
)
def test_every_family_fuses_them(target, given, result, own, m, activation):
    a, b, out = dense(given, 2, m, 48), dense(given, 2, 48, 32), dense(result, 2, m, 32)
    tensors = {"scale_a": dense(own, m, 1), "scale_b": dense(own, 32), "scale_c": dense(own)}
    tensors |= {"bias_vector": dense(own, 2, 1, 32), "scale_out": dense(own)}
    options = {"activation": activation[0], "activation_arguments": activation[1:]}
    # Small enough that few results saturate.
    alpha = 2**-10 if given == "s8" and result != "s32" else 2
    target.check(
        Signature("Gemm", a, b, out, out=out, extended=True, **tensors, **options), alpha=alpha, beta=-1
    )
