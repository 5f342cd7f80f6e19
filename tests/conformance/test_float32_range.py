"""float32 means float32 for every input, in every family. Splitting it into halves fails here first."""

import numpy as np
import pytest
from conformance.target import data, near_product

LARGEST = np.finfo(np.float32).max


def opposite_magnitudes(a, b):
    a[1], b[:, 2] = 0, 0
    a[1, [0, -1]], b[[0, -1], 2] = (1e10, 1e-10), (1e-10, 1e10)


def one_inf_in_a(a, b):
    a[-1, -2] = np.inf


def one_nan_in_a(a, b):
    a[1, 3] = np.nan


def one_inf_in_b(a, b):
    b[-1, 1] = -np.inf


def inf_times_tiny(a, b):
    a[2, 1], b[1] = np.inf, np.copysign(1 + abs(b[1]), b[1]) * 1e-37


def inf_times_subnormal(a, b):
    a[2, 1], b[1] = np.inf, b[1] * 1e-38


def inf_times_zero(a, b):
    a[2, 1], b[1, ::2] = np.inf, 0


def inf_times_exact_halves(a, b):
    """The low half of every factor of the Inf is zero."""
    a[0, 0], b[0] = -np.inf, 2


def opposite_infs(a, b):
    a[1, 0], a[1, -1] = np.inf, -np.inf


def inf_beside_a_huge_value(a, b):
    a[0, 2], a[1, 1] = np.inf, 1e35


def nan_in_its_last_bit_alone(a, b):
    a.view("uint32")[1, 3] = 0x7F800001


def huge_rows_and_tiny_columns(a, b):
    a[::2] *= 1e30
    b *= 1e-30


def tiny_rows_and_huge_columns(a, b):
    a *= 1e-30
    b[:, ::2] *= 1e30


def scaled_along_k(a, b):
    scales = np.logspace(-30, 30, len(b), dtype=np.float32)
    a *= scales
    b /= scales[:, None]


def subnormal_inputs(a, b):
    a *= np.float32(1e-41)
    b *= 1e30


def subnormal_results(a, b):
    a *= 1e-20
    b *= 1e-21


def near_the_maximum(a, b):
    a[0], a[1, 1], b[...] = LARGEST, -LARGEST, b * 1e-6


def results_near_the_maximum(a, b):
    a[0], b[:, 0] = 0, 0
    a[0, 0], b[0] = LARGEST, np.linspace(-0.99, 0.99, b.shape[1])


def zero_rows_and_columns(a, b):
    a[1], b[:, -1] = 0, 0


def only_a_tiny_value_counts(a, b):
    """An ordinary row, whose ordinary values all meet zeros."""
    a[2, 5], b[:, 3] = 1e-12, 0
    b[5, 3] = 1


PLANTS = [
    opposite_magnitudes,
    one_inf_in_a,
    one_nan_in_a,
    one_inf_in_b,
    inf_times_tiny,
    inf_times_subnormal,
    inf_times_zero,
    inf_times_exact_halves,
    opposite_infs,
    inf_beside_a_huge_value,
    nan_in_its_last_bit_alone,
    huge_rows_and_tiny_columns,
    tiny_rows_and_huge_columns,
    scaled_along_k,
    subnormal_inputs,
    subnormal_results,
    near_the_maximum,
    results_near_the_maximum,
    zero_rows_and_columns,
    only_a_tiny_value_counts,
]
WITH_SUBNORMALS = (inf_times_subnormal, subnormal_inputs, subnormal_results)


@pytest.mark.parametrize(
    ("m", "n", "k", "packed"),
    [
        (3, 8, 12, False),
        (20, 24, 40, False),
        (20, 24, 40, True),
        pytest.param(4, 520, 2056, False, marks=pytest.mark.large),
        pytest.param(300, 392, 1032, False, marks=pytest.mark.large),
        pytest.param(300, 392, 1032, True, marks=pytest.mark.large),
    ],
)
def test_hard_values(target, m, n, k, packed):
    # One test for all the plants, so that one process compiles the kernels.
    faults = []
    for plant in PLANTS:
        if plant in WITH_SUBNORMALS and not target.keeps_subnormals:
            continue
        a, b = data("float32", m, k), data("float32", k, n)
        plant(a, b)
        try:
            target.expect(near_product(a, b), "matmul", a, b, packed=packed)
        except AssertionError as fault:
            faults.append(f"{plant.__name__}: {fault}")
    assert not faults, "\n\n".join(faults)


def test_opposite_magnitudes_alone(target):
    a, b = np.float32([[1e10, 1e-10]]), np.float32([[1e-10], [1e10]])
    target.expect(lambda result: np.testing.assert_allclose(result, [[2]], rtol=3e-7), "matmul", a, b)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_alpha_brings_extreme_products_back(target, scale):
    a, b, c = data("float32", 40, 20) * np.float32(scale), data("float32", 24, 40), data("float32", 24)
    a[7, 3] = np.inf
    options = {"alpha": 1 / scale, "beta": -0.5}
    target.expect(
        near_product(a.T, b.T, c, **options), "gemm", a, b, c, trans_a=True, trans_b=True, **options
    )


@pytest.mark.large
@pytest.mark.parametrize("shared", ["a", "b"])
def test_hard_values_in_a_batch_that_shares_a_factor(target, shared):
    a, b = data("float32", 140, 72), data("float32", 5, 72, 44)
    for plant in (opposite_magnitudes, inf_times_zero, only_a_tiny_value_counts):
        plant(a, b[3])
    if shared == "b":
        a, b = b.mT, a.T
    target.expect(near_product(a, b), "matmul", a, b)
