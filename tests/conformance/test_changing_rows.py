"""One weight meets row count after row count, as a model's does."""

import numpy as np
import pytest
from conformance.target import data, equal_to, near_product
from conformance.test_quantised import weights

from tilewright.dispatch import prepared
from tilewright.dispatch.dispatcher import forget_choices

pytestmark = pytest.mark.in_process
COUNTS = (2, 3, 7, 5, 16, 9, 70, 128, 65)


@pytest.fixture(autouse=True)
def _ranges_at_once(target, monkeypatch):
    if not target.backend.takes_row_ranges:
        pytest.skip("each count has a kernel of its own")
    monkeypatch.setattr(prepared, "OWN_CHOICES", 1)
    forget_choices()


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_linear_layer(target, dtype, packed):
    weight, bias = data(dtype, 40, 72), data(dtype, 40)
    b = target.pack(target.native(weight), trans_b=True) if packed else weight
    for rows in COUNTS:
        a = data(dtype, 1, rows, 72)
        judge = near_product(a, weight.T, bias, alpha=0.5, beta=2.0)
        judge(target.call("gemm", a, b, bias, alpha=0.5, beta=2.0, trans_b=True))


def test_a_stack_of_weights_with_a_residual(target):
    b = data("float16", 3, 24, 40)
    for rows in COUNTS:
        a, residual = data("float16", rows, 24), data("float16", 3, rows, 40)
        near_product(a, b, residual)(target.extended(a, b, residual=residual))


def test_integers_with_zero_points(target):
    b, b_zero = data("int8", 50, 24), data("int8", 24)
    for rows in COUNTS:
        a = data("uint8", rows, 50)
        judge = equal_to((a.astype("int32") - 131) @ (b.astype("int32") - b_zero))
        judge(target.call("matmul_integer", a, b, np.uint8(131), b_zero))


def test_quantised_weights(target):
    b, exact = weights(target, 72, 40, dtype="float16")
    for rows in COUNTS:
        a = data("float16", 1, rows, 72)
        near_product(a, exact)(target.call("matmul", a, b))


def test_alpha_in_an_array(target):
    b = data("float32", 24, 40)
    for rows in COUNTS[:4]:
        a, alpha = data("float32", rows, 24), target.native(np.array(0.25, "float32"))
        near_product(a, b, alpha=0.25)(target.call("gemm", a, b, alpha=alpha))
