"""A model gives a sample the same bits in every batch."""

import torch
from torch import nn

import tilewright.torch


def assert_is_invariant(model, device):
    x = torch.randn(40, 300, device=device)
    whole = model(x)
    for rows in (slice(0, 1), slice(5, 7), slice(11, 30)):
        assert torch.equal(model(x[rows]), whole[rows])


def layers(device):
    return nn.Sequential(nn.Linear(300, 520), nn.ReLU(), nn.Linear(520, 10)).to(device)


def test_with_enable(device):
    with tilewright.torch.enable(batch_invariant=True):
        assert_is_invariant(layers(device), device)


def test_compiled(compiled, device):
    assert_is_invariant(compiled(layers(device), always=False, batch_invariant=True), device)
    assert "linear" not in compiled.left
