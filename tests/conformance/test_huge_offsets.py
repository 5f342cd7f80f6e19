"""More than 2³¹ elements. Views that skip most of their memory make that cheap."""

import numpy as np
import pytest
from conformance.target import data, equal_to, near_product

from tilewright.dispatch.arrays import as_numpy

pytestmark = pytest.mark.large


def untouched(target, dtype, *shape):
    target.require_memory(np.dtype(dtype).itemsize * np.prod(shape))
    if not target.holds_tensors:
        return np.empty(shape, dtype)
    import torch

    return torch.empty(shape, dtype=getattr(torch, dtype), device="cuda")


def far_apart(target, values):
    """The values, with the last along the first axis more than 2³¹ elements after the first."""
    count, size = len(values), values[0].size
    pitch = (2**31 // (count - 1) // 64 + 1) * 64
    view = untouched(target, values.dtype.name, count, pitch)[:, :size].reshape(values.shape)
    view[...] = target.native(values)
    return view


@pytest.mark.parametrize("axis", ["m", "k"])
def test_a_float_operand(target, axis):
    a, b = data("float16", 33, 40), data("float16", 40, 24)
    spread = (far_apart(target, a), b) if axis == "m" else (a, far_apart(target, b))
    target.expect(near_product(a, b), "matmul", *spread)


def test_an_integer_batch(target):
    a, b = data("uint8", 9, 20, 48), data("int8", 9, 48, 32)
    target.expect(equal_to(a.astype(np.int32) @ b), "matmul_integer", a, far_apart(target, b))


def test_the_output_of_a_product(target):
    a, b = data("float16", 33, 40), data("float16", 40, 24)
    out = far_apart(target, np.zeros((33, 24), np.float16))
    near_product(a, b)(target.call("matmul", a, b, out=out))


def test_a_trilu_input(target):
    x = data("int8", 33, 40)
    target.expect(equal_to(np.triu(x, 3)), "trilu", far_apart(target, x), 3)


def test_a_dense_trilu(target):
    side = 46400
    x, out = untouched(target, "int8", side, side), untouched(target, "int8", side, side)
    ends = data("int8", 2, side)
    x[:: side - 1], out[:: side - 1] = target.native(ends), 1
    target.functions.trilu(x, -100, out=out, backend=target.name)
    ends[1, : side - 101] = 0
    equal_to(ends)(as_numpy(out[:: side - 1]))
