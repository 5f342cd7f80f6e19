"""The functions on complex tensors."""

import pytest
import torch
from torch.testing import assert_close

import tilewright as tw
from tilewright.dispatch.tensors import TorchTensors


def drawn(device, *shape):
    return torch.randn(shape, dtype=torch.complex128, device=device)


def test_a_lazy_conjugate_is_read_where_it_lies(device, monkeypatch):
    monkeypatch.setattr(TorchTensors, "copy", None)
    a, b = drawn(device, 7, 7), drawn(device, 7, 3)
    for left, right in [(a.mH, b), (a, b.conj()), (a.conj(), b.conj()), (b.mH, a.mH), (a, b)] * 2:
        assert_close(tw.matmul(left, right), left @ right)


@pytest.mark.parametrize("alpha", [0.5, 1 - 2j])
def test_derivatives(device, alpha):
    def product(a, b, c):
        return tw.gemm(a.conj(), b, c, alpha=alpha, beta=-2, trans_b=True)

    a, b, c = inputs = [drawn(device, *shape).requires_grad_() for shape in ((3, 4), (2, 4), (2,))]
    assert_close(product(*inputs), alpha * a.conj() @ b.T - 2 * c)
    assert torch.autograd.gradcheck(product, inputs, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(product, inputs)


def test_a_tensor_as_alpha_has_a_gradient(device):
    a, alpha = drawn(device, 3, 3), drawn(device).requires_grad_()
    assert torch.autograd.gradcheck(lambda alpha: tw.gemm(a, a, 1j, alpha=alpha), [alpha])


def test_what_complex_products_lack_is_named():
    z = drawn("cpu", 3, 3)
    for call, message in (
        (lambda: tw.pack(z), "pack takes"),
        (lambda: tw.matmul(z, z.real), "b is float64, but a is complex128"),
        (lambda: tw.gemm(z.real, z.real, alpha=1j), "must be a real number"),
        (lambda: tw.gemm(z, z, alpha="1"), "must be a number"),
    ):
        with pytest.raises(tw.InputError, match=message):
            call()
