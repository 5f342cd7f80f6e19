"""The subgroup-matrix family, on Dawn."""

import numpy as np
import pytest
from conformance.target import data, near_product
from conformance.test_edge_shapes import dense, gemm, integer
from conformance.test_float32_range import PLANTS, WITH_SUBNORMALS
from webgpu.kernels import assert_correct, named

import tilewright as tw
from tilewright.backends.webgpu.codegen.matrix import MatrixTiling
from tilewright.backends.webgpu.runtime.capabilities import matrix_shape
from tilewright.dispatch.dispatcher import Dispatcher
from tilewright.formats.shorthand import quantised
from tilewright.problem.signature import Signature


def kernel(device, *, integers=False, **more):
    shape = matrix_shape(device, integer=integers)
    return named("subgroup_matrix", MatrixTiling(2 * shape.m, 2 * shape.n, 2 * shape.k, 2, 1, **more))


@pytest.mark.parametrize(
    ("signature", "options"),
    [
        (gemm("f16", 40, 72, 136, "b", bias=(72,)), {"double_buffer": True}),
        (gemm("f16", 35, 41, 77, "a"), {"split_k": 2}),
        (gemm("f32", 35, 41, 301, "a", bias=(35, 1)), {"split_k": 2}),
        (Signature("MatMul", dense("f32", 2, 1, 9, 40), dense("f32", 3, 40, 18)), {}),
        (integer("u8", (2, 35, 131), "u8", (2, 131, 33), (35,), (33,)), {"split_k": 2}),
        (integer("s8", (40, 144), "s8", (144, 80)), {"double_buffer": True}),
        (quantised("f16", 40, 72, 256, 4, 32, bias=True).signature, {"double_buffer": True}),
        (quantised("f16", 35, 41, 301, 2, 16, "absent").signature, {"split_k": 2}),
        (quantised("f16", 35, 41, 77, 8, 64).signature, {}),
    ],
)
def test_each_type_and_layout(dawn, signature, options):
    assert_correct(signature, dawn, kernel(dawn, integers=signature.op == "MatMulInteger", **options))


def test_split_float32_is_right_for_hard_values(dawn):
    matmul = Dispatcher(kernel(dawn), dawn).matmul
    faults = []
    for plant in (plant for plant in PLANTS if plant not in WITH_SUBNORMALS):
        a, b = data("float32", 20, 168), data("float32", 168, 24)
        plant(a, b)
        try:
            near_product(a, b)(matmul(a, b))
        except AssertionError as fault:
            faults.append(f"{plant.__name__}: {fault}")
    assert faults == []


def test_a_total_that_cancels_keeps_the_split_result_if_its_terms_are_large(dawn):
    a, b = np.zeros((16, 64), np.float32), np.zeros((64, 16), np.float32)
    a[:, :2], a[:, 2], b[0], b[1] = 1, 2.0**-50, 1, -1
    b[2] = 1
    matmul = Dispatcher(kernel(dawn), dawn).matmul
    assert not matmul(a, b).any()  # The halves drop 2⁻⁵⁰, which is far below the terms' own rounding.
    b[:2] = 0
    assert (matmul(a, b) == np.float32(2.0**-50)).all()


def test_split_float32_does_not_drift_on_positive_data(dawn):
    a, b = abs(data("float32", 16, 4096)), abs(data("float32", 4096, 16))
    exact = a.astype(np.float64) @ b
    assert np.linalg.norm(Dispatcher(kernel(dawn), dawn).matmul(a, b) - exact) < 2e-6 * np.linalg.norm(exact)


@pytest.mark.parametrize("order", "CF")
def test_weights_stay_exact_whatever_their_size(dawn, order):
    levels, scales = data("uint8", 24, 3, 16), (1 + abs(data("float32", 24, 3))).astype(np.float16)
    scales[1, 1], scales[2] = 30000, 2.0**-24
    a = (data("float32", 20, 96) / 64).astype(np.float16, order)
    a[3, 40], a[4, 95] = np.inf, np.nan
    steps = np.stack([levels & 15, levels >> 4], -1).reshape(24, 3, 32) - 8.0
    exact = (steps * scales[..., None]).reshape(24, 96).T
    result = Dispatcher(kernel(dawn), dawn).matmul(a, tw.NBits(levels, scales, k=96), out_dtype="float32")
    near_product(a.astype(np.float32), exact)(result)


def test_scaled_bytes_are_weights_too(dawn):
    a, values, scales = data("float16", 20, 70), data("int8", 70, 24), data("float16", 1, 24) / 64
    result = Dispatcher(kernel(dawn), dawn).matmul(a, tw.Scaled(values, scales, np.int8(-3)))
    near_product(a, (values + 3.0) * scales.astype(np.float64))(result)
