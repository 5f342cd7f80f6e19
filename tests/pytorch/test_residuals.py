"""An addition after a product joins its kernel, where that changes nothing."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close


def added_in_place(layer, x, r):
    y = layer(x)
    y += r
    return y


def added_into_the_residual(layer, x, r):
    r += layer(x)
    return r


def residual_changed_meanwhile(layer, x, r):
    y = layer(x)
    r.mul_(2)
    return y + r


def flattened(layer, x, r):
    return r + torch.addmm(layer.bias, x.view(-1, 8), layer.weight.T).view(r.shape)


FUSED = {
    "after": lambda layer, x, r: layer(x) + r,
    "before": lambda layer, x, r: torch.add(r, layer(x)),
    "its own input": lambda layer, x, r: x + layer(x),
    "activated": lambda layer, x, r: r + functional.silu(layer(x), inplace=True),
    "idle dropout": lambda layer, x, r: functional.dropout(layer(x), 0.5, training=False) + r,
    "another product": lambda layer, x, r: layer(r).relu() + x @ layer.weight,
    "strided": lambda layer, x, r: r[..., :1].expand_as(r) + layer(x),
    "in place": added_in_place,
    "flattened": flattened,
}
APART = {
    "scaled": lambda layer, x, r: torch.add(layer(x), r, alpha=2),
    "read again": lambda layer, x, r: ((y := layer(x)) + r) * y,
    "twice itself": lambda layer, x, r: (y := layer(x)) + y,
    "made later": lambda layer, x, r: layer(x) + r.sin(),
    "wider type": lambda layer, x, r: r.double() + layer(x),
    "larger": lambda layer, x, r: r + layer(x[0]),
    "transposed": lambda layer, x, r: r.mT.contiguous().mT + layer(x),
    "another shape": lambda layer, x, r: r.view(-1, 4) + layer(x).view(-1, 4),
    "dropout": lambda layer, x, r: functional.dropout(layer(x), 1.0) + r,
    "into the residual": added_into_the_residual,
    "changed meanwhile": residual_changed_meanwhile,
}


def residuals(compiler):
    return [node.args[9] is not None for node in compiler.ours]


@pytest.mark.parametrize("name", FUSED | APART)
def test_results_are_eagers(compiled, name):
    function, layer, x, r = (FUSED | APART)[name], nn.Linear(8, 8), *torch.randn(2, 2, 5, 8)
    ours, theirs = r.clone(), r.clone()
    result, expected = compiled(function)(layer, x, ours), function(layer, x, theirs)
    assert_close((result, ours), (expected, theirs), check_stride=True, atol=1e-5, rtol=1e-5)
    assert any(residuals(compiled)) == (name in FUSED)
    assert name in APART or not {"add", "iadd"} & set(compiled.left)


@pytest.mark.parametrize("pack", [False, True])
def test_blocks_of_changing_length_through_inductor(with_inductor, device, pack):
    first, second = nn.Linear(8, 8, device=device), nn.Linear(8, 8, device=device)

    def blocks(x):
        x = x + functional.silu(first(x))
        return flattened(second, x, x)

    function = with_inductor(blocks, dynamic=True, pack=pack)
    for shape in ((2, 5, 8), (3, 7, 8)):
        x = torch.randn(shape, device=device)
        assert_close(function(x), blocks(x))
    assert residuals(with_inductor) == [True, True]


def test_a_residual_keeps_its_gradient(compiled):
    layer, x, r = (
        nn.Linear(8, 8).requires_grad_(False),
        torch.randn(5, 8),
        torch.randn(5, 8, requires_grad=True),
    )
    with torch.enable_grad():
        compiled(FUSED["after"])(layer, x, r).backward(x)
    assert_close(r.grad, x)
    assert residuals(compiled) == [False]
