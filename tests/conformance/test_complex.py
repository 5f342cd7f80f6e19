"""Complex products, in every layout that leads to another real product."""

from itertools import product

import numpy as np
import pytest
from conformance.target import data, equal_to

import tilewright as tw
from tilewright.dispatch.arrays import as_numpy
from tilewright.problem.dtypes import dtype_named
from tilewright.problem.signature import Layout, Signature

pytestmark = pytest.mark.in_process


def whole(dtype, *shape, order="rows"):
    """Small whole numbers, whose products are exact."""
    if order == "columns":
        return whole(dtype, *shape[:-2], shape[-1], shape[-2]).swapaxes(-1, -2)
    if order == "strided":
        return whole(dtype, *shape[:-1], 2 * shape[-1] + 1)[..., 1::2]
    return (data("int8", *shape) % 9 - 4 + 1j * (data("int8", *shape, seed=1) % 7 - 3)).astype(dtype)


@pytest.mark.parametrize(
    ("m", "n", "k"), [(19, 5, 7), (3, 21, 18), (1, 9, 4), (9, 1, 4), (4, 3, 1), (2, 3, 0)]
)
def test_every_order_of_both_factors(target, m, n, k):
    for first, second in product(("rows", "columns", "strided"), repeat=2):
        a, b = whole("complex64", m, k, order=first), whole("complex64", k, n, order=second)
        equal_to(a @ b)(target.call("matmul", a, b))


@pytest.mark.parametrize(
    ("a", "b"),
    [((3, 5, 4), (3, 4, 2)), ((2, 1, 3, 4), (3, 4, 6)), ((5, 4), (3, 4, 2)), ((4,), (2, 4, 3)), ((4,), (4,))],
)
def test_batches_and_vectors(target, a, b):
    a, b = whole("complex128", *a), whole("complex128", *b)
    equal_to(np.asarray(a @ b))(target.call("matmul", a, b))


def test_a_broadcast_factor_and_an_empty_result(target):
    a, b = (
        np.broadcast_to(whole("complex64", 1, 4), (6, 4)),
        np.broadcast_to(whole("complex64", 4, 1), (4, 3)),
    )
    equal_to(a @ b)(target.call("matmul", a, b))
    equal_to(a[:0] @ b)(target.call("matmul", a[:0], b))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_alpha_beta_and_c(target, dtype):
    a, b, c = whole(dtype, 6, 5), whole(dtype, 5, 3), whole(dtype, 3)
    for alpha, beta in ((2 - 1j, 0.5j), (-3, 2), (np.array(1j, dtype), np.array([-2], "float32"))):
        factors = {"alpha": target.native(alpha), "beta": target.native(beta)}
        equal_to((alpha * (a @ b) + beta * c).astype(dtype))(target.call("gemm", a, b, c, **factors))
        equal_to((alpha * (a @ b)).astype(dtype))(target.call("gemm", a, b, **factors))
    equal_to(a @ b + (1 - 2j))(target.call("gemm", a, b, 1 - 2j))
    equal_to(a @ b)(target.call("gemm", a, b, c * np.nan, beta=0))
    equal_to(np.tile(c, (6, 1)))(target.call("gemm", a * np.nan, b, c, alpha=0))


def test_out_may_be_strided_or_an_input(target):
    a, b = whole("complex64", 5, 5), whole("complex64", 5, 5, order="columns")
    for order in ("rows", "columns", "strided"):
        out = target.native(whole("complex64", 5, 5, order=order))
        expected = a @ b + 1j * as_numpy(out)
        tw.gemm(target.native(a), target.native(b), out, beta=1j, out=out, backend=target.name)
        equal_to(expected)(as_numpy(out))
        tw.gemm(target.native(a), target.native(b), alpha=-1j, out=out, backend=target.name)
        equal_to(-1j * (a @ b))(as_numpy(out))


@pytest.mark.parametrize(
    ("dtype", "m", "n", "k", "flags"),
    [
        ("complex64", 37, 20, 29, "conjugate_a"),
        ("complex64", 20, 37, 29, "conjugate_a conjugate_b trans_b"),
        ("complex64", 37, 20, 29, "conjugate_a trans_a"),
        ("complex128", 9, 37, 12, "conjugate_b"),
        ("complex128", 37, 9, 12, "conjugate_a conjugate_b trans_a trans_b"),
        pytest.param("complex64", 700, 530, 600, "conjugate_b", marks=pytest.mark.large),
        pytest.param("complex128", 300, 530, 260, "trans_a", marks=pytest.mark.large),
    ],
)
def test_conjugates_under_the_products_own_check(target, dtype, m, n, k, flags):
    flags, dtype = dict.fromkeys(flags.split(), True), dtype_named(dtype)
    shapes = (k, m) if "trans_a" in flags else (m, k), (n, k) if "trans_b" in flags else (k, n), (m, n)
    target.check(Signature("Gemm", *(Layout.dense(dtype, shape) for shape in shapes), **flags))
