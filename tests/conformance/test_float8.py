"""8-bit floats, which are widened exactly and summed in float32."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from conformance.target import FLOAT8, data, near_product

import tilewright as tw
from tilewright.dispatch.arrays import as_numpy
from tilewright.dispatch.dispatcher import Dispatcher
from tilewright.dispatch.launcher import Options
from tilewright.formats.shorthand import scaled_float8
from tilewright.problem.dtypes import dtype_named
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Layout, Signature


def dense(dtype, *shape):
    return Layout.dense(dtype_named(dtype), shape)


@pytest.mark.parametrize("dtype", FLOAT8)
@pytest.mark.in_process
def test_every_byte_has_its_value_in_every_family(target, dtype):
    b = np.arange(256, dtype=np.uint8).view(dtype)[:, None]
    b = np.hstack([b, np.zeros((256, 1), dtype)])
    a, expected = np.array([[1, 1]], dtype), b[:, :1].T.astype(np.float32)
    layouts = dense(dtype, 1, 2), dense(dtype, 256, 2)
    problem = lower(Signature("Gemm", *layouts, trans_b=True, extended=True)).problem
    for candidate in target.candidates(problem):
        gemm = Dispatcher(candidate, target.device).gemm
        result = gemm(target.native(a), target.native(b), trans_b=True, out_dtype="float32")
        np.testing.assert_array_equal(as_numpy(result), expected, str(candidate), strict=True)


@pytest.mark.parametrize(
    ("a", "b", "out", "m", "trans_b"),
    [
        ("e4m3", "e4m3", "bf16", 37, True),
        ("e5m2", "e4m3", "f32", 3, False),
        ("e4m3fnuz", "e5m2fnuz", "f16", 20, False),
        ("bf16", "e4m3", "bf16", 2, True),
        ("f32", "e5m2", "f32", 19, True),
        ("e4m3", "f16", "f32", 40, False),
        pytest.param("e4m3", "e5m2", "e4m3", 5, True, marks=pytest.mark.in_process),
    ],
)
def test_every_family_scales_its_sums(target, a, b, out, m, trans_b):
    k, n = 300, 21
    factors = dense(a, m, k), dense(b, n, k) if trans_b else dense(b, k, n)
    scales = {"scale_a": dense("f32", m, 1), "scale_b": dense("f32", 1, n)}
    options = {"trans_b": trans_b, "extended": True, "out_dtype": dtype_named(out)}
    target.check(Signature("Gemm", *factors, dense(out, n), **scales, **options))


@pytest.mark.parametrize("packs", [False, True])
@pytest.mark.in_process
def test_a_served_layer_is_one_call(target, packs):
    a, b = data("float8_e4m3fn", 2, 3, 50), data("float8_e5m2", 11, 50)
    a_scale, b_scale, c = data("float32", 2, 3, 1), data("float32", 11, 1), data("float32", 11)
    left, right = (tw.Scaled(*map(target.native, x)) for x in ((a, a_scale), (b, b_scale)))
    result = target.call("gemm", left, target.pack(right, trans_b=True) if packs else right, c, trans_b=True)
    near_product(a.astype("float32") * a_scale, (b.astype("float64") * b_scale).T, c)(result)


@pytest.mark.in_process
def test_wider_activations_keep_their_type(target):
    a, b = data(ml_dtypes.bfloat16, 5, 40), data("float8_e4m3fn", 40, 9)
    near_product(a, b.astype("float64") * 0.25)(target.call("matmul", a, tw.Scaled(target.native(b), 0.25)))


@pytest.mark.parametrize(
    ("a", "m", "a_scale", "b_scale", "trans_b"),
    [
        ("e4m3", 37, ("f32", 37, 3), ("f32", 3, 2), True),
        ("e4m3", 2, ("bf16", 2, 10), ("f16", 10, 150), False),
        ("bf16", 3, None, ("f32", 19, 10), True),
        ("f32", 20, None, ("f32", 1, 3), False),
        ("e5m2", 9, ("f32", 1, 5), None, True),
    ],
)
def test_every_family_scales_blocks(target, a, m, a_scale, b_scale, trans_b):
    k, n = 300, 150
    factors = dense(a, m, k), dense("e4m3", n, k) if trans_b else dense("e4m3", k, n)
    scales = {"a_block_scale": a_scale and dense(*a_scale), "b_block_scale": b_scale and dense(*b_scale)}
    options = {"trans_b": trans_b, "extended": True, "out_dtype": dtype_named("f32")}
    target.check(Signature("Gemm", *factors, **scales, **options))


@pytest.mark.parametrize("packs", [False, True])
@pytest.mark.in_process
def test_blocks_of_128_with_changing_rows(target, packs):
    b, b_scale = data("float8_e4m3fn", 140, 260), data("float32", 2, 3)
    weights = b.astype("float64") * b_scale.repeat(128, 0).repeat(128, 1)[:140, :260]
    right = tw.Scaled(target.native(b), target.native(b_scale))
    right = target.pack(right, trans_b=True) if packs else right
    for rows in ((1,), (2,), (3,), (4,), (5,), (6,), (7,), (2, 3)):
        a, a_scale = data("float8_e4m3fn", *rows, 260), data("float32", *rows, 3)
        result = target.call("gemm", tw.Scaled(*map(target.native, (a, a_scale))), right, trans_b=True)
        near_product(a.astype("float32") * a_scale.repeat(128, -1)[..., :260], weights.T)(result)


@pytest.mark.parametrize(
    ("a_scale", "b_scale", "message"),
    [
        ((6, 4), (), r"a's scale is a matrix of \[6, 4\], for values of \[6, 384\].*1×128 needs \[6, 3\]"),
        ((3, 3), (), "one row"),
        ((), (3, 3), r"128×128 needs \[3, 2\]"),
        ((6, 6), (3, 2), "a has 6 scales along K, and b has 3"),
    ],
)
@pytest.mark.in_process
def test_a_wrong_shape_of_scales_is_told_the_right_one(target, a_scale, b_scale, message):
    a, b = data("float8_e4m3fn", 6, 384), data("float8_e4m3fn", 384, 256)
    pairs = ((a, data("float32", *a_scale)), (b, data("float32", *b_scale)))
    with pytest.raises(tw.InputError, match=message):
        target.call("matmul", *(tw.Scaled(*map(target.native, pair)) for pair in pairs))


@pytest.mark.parametrize("dtype", FLOAT8)
@pytest.mark.in_process
def test_a_result_of_8_bits_is_rounded_to_even_and_saturates(target, dtype):
    """The scales are the values to round: each number of the type, each tie, and their neighbours."""
    numbers = np.unique(np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32))
    numbers, largest = numbers[np.isfinite(numbers)], float(ml_dtypes.finfo(dtype).max)
    ties = (numbers[1:] + numbers[:-1]) / 2
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    values = np.hstack([numbers, ties, *near, [1e-30, -1e-30, 1e30, -np.inf, np.nan]]).astype(np.float32)
    arrays = {"a": np.ones((1, 1), dtype), "b": np.ones((1, len(values)), dtype), "scale_b": values}
    options = Options("Gemm", target.name, extended=True, out_dtype=dtype_named(dtype))
    result = target.extended_gemm(
        options, {role: target.native(x) for role, x in arrays.items()} | {"out": None}
    )
    expected = values.clip(-largest, largest).astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(as_numpy(result)[0].astype(np.float32), expected)


@pytest.mark.parametrize("block", [None, 128])
def test_the_8_bit_tensor_cores_are_within_their_own_bound(target, block):
    target.check(replace(scaled_float8("e4m3", 70, 144, 400, block).signature, precision="fp8"))


@pytest.mark.in_process
def test_unless_they_are_asked_for_a_sum_keeps_every_bit(target):
    """Beside 448², those tensor cores would drop each 1."""
    a = np.ones((300, 256), ml_dtypes.float8_e4m3fn)
    a[:, 0] = 448
    factor = tw.Scaled(target.native(a), 1.0)
    np.testing.assert_array_equal(target.call("gemm", factor, factor, trans_b=True), 448**2 + 255)
    coarse = target.call("gemm", factor, factor, trans_b=True, precision="fp8")
    np.testing.assert_allclose(coarse, 448**2 + 255, atol=127)
