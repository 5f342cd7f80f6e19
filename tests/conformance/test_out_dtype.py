"""A result that keeps more of its sums than the factors' type would."""

import ml_dtypes
import numpy as np
import pytest
from conformance.target import data, near_product

import tilewright as tw

pytestmark = pytest.mark.in_process


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16])
@pytest.mark.parametrize("bias", [None, "float32", "narrow", "number"])
def test_gemm_gives_float32(target, dtype, bias):
    a, b = data(dtype, 7, 90), data(dtype, 12, 90)
    c = {"float32": data("float32", 12), "narrow": data(dtype, 12), "number": 1 + 2**-20}.get(bias)
    result = target.call("gemm", a, b, c, alpha=0.5, trans_b=True, out_dtype=np.float32)
    near_product(a.astype("float32"), b.T, 0 if c is None else c, alpha=0.5)(result)


def test_matmul_takes_batches_vectors_and_a_packed_b(target):
    a, b = data("float16", 2, 5, 30) * 100, data("float16", 2, 30, 4) * 100
    for left, right in ((a, b), (a[0, 0], b), (a, b[0, :, 0])):
        near_product(left.astype("float32"), right)(target.call("matmul", left, right, out_dtype="float32"))
    packed = target.pack(target.native(b))
    near_product(a.astype("float32"), b)(target.call("matmul", a, packed, out_dtype="float32"))


def test_quantised_operands_take_it(target):
    a, values = data("float16", 3, 64), data("int8", 64, 10)
    result = target.call("matmul", a, tw.Scaled(target.native(values), 0.5), out_dtype="float32")
    near_product(a.astype("float32"), values * 0.5)(result)
    levels = data("uint8", 10, 2, 32)
    b = tw.NBits(target.native(levels), target.native(np.ones((10, 2), "float16")), k=64, bits=8)
    result = target.call("gemm", a, b, out_dtype="float32")
    near_product(a.astype("float32"), levels.reshape(10, 64).T - 128.0)(result)
    bytes_ = tw.Scaled(target.native(values.T.copy()), 2.0**-10)
    result = target.call("matmul", bytes_, values, out_dtype="float16")
    near_product((values.T * 2.0**-10).astype("float16"), values)(result)


@pytest.mark.parametrize(
    ("dtype", "out_dtype", "message"),
    [
        ("float32", "float16", "out_dtype is float16; a product of float32 gives float32"),
        ("float16", np.float64, "gives float16 or float32"),
        ("float16", np.int32, "must be a float type"),
        ("int8", "float32", "wrap one factor in a Scaled"),
    ],
)
def test_another_type_is_refused(target, dtype, out_dtype, message):
    with pytest.raises(tw.InputError, match=message):
        target.call("gemm", data(dtype, 2, 3), data(dtype, 3, 2), out_dtype=out_dtype)
