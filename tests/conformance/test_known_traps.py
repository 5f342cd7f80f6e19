"""Faults that other libraries have had."""

import numpy as np
import pytest
from conformance.target import FLOATS, data, equal_to, near_product, same_bits_as

large = pytest.mark.large


def test_f16_accumulates_in_f32(target):
    a = np.full((2, 8192), 8, np.float16)
    b = np.repeat(np.float16([[112] * 8, [-112] * 8]), 4096, axis=0)
    target.expect(equal_to(np.zeros((2, 8), np.float16)), "matmul", a, b)


def test_f16_applies_beta(target):
    a, b, c = np.ones((3, 4), np.float16), np.ones((4, 5), np.float16), np.full((3, 5), 8, np.float16)
    target.expect(equal_to(np.full((3, 5), 6, np.float16)), "gemm", a, b, c, beta=0.25)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_c_is_ignored_when_beta_is_zero(target, dtype):
    a, b = data(dtype, 3, 4), data(dtype, 4, 5)
    target.expect(near_product(a, b), "gemm", a, b, np.full((3, 5), np.nan, dtype), beta=0.0)


@pytest.mark.parametrize(
    ("dtype", "m", "n", "k"),
    [
        *((dtype, 3, 5, 12) for dtype in FLOATS),
        pytest.param("float32", 200, 264, 1032, marks=large),
        pytest.param("float16", 200, 264, 1032, marks=large),
    ],
)
def test_a_and_b_are_ignored_when_alpha_is_zero(target, dtype, m, n, k):
    a, b, c = data(dtype, m, k), data(dtype, k, n), data(dtype, n)
    a[0, 1], a[1, 2], b[3, 4] = np.inf, np.nan, -np.inf
    target.expect(equal_to(np.tile(c + c, (m, 1))), "gemm", a, b, c, alpha=0.0, beta=2.0)
    equal_to(np.zeros((m, n), dtype))(target.call("gemm", a, b, alpha=target.native(np.zeros((), dtype))))


@pytest.mark.parametrize("dtype", FLOATS)
def test_no_k_gives_beta_c_and_no_m_gives_nothing(target, dtype):
    c = data(dtype, 3, 5)
    equal_to(c + c)(target.call("gemm", data(dtype, 3, 0), data(dtype, 0, 5), c, beta=2))
    assert target.call("gemm", data(dtype, 0, 4), data(dtype, 4, 5), c[0]).shape == (0, 5)


def test_each_shape_of_c_in_turn(target):
    a, b = data("float32", 6, 9), data("float32", 9, 6)
    for shape in [(), (6,), (1, 6), (6, 1), (6, 6), (1,), (1, 1)] * 2:
        c = data("float32", *shape)
        near_product(a, b, c)(target.call("gemm", a, b, c))


def test_a_narrow_product(target):
    a, b = np.arange(16, dtype=np.float32).reshape(4, 4), np.ones((4, 2), np.float32)
    target.expect(equal_to(np.float32([[6, 6], [22, 22], [38, 38], [54, 54]])), "matmul", a, b)


@large
def test_partial_tiles(target):
    a, b = data("float32", 535, 1024), data("float32", 1024, 1024)
    target.expect(near_product(a, b), "matmul", a, b)


@large
@pytest.mark.parametrize(
    "shapes",
    [((70000, 2, 3), (70000, 3, 2)), ((65536 * 65, 2), (2, 2)), ((2, 2), (2, 65536 * 65))],
    ids=["batches", "rows", "columns"],
)
def test_more_than_65535_tiles_along_one_axis(target, shapes):
    a, b = (data("int8", *shape).astype(np.float32) for shape in shapes)
    target.expect(equal_to(a @ b), "matmul", a, b)


@large
@pytest.mark.parametrize("shape", [(70000, 8, 8), (65536 * 17, 3)], ids=["batches", "rows"])
def test_trilu_of_more_than_65535_tiles(target, shape):
    x = data("int16", *shape)
    target.expect(equal_to(np.tril(x, -1)), "trilu", x, -1, upper=False)


@pytest.mark.parametrize("copies", [1, 20])
def test_integer_pairs_do_not_saturate(target, copies):
    a, b = np.full((copies, 2), 255, np.uint8), np.full((2, copies), 127, np.int8)
    target.expect(equal_to(np.full((copies, copies), 64770, np.int32)), "matmul_integer", a, b)


@large
def test_integer_sums_wrap_round(target):
    a, b = np.full((2, 40000), 255, np.uint8), np.full((40000, 3), -128, np.int8)
    wrapped = np.full((2, 3), 40000 * 255 * -255 + 2**32, np.int32)
    target.expect(equal_to(wrapped), "matmul_integer", a, b, None, np.array(127, np.int8))


def test_zero_points_of_mixed_signs(target):
    a = np.uint8([[238, 115, 94], [245, 111, 102], [158, 225, 48]])
    b = np.int8([[25, 36, 125], [42, -123, 76], [-81, -86, 35]])
    expected = np.int32([[12100, 1951, 40214], [11745, 2293, 41351], [18030, -10919, 36548]])
    target.expect(equal_to(expected), "matmul_integer", a, b, np.array(42, np.uint8), np.array(-26, np.int8))


def test_per_row_zero_points_are_not_per_column(target):
    a, b = np.uint8([[10, 10], [20, 20]]), np.uint8([[1, 2], [3, 4]])
    target.expect(equal_to(np.zeros((2, 2), np.int32)), "matmul_integer", a, b, np.uint8([10, 20]))


@pytest.mark.parametrize(("m", "n", "k"), [(7, 8, 9), (7, 9, 8)])
def test_padding_adds_nothing_with_zero_points(target, m, n, k):
    a, b = data("int8", m, k), data("uint8", k, n)
    expected = (a.astype(np.int32) + 77) @ (b.astype(np.int32) - 201)
    target.expect(equal_to(expected), "matmul_integer", a, b, np.int8([-77]), np.uint8([201]))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_trilu_neither_computes_nor_changes_bits(target, dtype):
    x = np.resize(np.array([np.nan, np.inf, -0.0, -np.inf, 1e-7], dtype), (9, 11))
    x.view(f"u{x.itemsize}")[:, 4] = np.array(np.inf, dtype).view(f"u{x.itemsize}") + 1  # A signalling NaN.
    target.expect(same_bits_as(np.triu(x)), "trilu", x)


@pytest.mark.parametrize("upper", [True, False])
def test_trilu_diagonals_far_away(target, upper):
    x = np.ones((2028, 1), np.float32)
    for k in (
        2,
        *(sign * size for size in (2**31 - 1, 2**31, 2**32, 2**63 - 1, 2**63, 10**30) for sign in (1, -1)),
    ):
        target.expect(equal_to(x * ((k > 0) != upper)), "trilu", x, k, upper=upper)


@large
def test_a_very_long_k(target):
    # Small whole numbers keep every partial sum exact, in any order.
    a, b = (np.sign(data("int8", *shape)).astype(np.float32) for shape in ((1, 8_000_000), (8_000_000, 2)))
    target.expect(equal_to(a @ b), "matmul", a, b)
