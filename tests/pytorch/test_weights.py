"""Weights are read live. Frozen ones are packed once, and again when they are seen to change."""

import copy
import gc
import os
import random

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


def step_of(optimiser):
    """Changes one element of each parameter, which no sample is likely to hold."""
    for parameter in optimiser.param_groups[0]["params"]:
        parameter.grad = torch.zeros_like(parameter)
        parameter.grad.view(-1)[min(29, parameter.numel() - 1)] = 1
    optimiser.param_groups[0]["weight_decay"] = 0
    optimiser.step()


CHANGES = {
    "in place": lambda layer: layer.weight[3, 7].add_(1),
    "state dict": lambda layer: layer.load_state_dict(nn.Linear(24, 16).state_dict()),
    "new data": lambda layer: setattr(layer.weight, "data", torch.randn(16, 24)),
    "through data": lambda layer: layer.weight.data.mul_(2),
    "new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(torch.randn(16, 24))),
    "fused optimiser": lambda layer: step_of(torch.optim.AdamW(layer.parameters(), lr=0.1, fused=True)),
    "swapped": lambda layer: torch.utils.swap_tensors(layer.weight, nn.Parameter(torch.randn(16, 24))),
    "moved to shared memory": lambda layer: layer.share_memory().weight.data.neg_(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_weight_is_packed_once_and_again_when_it_changes(compiled, packs, change):
    model, x = Pair(), torch.randn(3, 24)
    fast = compiled(model, pack=True)
    for rows in (3, 3, 2):
        assert_close(fast(x[:rows]), model(x[:rows]))
    assert packs == [(2, 16, 24), (5, 16)]
    CHANGES[change](model.right)
    for _ in range(2):
        assert_close(fast(x), model(x), atol=1e-4, rtol=1e-5)
    assert packs[2:] == [(2, 16, 24)]


def test_a_refreshed_constant_keeps_its_address_in_and_out_of_inference_mode(compiled):
    model, x = Pair(), torch.randn(3, 24)
    fast, before = compiled(model, pack=True), set(constants._constants)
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
    fast, x = compiled(lambda model, x: model(x), pack=True), torch.randn(3, 24)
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

    fast = compiled(step, pack=True)
    for _ in range(2):
        assert_close(fast(x), x @ weight)
    assert (packs, len(compiled.ours)) == ([], 1)


def test_weights_are_read_in_place_unless_frozen_and_with_a_version(compiled, packs):
    with torch.inference_mode():
        frozen, x = nn.Linear(8, 4), torch.randn(3, 8)
        assert_close(compiled(frozen, pack=True)(x), frozen(x))
    model = nn.Linear(8, 6)
    assert_close(compiled(model)(x), model(x))
    assert (packs, len(compiled.ours)) == ([], 2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_cuda_back_end_runs_the_same_graph(compiled, monkeypatch, dtype):
    """On a GPU, or else in Triton's interpreter."""
    pytest.importorskip("triton")
    device = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"
    monkeypatch.setattr(fused, "backend_of", lambda tensor: "cuda")
    model, x = Pair().to(device, dtype), torch.randn(2, 3, 24, device=device, dtype=dtype)
    fast, tolerance = (
        compiled(model, pack=True),
        {"atol": 0.02, "rtol": 0.02} if dtype == torch.bfloat16 else {},
    )
    for _ in range(2):
        assert_close(fast(x), model(x), **tolerance)
        model.left.weight.neg_()
    assert len(compiled.ours) == (2 if dtype == torch.float32 else 3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_16_bit_weight_is_packed_only_if_its_rows_are_out_of_line(compiled, packs, dtype):
    model = nn.Sequential(Pair(), nn.Linear(5, 8)).to(dtype)
    x = torch.randn(3, 24, dtype=dtype)
    assert_close(compiled(model, pack=True)(x), model(x), atol=0.02, rtol=0.02)
    assert (packs, len(compiled.ours)) == ([(8, 5)], 4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("always", "pack"), [(True, True), (True, False), (False, False)])
def test_cuda_graphs_follow_weights_and_lengths(always, pack):
    from tilewright.torch.backend import compile_graph

    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    model = Pair().cuda()
    fast = torch.compile(
        model,
        backend=compile_graph,
        options={"triton.cudagraphs": True, "tilewright.always": always, "tilewright.pack": pack},
    )
    with torch.no_grad():
        for rows in (3, 3, 3, 3, 40, 40, 40, 7, 3):
            model.left.weight.mul_(-1.01)
            x = torch.randn(rows, 24, device="cuda")
            assert_close(fast(x), model(x))
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


def free_and_restore(weight):
    """As FSDP does between two uses."""
    if not weight.untyped_storage().resizable():  # PyTorch's own rule, after `numpy()`.
        return
    size, values = weight.untyped_storage().nbytes(), -weight.detach().clone()
    weight.untyped_storage().resize_(0)
    weight.untyped_storage().resize_(size)
    weight.data.copy_(values)


def through_numpy(weight):
    if weight.is_cpu:
        weight.detach().numpy()[1] += 1


UNSEEN = [
    lambda layer: layer.weight.data.add_(0.01),
    lambda layer: layer.weight.data[7].fill_(1),
    lambda layer: layer.bias.data[3].fill_(5),
    lambda layer: through_numpy(layer.weight),
    lambda layer: free_and_restore(layer.weight),
    lambda layer: step_of(torch.optim.AdamW(layer.parameters(), lr=0.1, fused=True)),
    lambda layer: layer.weight.mul_(-1),
    lambda layer: setattr(layer.weight, "data", torch.randn_like(layer.weight)),
    lambda layer: torch.utils.swap_tensors(layer.bias, nn.Parameter(torch.randn_like(layer.bias))),
]


@pytest.mark.parametrize("seed", range(3))
def test_any_writes_between_and_within_calls_give_eagers_answer(compiled, device, seed):
    def forward(model, alias, x):
        before = model(x)
        alias[2] += 0.125
        return before + model(x)

    ours, draw = Pair().to(device), random.Random(seed)
    eager, fast = copy.deepcopy(ours), compiled(forward)
    for _ in range(20):
        change, part, x = (
            draw.choice(UNSEEN),
            draw.choice(["left", "right"]),
            torch.randn(3, 24, device=device),
        )
        results, state = [], draw.getrandbits(32)
        for model, function in ((ours, fast), (eager, forward)):
            torch.manual_seed(state)
            change(getattr(model, part))
            results.append(function(model, model.left.weight.data, x))
        assert_close(*results, atol=1e-3, rtol=1e-4)
    assert compiled.ours


def test_a_frozen_weight_that_the_graph_changes_through_an_alias_is_read_live(compiled, packs):
    layer, x = nn.Linear(24, 16), torch.randn(3, 24)

    def forward(alias, x):
        alias[7] += 1
        return layer(x)

    assert_close(compiled(forward, pack=True)(layer.weight.data, x), layer(x))
    assert (packs, len(compiled.ours)) == ([], 1)


def test_a_bias_is_not_read_before_a_write_to_it(compiled):
    def forward(x, weight, bias, alias):
        product = x @ weight
        alias.add_(1)
        return product + bias

    x, weight, bias = torch.randn(3, 8), torch.randn(8, 5), torch.randn(5)
    assert_close(compiled(forward)(x, weight, bias, bias.data), x @ weight + bias)


@pytest.mark.parametrize("way", ["option", "config"])
def test_inductors_freezing_packs_the_weights(with_inductor, device, packs, way):
    from tilewright.torch.backend import compile_graph

    model, x = Pair().to(device).eval(), torch.randn(3, 24, device=device)
    options = {"tilewright.always": True} | ({"freezing": True} if way == "option" else {})
    with torch._inductor.config.patch(freezing=way == "config"):
        fast = torch.compile(model, backend=compile_graph, options=options)
        for _ in range(2):
            assert_close(fast(x), model(x))
            model.left.weight.neg_()
    assert packs == [(2, 16, 24), (5, 16), (2, 16, 24)]


@pytest.mark.parametrize("pack", [False, True])
def test_weights_and_results_can_still_be_resized_and_swapped(compiled, device, pack):
    model, x = Pair().to(device), torch.randn(3, 24, device=device)
    fast = compiled(model, pack=pack)
    for tensor in (x, fast(x), *model.parameters()):
        assert tensor.untyped_storage().resizable()
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        model.load_state_dict(Pair().state_dict())
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    assert_close(fast(x), model(x))
    model.left.weight.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="storage was freed"):
        fast(x)
