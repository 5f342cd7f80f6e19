"""What `NBits`, `Scaled` and `quantize` take and refuse."""

import re

import ml_dtypes
import numpy as np
import pytest
from conformance.target import data, near_product

import tilewright as tw

BLOCKS, SCALES, BYTES = data("uint8", 6, 3, 16), data("float32", 6, 3), data("int8", 70, 6)
A = data("float32", 4, 70)


def floats_of(b):
    def fields(x):
        return (x[..., None] >> np.arange(0, 8, b.bits) & 2**b.bits - 1).reshape(*x.shape[:-1], -1)

    zeros, scales = fields(b.zero_points)[:, : b.scales.shape[1], None], b.scales.astype("float64")
    return ((fields(b.blocks) - zeros) * scales[..., None]).reshape(len(scales), -1)[:, : b.k].T


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("dtype", ["float32", "float16", ml_dtypes.bfloat16, "float64"], ids=str)
def test_no_weight_moves_by_more_than_half_a_step(bits, dtype):
    w = data("float32", 75, 9)
    w[:, 0], w[:, 1], w[:, 2], w[:, 3], w[5, 4] = 0, abs(w[:, 1]), 3, w[:, 3] * 1e-7, 0
    w = w.astype(dtype)
    b = tw.quantize(w, bits=bits, block_size=16)
    steps = np.repeat(b.scales.astype("float64"), 16, 1)[:, :75].T
    assert (abs(floats_of(b) - w.astype("float64")) <= steps * 0.500001).all()
    assert (steps[:, 5:] <= 2.02 * abs(w.astype("float64")).max() / (2**bits - 1)).all()
    assert (b.shape, floats_of(b)[5, 4]) == ((75, 9), 0)


def test_weights_made_from_the_transpose_are_taken_with_or_without_trans_b():
    b = tw.quantize(data("float32", 6, 70), trans_b=True)
    for result in (tw.matmul(A, b), tw.gemm(A, b, trans_b=True), tw.gemm(A, tw.pack(b), trans_b=True)):
        near_product(A, floats_of(b))(result)


def test_flat_and_strided_parts_are_read_live():
    b = tw.quantize(data("float32", 70, 6))
    scales = np.repeat(b.scales.ravel(), 2)
    viewed = tw.NBits(np.asfortranarray(b.blocks), scales[::2], b.zero_points.ravel(), k=70)
    for factor in (1, 3):
        scales *= factor
        near_product(A, factor * floats_of(b))(tw.matmul(A, viewed))


@pytest.mark.parametrize("precision", ["full", "int8"])
def test_row_counts_may_keep_changing(precision):
    b = tw.quantize(data("float32", 70, 40))
    for rows in (*range(2, 12), 31, 50, 64):
        a = data("float32", 1, rows, 70)
        error = tw.matmul(a, b, precision=precision) - a @ floats_of(b)
        assert np.linalg.norm(error) < {"full": 1e-6, "int8": 1e-2}[precision] * np.linalg.norm(
            a @ floats_of(b)
        )


@pytest.mark.parametrize("rows", [2, 40])
def test_rounding_a_hides_no_inf_and_no_nan(rows):
    a, b = data("float32", rows + 2, 70), tw.quantize(data("float32", 70, 40))
    a[0, 69], a[1, 0], a[2] = np.inf, np.nan, 0
    result = tw.matmul(a, b, precision="int8")
    assert not np.isfinite(result[:2]).any()
    assert np.isfinite(result[2:]).all()
    assert not result[2].any()


def test_empty_sizes():
    assert tw.matmul(A, tw.quantize(np.zeros((70, 0), "float32"))).shape == (4, 0)
    assert (tw.gemm(A[:, :0], tw.quantize(np.zeros((0, 5), "float32")), 2.5) == np.full((4, 5), 2.5)).all()


def test_numbers_serve_as_scales_and_vectors_as_factors():
    a, scale = data("uint8", 4, 70), data("float32", 6)
    expected = (a - 100.0) * 0.5 @ BYTES * scale
    for rows, wanted in ((a, expected), (a[0], expected[0])):
        np.testing.assert_allclose(
            tw.gemm(tw.Scaled(rows, 0.5, 100), tw.Scaled(BYTES, scale), 0.25), wanted + 0.25, 1e-6
        )
    result = tw.matmul(tw.Scaled(a, np.full((4, 1), 0.5, "float32"), 100), BYTES[:, 2])
    np.testing.assert_allclose(result, (a - 100.0) * 0.5 @ BYTES[:, 2], 1e-6)
    np.testing.assert_allclose(tw.matmul(tw.Scaled(a, 0.5, 100), tw.pack(BYTES)), expected / scale, 1e-6)


def test_transposed_factors_keep_their_own_lines():
    a, b, rows, columns = (
        data("int8", 5, 5),
        data("int8", 5, 5, seed=1),
        data("float32", 5),
        data("float32", 5, 1),
    )
    zero = data("int8", 5)
    result = tw.gemm(tw.Scaled(a, rows, zero), tw.Scaled(b, columns), trans_a=True, trans_b=True)
    np.testing.assert_allclose(
        result, ((a - zero.astype("float64")) * rows).T @ (b * columns.astype("float64")).T, 1e-6
    )


def valid():
    return tw.NBits(BLOCKS, SCALES, k=70)


REFUSED = {
    "with k=70, bits=4 and block_size=64 it must be [6, 2, 32]": lambda: tw.NBits(
        BLOCKS, SCALES, k=70, block_size=64
    ),
    "block_size is a power of two from 16 on, not 24": lambda: tw.NBits(BLOCKS, SCALES, k=70, block_size=24),
    "bits is 2, 4 or 8, not 3": lambda: tw.quantize(A, bits=3),
    "k is 70.0; it must be a whole number": lambda: tw.NBits(BLOCKS, SCALES, k=70.0),
    "it must be [6, 3] or [18]": lambda: tw.NBits(BLOCKS, SCALES.T, k=70),
    "it must be [6, 2] or [12] when packed": lambda: tw.NBits(BLOCKS, SCALES, BLOCKS[..., 0], k=70),
    "blocks is int8; it must be uint8": lambda: tw.NBits(BLOCKS.view("int8"), SCALES, k=70),
    "scales is float64": lambda: tw.NBits(BLOCKS, SCALES.astype("float64"), k=70),
    "a has K=69, and b has K=70": lambda: tw.matmul(A[:, 1:], valid()),
    "a is float64; quantised weights are": lambda: tw.matmul(A.astype("float64"), valid()),
    "NBits stand for K×N as they are": lambda: tw.gemm(A, valid(), trans_b=True),
    "a Scaled as a or b, and NBits as b": lambda: tw.matmul(valid(), A),
    "gemm and matmul take quantised": lambda: tw.matmul_integer(BYTES.T, tw.Scaled(BYTES, 2.0)),
    "precision is 'full', 'tf32' or 'fp8', not 'int8'": lambda: tw.matmul(A, A.T, precision="int8"),
    "NaN or beyond float32": lambda: tw.quantize(A / 0),
    "quantize takes a matrix of floats": lambda: tw.quantize(A[0]),
    "Scaled takes int8, uint8 or 8-bit floats": lambda: tw.Scaled(A, 1.0),
    "zero_point is uint8, but values is int8": lambda: tw.Scaled(BYTES, 1.0, data("uint8", 6)),
    "one for each column, [1, 6]": lambda: tw.matmul(A, tw.Scaled(BYTES, data("float32", 70, 1))),
    "one for each row, [6, 1]": lambda: tw.matmul(tw.Scaled(BYTES[:6], data("float32", 6)), BYTES[:6]),
    "so b must be Scaled too": lambda: tw.matmul(tw.Scaled(BYTES.T, 1.0), A.T),
    "out is int32 [6, 6], but the result is float32": lambda: tw.matmul(
        tw.Scaled(BYTES.T, 1.0), BYTES, out=np.zeros((6, 6), "int32")
    ),
    "b was packed for cpu:0": lambda: tw.matmul(A, tw.pack(valid()), backend="cuda"),
}


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("message", REFUSED)
def test_a_mistake_is_named(message):
    with pytest.raises(tw.InputError, match=re.escape(message)):
        REFUSED[message]()
