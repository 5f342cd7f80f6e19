"""Operands that carry their own scales, against weights that are expanded here, one by one."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from conformance.target import data, near_product

import tilewright as tw
from tilewright.dispatch.arrays import as_numpy
from tilewright.dispatch.dispatcher import Dispatcher
from tilewright.formats.shorthand import quantised
from tilewright.problem.dtypes import dtype_named
from tilewright.problem.signature import Layout, Signature

BF16 = ml_dtypes.bfloat16


def packed_fields(levels, bits):
    """Along the last axis, the first in the low bits, padded to whole bytes."""
    each = np.unpackbits(levels[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(each.reshape(*levels.shape[:-1], levels.shape[-1] * bits), axis=-1, bitorder="little")


def weights(target, k, n, bits=4, size=32, zero="packed", dtype="float32"):
    """An NBits, and the K×N float64 that it stands for. Its padding is as random as the rest."""
    count = -(-k // size)
    levels, scales = (
        data("uint8", n, count, size) >> 8 - bits,
        (data("float32", n, count) / 2**bits).astype(dtype),
    )
    zeros = {
        "absent": np.full((n, count), 2 ** (bits - 1), "uint8"),
        "packed": data("uint8", n, count, seed=1) >> 8 - bits,
        "float": (data("float32", n, count, seed=1) * 2**bits).astype(dtype),
    }[zero]
    exact = (levels - zeros.astype("float64")[..., None]) * scales.astype("float64")[..., None]
    given = {"absent": None, "packed": zero == "packed" and packed_fields(zeros, bits), "float": zeros}[zero]
    parts = map(target.native, (packed_fields(levels, bits), scales, given))
    return tw.NBits(*parts, k=k, bits=bits, block_size=size), exact.reshape(n, count * size)[:, :k].T


def dense(dtype, *shape):
    return Layout.dense(dtype_named(dtype), shape)


FORMS = [
    (4, 32, "packed", "float32"),
    (4, 128, "absent", "float16"),
    (2, 16, "packed", BF16),
    (8, 64, "float", "float16"),
    *(
        pytest.param(bits, size, zero, dtype, marks=pytest.mark.thorough)
        for bits, size, zero, dtype in [
            (4, 16, "float", BF16),
            (4, 512, "packed", BF16),
            (2, 256, "float", "float32"),
            (2, 32, "absent", "float32"),
            (8, 16, "packed", BF16),
            (8, 256, "absent", "float32"),
        ]
    ),
]


@pytest.mark.parametrize("m", [1, 37])
@pytest.mark.parametrize(("bits", "size", "zero", "dtype"), FORMS, ids=str)
@pytest.mark.in_process
def test_every_family_multiplies_by_the_exact_weights(target, m, bits, size, zero, dtype):
    k, n = 601, 21
    (b, exact), a, c = weights(target, k, n, bits, size, zero, dtype), data(dtype, m, k), data(dtype, n)
    judge = near_product(a, exact, c, alpha=-0.5, beta=2)
    case = quantised(np.dtype(dtype).name, m, n, k, bits, size, zero, bias=True)
    for candidate in (None, *target.candidates(case.problem)):
        gemm = Dispatcher(candidate, target.device).gemm if candidate else tw.gemm
        judge(as_numpy(gemm(target.native(a), b, target.native(c), alpha=-0.5, beta=2, backend=target.name)))


@pytest.mark.parametrize("sizes", [(3, 1, 33), (2, 19, 16), (1, 5, 1), (4, 3, 0)], ids=str)
def test_nothing_beyond_the_blocks_is_read(target, sizes):
    target.check(quantised("bf16", *sizes, 4, 16, "packed", bias=True).signature)


@pytest.mark.large
@pytest.mark.parametrize(
    ("dtype", "m", "n", "k", "size", "zero"),
    [
        ("bf16", 1, 75, 1152, 128, "packed"),
        ("bf16", 19, 40, 9088, 128, "absent"),
        ("f16", 5, 200, 736, 32, "packed"),
        ("f16", 300, 328, 1000, 64, "absent"),
        ("bf16", 130, 2203, 776, 256, "packed"),
        ("bf16", 2100, 1160, 384, 128, "packed"),
    ],
)
def test_activations_whose_rows_are_aligned(target, dtype, m, n, k, size, zero):
    target.check(quantised(dtype, m, n, k, 4, size, zero, bias=True).signature)


@pytest.mark.parametrize("m", [1, 3, 37])
@pytest.mark.parametrize(("bits", "size", "zero", "dtype"), FORMS, ids=str)
def test_int8_precision_stays_within_the_rounding_of_a(target, m, bits, size, zero, dtype):
    if target.name != "cpu" and (m, bits, size) != (3, 4, 32):
        pytest.skip("it runs the exact kernels")
    signature = quantised(np.dtype(dtype).name, m, 70, 601, bits, size, zero).signature
    target.check(replace(signature, precision="int8"))


@pytest.mark.in_process
def test_an_activation_and_a_residual_follow(target):
    signature = quantised("f32", 5, 24, 96, 4, 32, "absent", bias=True).signature
    target.check(replace(signature, extended=True, activation="silu", residual=dense("f32", 5, 24)))


@pytest.mark.in_process
def test_a_may_be_a_vector_a_batch_or_transposed(target):
    (b, exact), a = weights(target, 40, 9), data("float32", 3, 4, 40)
    for rows in (a[0, 0], a, a[:, :2], a[:0]):
        near_product(rows, exact)(target.call("matmul", rows, b))
    near_product(a[0], exact)(target.call("gemm", a[0].T.copy(), b, trans_a=True))


@pytest.mark.parametrize("dtype", ["float32", BF16], ids=str)
@pytest.mark.parametrize("m", [3, 40])
@pytest.mark.in_process
def test_inf_and_nan_stay_in_their_rows(target, dtype, m):
    if not target.keeps_subnormals:
        pytest.skip("WGSL leaves Inf and NaN open")
    (b, exact), a = weights(target, 70, 18, dtype=dtype), data(dtype, m, 70)
    a[0, 69], a[2, 3] = np.inf, np.nan
    near_product(a, exact)(target.call("matmul", a, b))


@pytest.mark.parametrize("dtype", ["float32", BF16], ids=str)
@pytest.mark.parametrize("m", [1, 20])
@pytest.mark.in_process
def test_no_sum_overflows_before_its_scale_is_applied(target, dtype, m):
    (b, exact), a = weights(target, 70, 18, 8, dtype=dtype), (data("float32", m, 70) * 2e37).astype(dtype)
    b.scales[...] *= 2.0**-30
    near_product(a, exact * 2.0**-30)(target.call("matmul", a, b))


@pytest.mark.in_process
def test_a_packed_copy_is_its_own(target):
    (b, exact), a = weights(target, 48, 10), data("float32", 2, 48)
    packed = target.pack(b)
    b.scales[...] *= 2
    for rows in (a, target.native(a)):
        near_product(a, exact)(as_numpy(tw.matmul(rows, packed)))
    near_product(a, 2 * exact)(target.call("matmul", a, b))


@pytest.mark.parametrize("m", [2, 33])
@pytest.mark.parametrize(("values", "trans_b"), [("int8", True), ("uint8", False)])
def test_floats_multiply_scaled_bytes(target, m, values, trans_b):
    b = dense(values, 19, 70) if trans_b else dense(values, 70, 19)
    parts = {"b_scale": dense("f32", 1, 19), "b_zero": dense(values, 1, 19) if m == 2 else None}
    target.check(Signature("Gemm", dense("f16", m, 70), b, trans_b=trans_b, **parts))


@pytest.mark.parametrize("packs", [False, True])
@pytest.mark.in_process
def test_a_scaled_b_follows_its_transpose(target, packs):
    a, values, scale = data("float32", 3, 44), data("int8", 7, 44), data("float32", 7, 1)
    b = tw.Scaled(target.native(values), target.native(scale), -3)
    result = target.call("gemm", a, target.pack(b, trans_b=True) if packs else b, trans_b=True)
    near_product(a, ((values + 3.0) * scale.astype("float64")).T)(result)


@pytest.mark.in_process
def test_batches_that_share_values_keep_their_own_scales(target):
    a, scale = data("float32", 3, 30, 20), data("float32", 3, 1, 17)
    values = np.broadcast_to(data("int8", 20, 17), (3, 20, 17))
    result = target.call("matmul", a, tw.Scaled(target.native(values), target.native(scale)))
    near_product(a, values * scale.astype("float64"))(result)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.in_process
def test_a_dynamically_quantised_layer_is_one_call(target, dtype):
    a, a_zero, b, b_zero = data("uint8", 6, 50), data("uint8", 6, 1), data("int8", 50, 11), data("int8", 11)
    a_scale, b_scale = ((data("float32", *shape) / 64).astype(dtype) for shape in ((6, 1), (11,)))
    left, right = (tw.Scaled(*map(target.native, x)) for x in ((a, a_scale, a_zero), (b, b_scale, b_zero)))
    c = data(dtype, 11, seed=1)
    result = target.call("gemm", left, right, c)
    sums = (a - a_zero.astype("float64")) @ (b - b_zero.astype("float64")) * a_scale * b_scale
    assert result.dtype == dtype
    assert (abs(result - (sums + c)) <= 2 * np.finfo(dtype).eps * (abs(sums) + abs(c))).all()


def test_every_family_applies_zero_points_before_scales(target):
    parts = {
        "a_zero": dense("u8"),
        "b_zero": dense("s8", 40),
        "scale_a": dense("f32"),
        "scale_b": dense("f32", 40),
    }
    a, b = dense("u8", 9, 300), dense("s8", 300, 40)
    target.check(
        Signature("Gemm", a, b, dense("f32", 40), **parts, extended=True, out_dtype=dtype_named("f32"))
    )
