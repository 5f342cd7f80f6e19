"""A compiled training step runs its forward and its backward products on our kernels."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from tilewright.library.contents import library_winners
from tilewright.library.store import Library
from tilewright.torch import explain, tuning
from tilewright.tuning.options import RunOptions

pytestmark = pytest.mark.slow


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(8, 8).requires_grad_(False)
        self.up, self.down = nn.Linear(8, 24), nn.Linear(24, 8, bias=False)

    def forward(self, x):
        x = self.frozen(x)
        x = x + checkpoint(lambda x: self.down(self.up(x).relu()), x, use_reentrant=False)
        return torch.einsum("bik,bjk->bij", x, x).softmax(-1) @ x


def step(function, model, x):
    with torch.enable_grad():
        result = function(x)
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        return result, *torch.autograd.grad(result.float().square().mean(), trained)


def runners(part):
    return re.findall(rf"(?m)^ *{part} .* (ours|PyTorch)\b", explain())


@pytest.mark.parametrize("dynamic", [False, True])
def test_steps_follow_eager(with_inductor, device, dynamic):
    model = Block().to(device)
    fast = with_inductor(model, dynamic=dynamic, pack=True)
    for length in (5, 9, 14) if dynamic else (5, 5):
        x = torch.randn(3, length, 8, device=device)
        assert_close(step(fast, model, x), step(model, model, x))
        model.up.weight.data.mul_(-1.1)  # Only a weight that needs no gradient may be taken as frozen.
    assert runners("forward") == ["ours"] * 4
    assert runners("backward") == ["ours"] * 8


def test_products_under_autocast_are_taken(with_inductor, device):
    model, x = nn.Linear(16, 24).to(device), torch.randn(5, 16, device=device)
    with torch.autocast(device, torch.bfloat16):
        ours, theirs = (step(function, model, x) for function in (with_inductor(model), model))
    assert_close(ours, theirs, rtol=2e-2, atol=2e-3)
    assert runners("forward") + runners("backward") == ["ours"] * 2


def test_the_default_back_end_and_ours_do_not_get_each_others_code(with_inductor, monkeypatch):
    from torch._inductor.select_algorithm import extern_kernels

    from tilewright.torch.lowering import launch

    calls, model, x = [], nn.Linear(16, 24), torch.randn(5, 16)
    monkeypatch.setattr(extern_kernels, "tilewright", lambda *a, **k: calls.append(1) or launch(*a, **k))
    counts = []
    for compiler in (torch.compile, with_inductor) * 2:
        torch.compiler.reset()
        calls.clear()
        assert_close(step(compiler(model), model, x), step(model, model, x))
        counts.append(len(calls))
    assert counts == [0, 2, 0, 2]


def test_a_backward_graph_is_tuned_from_autograds_own_thread(with_inductor, monkeypatch):
    monkeypatch.setattr(tuning, "RunOptions", partial(RunOptions, trials=1))
    model, x = nn.Linear(16, 24), torch.randn(5, 16)
    with torch.enable_grad():
        loss = with_inductor(model, tune=True)(x).sum()
    with ThreadPoolExecutor(1) as pool:  # As on a GPU.
        pool.submit(loss.backward).result()
    assert_close(model.weight.grad, x.sum(0).expand(24, 16))
    assert len(library_winners(Library())) == 2
