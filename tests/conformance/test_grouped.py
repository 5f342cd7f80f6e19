"""Groups of rows, each with its own matrix."""

import ml_dtypes
import numpy as np
import pytest
from conformance.exported_target import ExportedTarget
from conformance.target import data, near_product

import tilewright as tw
from tilewright.formats.shorthand import gemm, grouped, scaled_float8
from tilewright.problem.dtypes import dtype_named
from tilewright.problem.signature import Layout, Signature


@pytest.fixture(autouse=True)
def _not_on_webgpu(target):
    if target.name == "webgpu" and isinstance(target, ExportedTarget):
        pytest.skip("there is no kernel to export")
    if target.name == "webgpu":
        with pytest.raises(tw.UnsupportedError, match="no grouped product"):
            target.call("grouped_matmul", data("float32", 2, 3), data("float32", 1, 3, 2), np.array([2]))
        pytest.skip("it refuses, as it should")


def dense(dtype, *shape):
    return Layout.dense(dtype_named(dtype), shape)


def assert_groups(result, a, b, ends):
    for start, end, matrix in zip([0, *ends], ends, b, strict=False):
        if end > start:
            near_product(a[start:end], matrix)(result[start:end])
    assert (result[ends[-1] :].astype("float32") == 0).all()


@pytest.mark.parametrize(
    "signature",
    [
        grouped(gemm("bf16", 150, 40, 300), 7).signature,
        grouped(gemm("f32", 20, 33, 70), 16).signature,
        grouped(scaled_float8("e4m3", 40, 24, 100), 3).signature,
        grouped(scaled_float8("e4m3", 40, 70, 100, 32), 5).signature,
        Signature(
            "Gemm", dense("f16", 90, 50), dense("f16", 4, 50, 21), offsets=dense("s64", 4), extended=True
        ),
        Signature(
            "Gemm", dense("f64", 9, 20), dense("f64", 1, 20, 5), offsets=dense("s32", 1), extended=True
        ),
    ],
    ids=["bf16", "small-groups", "fp8-lines", "fp8-blocks", "along-n", "one-group"],
)
def test_every_family(target, signature):
    target.check(signature)


@pytest.mark.parametrize(
    ("offsets", "ends"),
    [
        ([0, 0, 70, 70, 71], None),
        ([80, 80, 80, 80, 80], None),
        ([0, 0, 0, 0, 0], None),
        ([-5, 30, 10, 2**31 - 1, 40], [0, 30, 30, 80, 80]),
    ],
)
@pytest.mark.in_process
def test_empty_uneven_and_disorderly_groups(target, offsets, ends):
    a, b = data("float32", 80, 24), data("float32", 5, 24, 19)
    a[max(ends or offsets) :] = np.nan
    out = target.native(np.full((80, 19), 7, np.float32))
    result = target.call("grouped_matmul", a, b, np.array(offsets, np.int32), out=out)
    assert_groups(result, a, b, ends or offsets)


@pytest.mark.in_process
def test_views_and_a_wider_result(target):
    a, b = data(ml_dtypes.bfloat16, 40, 30).T, data(ml_dtypes.bfloat16, 6, 9, 40)[::2].swapaxes(1, 2)
    result = target.call("grouped_matmul", a, b, np.array([4, 0, 21, 0, 30])[::2], out_dtype="float32")
    assert_groups(result, a.astype("float32"), b, [4, 21, 30])


@pytest.mark.in_process
def test_each_expert_has_its_own_scales(target):
    a, b = data("float8_e4m3fn", 12, 40), data("float8_e4m3fn", 3, 40, 9)
    a_scale = data("float32", 12, 1)
    a_scale[11] = np.nan
    for b_scale in (data("float32", 3, 1, 9), data("float32", 3, 1, 1), data("float32", 1, 9)):
        factors = (tw.Scaled(*map(target.native, x)) for x in ((a, a_scale), (b, b_scale)))
        result = target.call("grouped_matmul", *factors, np.array([5, 6, 11]))
        assert_groups(result, a.astype("float32") * a_scale, b.astype("float64") * b_scale, [5, 6, 11])
    with pytest.raises(tw.InputError, match="precision is"):
        target.call("grouped_matmul", a, tw.Scaled(target.native(b), 1.0), np.arange(3), precision="fp4")
    with pytest.raises(tw.InputError, match="it needs 3 axes"):
        target.call(
            "grouped_matmul", a, tw.Scaled(*map(target.native, (b, data("float32", 3, 9)))), np.arange(3)
        )


@pytest.mark.parametrize(
    ("a", "b", "offsets", "message"),
    [
        ((4, 3), (2, 3, 5), np.array([1, 2, 4]), r"\[rows, K\], \[groups, K, N\] and \[groups\]"),
        ((4, 3), (3, 5), np.array([1, 2, 4]), r"\[groups, K, N\]"),
        ((4, 3), (2, 4, 5), np.array([1, 4]), "a has K=3, and b has K=4"),
        ((4, 3), (2, 3, 5), np.array([1.0, 4.0]), "int32 or int64"),
    ],
)
@pytest.mark.in_process
def test_a_mistake_is_named(target, a, b, offsets, message):
    with pytest.raises(tw.InputError, match=message):
        target.call("grouped_matmul", data("float32", *a), data("float32", *b), offsets)
