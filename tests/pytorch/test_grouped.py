"""Grouped products under autograd and the compiler."""

import pytest
import torch
from torch.testing import assert_close

import tilewright as tw
import tilewright.torch

ENDS = [3, 3, 10, 16]


def operands(device, dtype, rows=16):
    a, b = (
        torch.randn(rows, 32, device=device, dtype=dtype),
        torch.randn(4, 16, 32, device=device, dtype=dtype),
    )
    return a, b.mT, torch.tensor(ENDS, dtype=torch.int32, device=device)


def in_a_loop(a, b, offsets):
    return torch.cat([a[start:end] @ matrix for start, end, matrix in zip([0, *ENDS], ENDS, b, strict=False)])


def test_gradients_of_two_orders(device):
    a, b, offsets = operands(device, torch.float64, rows=18)
    inputs = a[:, :3].requires_grad_(), b[:, :3, :2].requires_grad_()
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda a, b: tw.grouped_matmul(a, b, offsets), inputs, fast_mode=True)


def test_it_is_traced_whole_and_follows_autocast(device):
    given = operands(device, torch.float32)
    assert_close(
        torch.compile(tw.grouped_matmul, backend="aot_eager", fullgraph=True)(*given), in_a_loop(*given)
    )
    with torch.autocast(device, torch.bfloat16):
        assert_close(tw.grouped_matmul(*given), in_a_loop(*given))


def test_tangents_are_refused(device):
    a, b, offsets = operands(device, torch.float32)
    with pytest.raises(RuntimeError, match="no forward-mode"):
        torch.func.jvp(lambda a: tw.grouped_matmul(a, b, offsets), (a,), (a,))


@pytest.mark.parametrize("always", [True, False])
def test_the_back_end_takes_over_grouped_mm(compiled, device, always):
    given = operands(device, torch.bfloat16)
    fast = compiled(lambda a, b, offsets: torch._grouped_mm(a, b, offs=offsets), always=always)
    assert_close(fast(*given), in_a_loop(*given))
    assert ("1 of 1" if always else "(raced") in tilewright.torch.explain()
