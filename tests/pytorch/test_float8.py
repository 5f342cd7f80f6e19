"""8-bit floats and `out_dtype` keep to PyTorch's rules, and the back end takes over `_scaled_mm`."""

import pytest
import torch
from torch.testing import assert_close

import tilewright as tw
import tilewright.torch

E4M3, BF16 = torch.float8_e4m3fn, torch.bfloat16


def test_out_dtype_has_derivatives_in_both_modes(device):
    a, b, c = (torch.randn(shape, device=device).to(BF16) for shape in ((3, 5, 16), (7, 16), (7,)))

    def ours(a, b, c):
        return tw.gemm(a, b, c, alpha=0.5, trans_b=True, out_dtype=torch.float32)

    def theirs(a, b, c):
        return 0.5 * a.float() @ b.float().T + c.float()

    gradient, tangents = torch.randn(3, 5, 7, device=device), tuple(map(torch.randn_like, (a, b, c)))
    (result, pull), (expected, their_pull) = (torch.func.vjp(f, a, b, c) for f in (ours, theirs))
    assert_close(result, expected)
    assert_close(pull(gradient), their_pull(gradient), rtol=2e-2, atol=5e-2)
    assert_close(*(torch.func.jvp(f, (a, b, c), tangents)[1] for f in (ours, theirs)))
    assert_close(torch.vmap(ours, (0, None, None))(a, b, c), expected)


def test_out_dtype_under_autocast_and_with_a_tensor_alpha(device):
    a, b, c = (torch.randn(shape, device=device) for shape in ((5, 16), (16, 7), (7,)))
    expected = a.to(BF16).float() @ b.to(BF16).float()
    with torch.autocast(device, BF16):
        assert_close(tw.gemm(a, b, c, out_dtype=torch.float32), expected + c)
    alpha = torch.tensor(2.0, device=device, requires_grad=True)
    result = tw.gemm(a.to(BF16), b.to(BF16), alpha=alpha, out_dtype=torch.float32)
    assert_close(result, 2 * expected)
    assert_close(torch.autograd.grad(result.sum(), alpha)[0], expected.sum())


@pytest.mark.parametrize("name", ["gemm", "matmul"])
def test_the_ops_take_out_dtype(device, name):
    a, b = torch.randn(5, 16, device=device).half(), torch.randn(16, 7, device=device).half()
    op = getattr(torch.ops.tilewright, name).default
    assert_close(op(a, b, out_dtype=torch.float32), a.float() @ b.float())
    torch.library.opcheck(op, (a, b), {"out_dtype": torch.float32}, test_utils="test_faketensor")


@pytest.mark.parametrize("a_type", [E4M3, BF16])
def test_scaled_float8_is_traced_whole_and_has_gradients(device, a_type):
    a, b = torch.randn(5, 32, device=device).to(a_type), torch.randn(9, 32, device=device).to(E4M3)
    scale = torch.rand(9, 1, device=device, requires_grad=True)
    a.requires_grad_(a_type == BF16)

    def ours(a, scale):
        return tw.gemm(a, tw.Scaled(b, scale), trans_b=True, out_dtype=torch.float32)

    expected, inputs = a.float() @ (b.float() * scale).T, [x for x in (a, scale) if x.requires_grad]
    gradients = torch.autograd.grad(expected.square().sum(), inputs)
    for function in (ours, torch.compile(ours, backend="aot_eager", fullgraph=True)):
        assert_close(result := function(a, scale), expected)
        assert_close(torch.autograd.grad(result.square().sum(), inputs), gradients, rtol=2e-2, atol=1e-3)


class Layer(torch.nn.Module):
    def __init__(self, by_line, device):
        super().__init__()
        self.register_buffer("weight", torch.randn(48, 64, device=device).to(E4M3))
        self.register_buffer("scale", torch.rand((1, 48) if by_line else (), device=device))
        self.register_buffer("bias", torch.randn(48, device=device).to(BF16))

    def operands(self, x):
        scale = (x.abs().amax(1, keepdim=True) if self.scale.ndim else x.abs().amax()) / 448
        return (x / scale).to(E4M3), self.weight.T, scale, self.scale

    def forward(self, x):
        return torch._scaled_mm(*self.operands(x), bias=self.bias, out_dtype=BF16)

    def exact(self, x):
        a, b, a_scale, b_scale = self.operands(x)
        return (a.double() @ b.double() * a_scale * b_scale + self.bias).to(BF16)


@pytest.mark.parametrize("by_line", [False, True])
def test_the_back_end_takes_over_scaled_mm(compiled, device, by_line):
    fast = compiled(layer := Layer(by_line, device), dynamic=True)
    for rows in (5, 33):
        x = torch.randn(rows, 64, device=device)
        assert_close(fast(x), layer.exact(x))
    assert (len(compiled.ours), "_scaled_mm" in compiled.left) == (1, False)


@pytest.mark.slow
@pytest.mark.parametrize("always", [True, False])
def test_scaled_mm_races_and_goes_through_inductor(with_inductor, device, always):
    fast = with_inductor(layer := Layer(False, device), dynamic=True, always=always)
    for rows in (16, 48):
        x = torch.randn(rows, 64, device=device)
        assert_close(fast(x), layer.exact(x), rtol=5e-2, atol=0.3)
    assert ("1 of 1" if always else "(raced") in tilewright.torch.explain()


def in_blocks(x, scales, rows, columns):
    spread = scales.repeat_interleave(rows, 0).repeat_interleave(columns, 1)
    return x.double() * spread[: x.shape[0], : x.shape[1]]


def test_scales_of_blocks_are_traced_and_have_gradients(device):
    a, b = torch.randn(5, 300, device=device).to(E4M3), torch.randn(300, 140, device=device).to(E4M3)
    scales = [torch.rand(shape, device=device, requires_grad=True) for shape in ((5, 3), (3, 2))]

    def ours(a_scale, b_scale):
        return tw.matmul(tw.Scaled(a, a_scale), tw.Scaled(b, b_scale))

    expected = (in_blocks(a, scales[0], 1, 128) @ in_blocks(b, scales[1], 128, 128)).float()
    gradients = torch.autograd.grad(expected.sum(), scales)
    for function in (ours, torch.compile(ours, backend="aot_eager", fullgraph=True)):
        assert_close(result := function(*scales), expected)
        assert_close(torch.autograd.grad(result.sum(), scales), gradients, rtol=1e-4, atol=1e-3)


def test_the_back_end_takes_over_scaled_mm_in_blocks(compiled, device):
    a, b = torch.randn(16, 512, device=device).to(E4M3), torch.randn(256, 512, device=device).to(E4M3).T
    a_scale, b_scale = torch.rand(4, 16, device=device).T, torch.rand(2, 4, device=device).T
    fast = compiled(lambda *given: torch._scaled_mm(*given, out_dtype=BF16))
    expected = in_blocks(a, a_scale, 1, 128) @ in_blocks(b, b_scale, 128, 128)
    # On a GPU both sides use the 8-bit tensor cores, whose sums have 14 bits.
    theirs = (
        torch._scaled_mm(a, b, a_scale, b_scale, out_dtype=torch.float32) if device == "cuda" else expected
    )
    allowed = max(2 * float((theirs - expected).abs().max()), 1e-5)
    assert_close(fast(a, b, a_scale, b_scale), expected.to(BF16), rtol=1.6e-2, atol=allowed)
    assert len(compiled.ours) == 1
