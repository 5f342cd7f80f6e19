"""Inductor's code launches our kernels itself."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from tilewright.dispatch.dispatcher import forget_choices
from tilewright.dispatch.launcher import LAUNCHER
from tilewright.torch.direct import launch, site_of
from tilewright.torch.fused import Settings

LINEAR = Settings([], True, 1.0, 1.0, None, "full")


def called(a, weight, bias):
    site = site_of(LINEAR, dict.fromkeys(("a", "b", "bias"), a.dtype), a)
    launch(a, weight, bias, site=site, out=(out := a.new_empty(len(a), len(weight))))
    return out


def test_a_warm_graph_passes_neither_the_dispatcher_nor_the_launcher(with_inductor, device, monkeypatch):
    model = nn.Sequential(nn.Linear(16, 24), nn.ReLU(), nn.Linear(24, 8, bias=False)).to(device)
    fast, inputs = (
        with_inductor(model, dynamic=True),
        [torch.randn(n, 16, device=device) for n in range(2, 12)],
    )
    for x in inputs * 2:
        fast(x)
    monkeypatch.setattr(LAUNCHER, "run", None)
    model[0].weight.data.neg_()
    for x in inputs:
        assert_close(fast(x), model(x))
    assert len(with_inductor.ours) == 2


def test_one_site_tells_layouts_apart(device):
    memory, weight, bias = (torch.randn(shape, device=device) for shape in ((200,), (8, 8), (16,)))
    rows = memory[:64].view(8, 8), memory[1:65].view(8, 8), memory[:64].view(8, 8).T, memory[:40].view(5, 8)
    calls = [(a, weight, bias[:8]) for a in rows]
    calls += [
        (rows[0], weight.T, bias[:8]),
        *((rows[0], weight, x) for x in (bias[::2], bias[1:9], bias[:1])),
    ]
    for call in calls * 3:
        assert_close(called(*call), functional.linear(*call))


def test_a_weight_whose_storage_was_freed_is_an_error():
    a, weight, bias = torch.randn(3, 8), torch.randn(4, 8), torch.randn(4)
    for _ in range(3):
        called(a, weight, bias)
    weight.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="freed"):
        called(a, weight, bias)


def test_tuning_reaches_a_site_that_is_warm():
    for _ in range(3):
        called(torch.randn(3, 8), torch.randn(4, 8), torch.randn(4))
    assert LAUNCHER.noted
    forget_choices()
    assert not LAUNCHER.noted


@pytest.mark.slow
def test_a_cpp_wrapper_calls_the_op(with_inductor):
    model, x = nn.Linear(16, 24), torch.randn(3, 16)
    with torch._inductor.config.patch(cpp_wrapper=True):
        assert_close(with_inductor(model)(x), model(x))
    assert len(with_inductor.ours) == 1
