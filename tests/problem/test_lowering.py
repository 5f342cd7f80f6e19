"""Lowering is checked by running the problem's strides with NumPy against NumPy's own broadcasting."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy.lib.stride_tricks import as_strided

from tilewright.problem.dtypes import FLOAT16, FLOAT32, FLOAT64, INT8, INT32, UINT8
from tilewright.problem.errors import InputError
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Layout, Signature


def dense(*shape, dtype=FLOAT32):
    return Layout.dense(dtype, shape)


def layout_of(array):
    return Layout(FLOAT64, array.shape, tuple(stride // array.itemsize for stride in array.strides))


def view(array, operand, shape):
    return as_strided(array, shape, [stride * array.itemsize for stride in operand.strides])


@st.composite
def strided_array(draw, shape):
    """Distinct values, with the axes in any order in memory and perhaps with gaps."""
    order = draw(st.just(range(len(shape))) | st.permutations(range(len(shape))))
    gap = draw(st.sampled_from([0, 0, 1]))
    stored = [shape[axis] + gap for axis in order]
    whole = np.arange(1.0, np.prod(stored) + 1).reshape(stored).transpose(np.argsort(order))
    return whole[(*(slice(extent) for extent in shape), ...)]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.data(), mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=3, max_side=3))
def test_the_problem_computes_what_numpy_does(data, shapes):
    a, b = (data.draw(strided_array(shape)) for shape in shapes.input_shapes)
    result = shapes.result_shape
    bias_shape = [data.draw(st.sampled_from([1, extent])) for extent in result]
    bias = data.draw(strided_array(bias_shape[data.draw(st.integers(0, len(result))) :]))
    out = data.draw(strided_array(result))
    p = lower(Signature("MatMul", layout_of(a), layout_of(b), layout_of(bias), out=layout_of(out))).problem

    product = view(a, p.a, (*p.batch, p.m, p.k)) @ view(b, p.b, (*p.batch, p.k, p.n))
    view(out, p.out, product.shape)[...] = product + view(bias, p.operands["bias"], product.shape)
    np.testing.assert_array_equal(out, a @ b + bias)


def test_transposes_become_strides():
    problem = lower(Signature("Gemm", dense(5, 2), dense(3, 5), trans_a=True, trans_b=True)).problem
    assert (problem.m, problem.n, problem.k, problem.a.strides, problem.b.strides) == (
        2,
        3,
        5,
        (1, 2),
        (1, 5),
    )


def test_batches_that_share_b_become_rows_but_keep_their_sizes_for_the_user():
    lowered = lower(Signature("MatMul", dense(2, 3, 4, 5), dense(5, 6)))
    assert (lowered.problem.batch, lowered.problem.m) == ((), 24)
    assert (lowered.batch, lowered.m, lowered.out.shape) == (6, 4, (2, 3, 4, 6))


def test_zero_points_run_along_rows_of_a_and_columns_of_b():
    a, b = dense(4, 4, dtype=UINT8), dense(4, 4, dtype=INT8)
    signature = Signature("MatMulInteger", a, b, a_zero=dense(4, dtype=UINT8), b_zero=dense(4, dtype=INT8))
    problem = lower(signature).problem
    assert (problem.a.zero_point.strides, problem.b.zero_point.strides, problem.out.dtype) == (
        (1, 0),
        (0, 1),
        INT32,
    )


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        (Signature("Gemm", dense(2, 3), dense(4, 5)), "a has K=3, and b has K=4"),
        (Signature("Gemm", dense(2, 3), dense(2, 3, 4)), "Gemm needs two axes"),
        (Signature("Gemm", dense(2, 3), dense(3, 4), dense(2)), "the bias has shape [2]"),
        (Signature("Gemm", dense(2, 3), dense(3, 4, dtype=FLOAT16)), "b is float16, but a is float32"),
        (Signature("Gemm", dense(2, 3), dense(3, 4), out=dense(4, 2)), "the result is float32 [2, 4]"),
        (Signature("Gemm", dense(2, 3), dense(3, 4), out=Layout(FLOAT32, (2, 4), (0, 1))), "broadcast view"),
        (Signature("MatMul", dense(2, 2, 3), dense(3, 3, 4)), "do not broadcast"),
        (Signature("MatMul", dense(), dense(3)), "a is a scalar"),
        (Signature("MatMulInteger", dense(2, 3), dense(3, 4)), "takes uint8, int8"),
        (Signature("Trilu", dense(3)), "at least two axes"),
    ],
)
def test_what_does_not_fit_is_refused(signature, message):
    with pytest.raises(InputError, match=re.escape(message)):
        lower(signature)
