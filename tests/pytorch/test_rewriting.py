"""Which nodes go to our kernels, and that the results stay the same."""

import math
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.testing import assert_close

from tilewright.library.store import Library
from tilewright.plan.fx.sites import OPERATIONS
from tilewright.torch import backend, fused, siblings, tuning


def tanh_gelu(x, cubic=0.044715):
    return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + cubic * torch.pow(x, 3.0))))


def every_spelling(a, b, c, batch):
    return (
        functional.linear(a, b.T, c),
        functional.linear(a[0], b.T),
        torch.mm(a, b),
        a.mm(mat2=b),
        torch.addmm(c, a, b, alpha=0.5, beta=2),
        torch.addmm(c * math.nan, a, b, beta=0),
        torch.bmm(batch, batch.mT),
        torch.baddbmm(a[:, :3], batch, batch.mT),
        batch @ b,
        torch.matmul(b.T, a[1]),
        torch.ops.aten.mm.default(a, b),
        torch.tril(a, diagonal=1),
        (batch > 0).triu(-1),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_spelling_goes_to_our_kernels(compiled, dtype):
    inputs = [torch.randn(shape, dtype=dtype) for shape in ((3, 8), (8, 5), (5,), (2, 3, 8))]
    tolerance = {"atol": 0.05, "rtol": 0.02} if dtype == torch.bfloat16 else {}
    assert_close(compiled(every_spelling)(*inputs), every_spelling(*inputs), **tolerance)
    assert (len(compiled.ours), set(compiled.left) & set(OPERATIONS)) == (13, set())


@pytest.mark.parametrize(
    ("after", "activation"),
    [
        (torch.relu, "relu"),
        (nn.ReLU(inplace=True), "relu"),
        (nn.GELU(), "gelu"),
        (nn.GELU("tanh"), "gelu_tanh"),
        (lambda x: tanh_gelu(x.view(2, 2, 16)), "gelu_tanh"),
        (lambda x: x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0))), "gelu"),
        (nn.SiLU(), "silu"),
        (nn.SiLU(inplace=True), "silu"),
        (lambda x: x * torch.sigmoid(x), "silu"),
        (lambda x: x * torch.sigmoid(1.702 * x), None),
        (lambda x: tanh_gelu(x, cubic=0.0447), None),
        (lambda x: torch.relu(x) + x, None),
        (lambda x: (tanh_gelu(x), x), None),
        (lambda x: x.view(torch.int32).relu(), None),
    ],
)
def test_an_activation_is_fused_if_nothing_else_reads_the_product(compiled, after, activation):
    layer, x = nn.Linear(8, 16), torch.randint(-3, 3, (4, 8)).float()
    for parameter in layer.parameters():
        parameter.copy_((parameter * 16).round() / 16)  # Sums are then exact, in any order.
    assert_close(compiled(lambda x: after(layer(x)))(x), after(layer(x)))
    (node,) = compiled.ours
    assert node.args[7] == activation
    assert not activation or set(compiled.left) <= {"view"}


def test_a_bias_that_is_added_afterwards_is_fused_and_a_transposed_weight_is_packed(compiled):
    weight, bias, x = nn.Parameter(torch.randn(16, 8)), nn.Parameter(torch.randn(16)), torch.randn(2, 3, 8)

    def layer(x):
        return torch.relu(x @ weight.T + bias)

    assert_close(compiled(layer, pack=True)(x), layer(x))
    (node,) = compiled.ours
    assert (node.args[3], node.args[7], {"add", "relu"} & set(compiled.left)) == ([8, 16], "relu", set())


class Siblings(nn.Module):
    def __init__(self, between):
        super().__init__()
        self.layers, self.between = nn.ModuleList(nn.Linear(8, 8) for _ in range(3)), between

    def forward(self, x):
        x = x + 1
        first = self.layers[0](x).view(-1)
        self.between(x)
        return first, self.layers[1](x), self.layers[2](x)


@pytest.mark.parametrize(("between", "calls"), [(lambda x: None, 1), (lambda x: x[0].mul_(2), 2)])
def test_siblings_share_a_call_unless_their_input_changes(compiled, between, calls):
    model, x = Siblings(between), torch.randn(2, 3, 8)
    assert_close(compiled(model, pack=True)(x), model(x))
    assert len(compiled.ours) == calls


@pytest.mark.parametrize("bias", [True, False])
def test_live_siblings_are_gathered_on_every_call(with_inductor, device, monkeypatch, bias):
    if device == "cpu":
        monkeypatch.setattr(siblings, "_may_gather", lambda site: True)
    layers = nn.ModuleList(nn.Linear(16, 24, bias) for _ in range(3)).to(device)

    def model(x):
        return layers[0](x) * layers[1](x) - layers[2](x)

    fast = with_inductor(model, dynamic=True)
    for rows in (3, 11, 5):
        x = torch.randn(2, rows, 16, device=device)
        assert_close(fast(x), model(x))
        for weight in layers[1].parameters():
            weight.data.normal_(std=0.2)
    assert len(with_inductor.ours) == 1
    layers[2].weight.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="storage was freed"):
        fast(x)


def test_what_needs_gradients_stays_with_pytorch(compiled):
    model, x = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 4)), torch.randn(3, 8)
    model[0].requires_grad_(False)
    with torch.enable_grad():
        ours, theirs = (torch.autograd.grad(f(x).sum(), model[2].weight) for f in (compiled(model), model))
    assert_close(ours, theirs)
    assert (len(compiled.ours), compiled.left) == (1, ["linear"])


def test_what_our_operators_do_not_mean_is_left_alone(compiled):
    def others(x, out):
        with torch.autocast("cpu", torch.bfloat16):
            cast = x @ x
        nothing = torch.addmm(x, x * math.nan, x, alpha=0)
        return cast, x.long() @ x.long(), x.cfloat() @ x.cfloat(), torch.mm(x, x, out=out), nothing, x[:0] @ x

    x = torch.randn(4, 4)
    assert_close(compiled(others)(x, torch.empty(4, 4)), others(x, torch.empty(4, 4)), equal_nan=True)
    assert compiled.ours == []


def test_one_graph_serves_every_length(compiled):
    layer = nn.Linear(8, 8)

    def attend(x):
        return torch.tril(layer(x) @ x.mT, x.shape[1] - 4) @ x

    fast = compiled(attend, dynamic=True)
    for length in (5, 3, 19):
        x = torch.randn(2, length, 8)
        assert_close(fast(x), attend(x), atol=1e-4, rtol=1e-5)
    assert (len(compiled.graphs), len(compiled.ours)) == (1, 4)


def test_a_kernel_that_cannot_run_leaves_the_node_with_a_warning(compiled, monkeypatch):
    fused.LAUNCHER.forget()  # A warm site would pass it by.
    monkeypatch.setattr(fused.LAUNCHER, "run", lambda *_, **__: 1 / 0)
    model, x = nn.Linear(8, 8), torch.randn(3, 8)
    with pytest.warns(RuntimeWarning, match="leaves linear to PyTorch"):
        assert_close(compiled(model, always=False)(x), model(x))
    assert compiled.ours == []


def test_tuning_stores_a_winner_for_the_problem_that_then_runs(compiled, monkeypatch):
    from tilewright.backends import find_device
    from tilewright.dispatch import launcher

    loaded, original = [], launcher.load_kernel
    monkeypatch.setattr(
        launcher, "load_kernel", lambda problem, *rest: loaded.append(problem) or original(problem, *rest)
    )
    monkeypatch.setattr(tuning, "RunOptions", partial(tuning.RunOptions, trials=1))
    compiled(nn.Sequential(nn.Linear(8, 24), nn.GELU()), tune=True)(torch.randn(2, 3, 8))
    (problem,) = loaded
    assert Library().winner(problem, find_device("cpu")) is not None


@pytest.mark.parametrize("options", [{"tilewright.allways": True}, {"tilewright.pack": "no"}])
def test_a_bad_option_is_refused(options):
    with pytest.raises(ValueError, match="option"):
        backend.compile_graph(None, [], options=options)


def test_tangents_pass_through_a_compiled_model(with_inductor, device):
    model, (x, tangent) = nn.Linear(8, 4).to(device), torch.randn(2, 3, 8, device=device)

    def tangent_of(function, x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(forward_ad.make_dual(x, tangent))).tangent

    fast, expected = with_inductor(model), tangent_of(model, x)
    assert_close(fast(x), model(x))
    assert_close(tangent_of(fast, x), expected)
    assert_close(with_inductor(lambda x: tangent_of(model, x))(x), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_another_thread_can_pin_memory_during_the_race(compiled):
    done, model, x = threading.Event(), nn.Linear(512, 512).cuda(), torch.randn(64, 512, device="cuda")

    def pin():
        kept = []  # So that each is a new allocation.
        while not done.is_set() and len(kept) < 100_000:
            kept.append(torch.empty(256, pin_memory=True))
            torch.cuda.Event().query()

    with ThreadPoolExecutor(1) as pool, warnings.catch_warnings(action="error", category=RuntimeWarning):
        pinning = pool.submit(pin)
        try:
            assert_close(compiled(model, always=False)(x), model(x), atol=1e-4, rtol=1e-5)
        finally:
            done.set()
        pinning.result()


def test_the_back_end_imports_without_posix_modules():
    program = """
import builtins, torch
def without_posix(name, scope=None, *rest, original=builtins.__import__, **options):
    if name in ("resource", "fcntl", "pwd", "termios") and "tilewright" in (scope or {}).get("__name__", ""):
        raise ModuleNotFoundError(name)
    return original(name, scope, *rest, **options)
builtins.__import__ = without_posix
import tilewright.torch.backend, tilewright.backends.cpu.measure.timer, tilewright.tuning.run
"""
    subprocess.run([sys.executable, "-c", program], check=True)
