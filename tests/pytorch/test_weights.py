"""Packed weights are made once, and follow every change."""

import gc
import os

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tilewright.torch import constants, fused


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.last = nn.Linear(24, 16), nn.Linear(24, 16), nn.Linear(16, 5)

    def forward(self, x):
        return self.last(self.left(x) * self.right(x))


@pytest.fixture
def packs(monkeypatch):
    made, original = [], constants.packed_contents
    monkeypatch.setattr(
        constants, "packed_contents", lambda w, *rest: made.append(w.shape) or original(w, *rest)
    )
    return made


CHANGES = {
    "in place": lambda layer: layer.weight[3, 7].add_(1),
    "state dict": lambda layer: layer.load_state_dict(nn.Linear(24, 16).state_dict()),
    "new data": lambda layer: setattr(layer.weight, "data", torch.randn(16, 24)),
    "through data": lambda layer: layer.weight.data.mul_(2),
    "new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(torch.randn(16, 24))),
    "moved to shared memory": lambda layer: layer.share_memory().weight.data.neg_(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_weight_is_packed_once_and_again_when_it_changes(compiled, packs, change):
    model, x = Pair(), torch.randn(3, 24)
    fast = compiled(model)
    for rows in (3, 3, 2):
        assert_close(fast(x[:rows]), model(x[:rows]))
    assert packs == [(2, 16, 24), (5, 16)]
    CHANGES[change](model.right)
    for _ in range(2):
        assert_close(fast(x), model(x), atol=1e-4, rtol=1e-5)
    assert packs[2:] == [(2, 16, 24)]


def test_a_refreshed_constant_keeps_its_address_in_and_out_of_inference_mode(compiled):
    model, x = Pair(), torch.randn(3, 24)
    fast, before = compiled(model), set(constants._constants)
    with torch.inference_mode():
        fast(x)
    addresses = {
        key: each.value.data_ptr() for key, each in constants._constants.items() if key not in before
    }
    for parameter in model.parameters():
        parameter.mul_(2)
    assert_close(fast(x), model(x))
    assert len(addresses) == 3
    assert addresses == {key: constants._constants[key].value.data_ptr() for key in addresses}


def test_instances_share_a_graph_and_their_constants_go_with_them(compiled):
    fast, x = compiled(lambda model, x: model(x)), torch.randn(3, 24)
    first, second = Pair(), Pair()
    assert_close(fast(first, x), first(x))
    known = set(constants._constants)
    assert_close(fast(second, x), second(x))
    assert (len(compiled.graphs), len(set(constants._constants) - known)) == (1, 3)
    del second
    gc.collect()
    assert set(constants._constants) <= known


def test_a_weight_that_the_graph_changes_is_not_packed(compiled, packs):
    weight, x = nn.Parameter(torch.randn(8, 8)), torch.randn(3, 8)

    def step(x):
        weight[0].mul_(2)
        return x @ weight

    fast = compiled(step)
    for _ in range(2):
        assert_close(fast(x), x @ weight)
    assert (packs, len(compiled.ours)) == ([], 1)


def test_weights_are_read_in_place_if_asked_or_if_they_have_no_version(compiled, packs):
    with torch.inference_mode():
        frozen, x = nn.Linear(8, 4), torch.randn(3, 8)
        assert_close(compiled(frozen)(x), frozen(x))
    model = nn.Linear(8, 6)
    assert_close(compiled(model, pack=False)(x), model(x))
    assert (packs, len(compiled.ours)) == ([], 2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_cuda_back_end_runs_the_same_graph(compiled, monkeypatch, dtype):
    """On a GPU, or else in Triton's interpreter."""
    pytest.importorskip("triton")
    device = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"
    monkeypatch.setattr(fused, "backend_for", lambda tensor: "cuda")
    model, x = Pair().to(device, dtype), torch.randn(2, 3, 24, device=device, dtype=dtype)
    fast, tolerance = compiled(model), {"atol": 0.02, "rtol": 0.02} if dtype == torch.bfloat16 else {}
    for _ in range(2):
        assert_close(fast(x), model(x), **tolerance)
        model.left.weight.neg_()
    assert len(compiled.ours) == 2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("always", [True, False])
def test_cuda_graphs_follow_weights_and_lengths(always):
    from tilewright.torch.backend import compile_graph

    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    model = Pair().cuda()
    fast = torch.compile(
        model, backend=compile_graph, options={"triton.cudagraphs": True, "tilewright.always": always}
    )
    with torch.no_grad():
        for rows in (3, 3, 3, 3, 40, 40, 40, 7, 3):
            model.left.weight.mul_(-1.01)
            x = torch.randn(rows, 24, device="cuda")
            assert_close(fast(x), model(x))
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
