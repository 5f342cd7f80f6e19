"""`enable`: PyTorch's own operators on our kernels, with every layer above them as it was."""

import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from tilewright.dispatch.launcher import LAUNCHER
from tilewright.torch import disable, eager, enable, explain, overrides, selection, tune, tuning
from tilewright.torch.race import Race
from tilewright.torch.records import RECORDS


@pytest.fixture(autouse=True)
def ours(monkeypatch):
    """The options of each call that came to our kernels."""
    calls = []

    def run(options, *rest):
        calls.append(options)
        return LAUNCHER.run(options, *rest)

    monkeypatch.setattr(eager, "LAUNCHER", SimpleNamespace(run=run))
    RECORDS.clear()  # Those of earlier tests' graphs.
    return calls


@pytest.fixture
def races(monkeypatch):
    """Stands for the clock."""
    races = SimpleNamespace(ours_us=1000, theirs_us=11_010, run=[])

    def times(self):
        races.run.append(self._contest)
        return {"in place": [races.ours_us], "PyTorch": [races.theirs_us]}

    monkeypatch.setattr(Race, "times", times)
    monkeypatch.setattr(selection, "threads_are_free", lambda: True)
    return races


def residual_loss(model, x):
    """It has second derivatives in it, as a physics-informed network's has."""
    x = x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    (curvature,) = torch.autograd.grad(slope[:, 0].sum(), x, create_graph=True)
    return torch.autograd.grad((curvature[:, 0] + slope[:, 1]).square().mean(), model[0].weight)


def under_autocast(model, x):
    with torch.autocast(x.device.type, torch.bfloat16):
        y = model(x)
    return y, torch.autograd.grad(y.sum(), model[0].weight)[0].bfloat16()


def in_inference_mode(model, x):
    with torch.inference_mode():
        return model(x)


def with_flops_counted(model, x):
    with FlopCounterMode(display=False) as counter:
        return model(x), counter.get_total_flops()


def on_another_thread(model, x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(model, x).result()


USES = {
    "einsum": lambda model, x: torch.einsum("bik,bjk->bij", x.view(3, 4, 8), x.view(3, 4, 8).cos()),
    "backward": lambda model, x: torch.autograd.grad(model(x).square().sum(), list(model.parameters())),
    "double backward": residual_loss,
    "vmap": lambda model, x: torch.func.vmap(torch.func.grad(lambda row: model(row).sum()))(x.view(3, 4, 8)),
    "jvp": lambda model, x: torch.func.jvp(model, (x,), (x.flip(0),)),
    "checkpoint": lambda model, x: torch.autograd.grad(
        checkpoint(model, x, use_reentrant=False).sum(), model[0].weight
    ),
    "autocast": under_autocast,
    "inference mode": in_inference_mode,
    "dispatch mode": with_flops_counted,
    "thread": on_another_thread,
    "negative view": lambda model, x: torch.complex(x, x.cos()).conj().imag @ x.T,
    "complex": lambda model, x: torch.addmm(z := x[:8] + 1j * x[4:], z.mH, z.conj(), alpha=0.5j, beta=1 - 2j),
    "beta 0": lambda model, x: torch.addmm(x[:, :1] * math.nan, x, x.T, beta=0, alpha=-0.3),
    "factors": lambda model, x: torch.baddbmm(x[0, :4], *[x.view(6, 4, 4)] * 2, beta=2, alpha=0.5),
    "out": lambda model, x: torch.mm(x, x.T, out=x.new_empty(12, 12)),
    "out is the bias": lambda model, x: torch.addmm(c := x.cos(), x, x[:8], out=c),
}


@pytest.mark.parametrize("use", USES)
def test_what_lies_above_the_kernels_works_as_before(ours, device, use):
    model = nn.Sequential(nn.Linear(8, 24), nn.Tanh(), nn.Linear(24, 5)).to(device)
    x = torch.randn(12, 8, device=device)
    expected = USES[use](model, x)
    with enable(always=True):
        for _ in range(2):
            assert_close(USES[use](model, x), expected)
    assert ours


class Tagged(torch.Tensor):
    pass


LEFT = {
    "alpha 0": lambda x: torch.addmm(x, x * math.nan, x, alpha=0),
    "integers": lambda x: (x * 9).long() @ (x * 9).long(),
    "empty": lambda x: torch.addmm(x, x[:, :0], x[:0], beta=2),
    "sparse": lambda x: x.relu().to_sparse() @ x,
    "subclass": lambda x: x.as_subclass(Tagged) @ x,
    "out is resized": lambda x: torch.mm(x, x, out=x.new_empty(0)),
    "out is transposed": lambda x: torch.mm(x, x, out=torch.empty_like(x).T),
}


@pytest.mark.parametrize("call", LEFT)
def test_what_our_kernels_do_not_mean_stays_with_pytorch(ours, call):
    expected = LEFT[call](x := torch.randn(6, 6))
    with enable(always=True):
        assert_close(result := LEFT[call](x), expected, rtol=0, atol=0)
    assert (type(result), ours) == (type(expected), [])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch.mm(x, x[:3]),
        lambda x: torch.mm(x, x.double()),
        lambda x: torch.mm(x[None], x),
        lambda x: torch.mm(x, x[0, 0]),
        lambda x: torch.bmm(x[None], x.expand(2, 6, 6)),
        lambda x: torch.addmm(x[0, :5], x, x),
        lambda x: torch.addmm(x[0, :5], x, x, beta=0),
        lambda x: torch.addmm(x[None], x, x),
        lambda x: torch.addmm(x, x, x, alpha=1j),
        lambda x: torch.addmm(x, x, x, alpha=1e60),
        lambda x: torch.mm(x, x, out=x.double()),
    ],
)
def test_errors_are_pytorchs_own(call):
    with pytest.raises(RuntimeError) as expected:
        call(x := torch.randn(6, 6))
    with enable(always=True), pytest.raises(RuntimeError) as raised:
        call(x)
    assert str(raised.value) == str(expected.value)


def test_blocks_nest_and_put_back_what_was_there(ours, recwarn):
    def is_ours():
        ours.clear()
        torch.randn(3, 4) @ torch.randn(4, 5)
        return bool(ours)

    seen = [is_ours()]
    enable(always=True)
    with disable():
        seen.append(is_ours())
        with pytest.raises(KeyError), enable(always=True):
            raise KeyError(seen.append(is_ours()))
        seen.append(is_ours())
    with enable(always=True):
        pass
    seen.append(is_ours())
    disable()
    assert [*seen, is_ours()] == [False, False, True, False, True, False]
    assert not recwarn


def product(m, n, k):
    a, b = torch.randn(m, k), torch.randn(k, n)
    assert_close(a @ b, (a[:, :, None] * b).sum(1), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("theirs_us", "calls"), [(2000, 2), (1005, 0), (900, 0)])
def test_only_a_large_product_that_gains_is_taken(ours, races, theirs_us, calls):
    races.theirs_us = theirs_us
    with enable():
        for size in (16, 128, 16, 128):
            product(size, size, size)
    assert (len(races.run), len(ours)) == (1, calls)
    assert f"enable(): {calls // 2} of 1 kinds" in explain()


def test_sizes_that_change_share_a_race_and_wait_until_they_pay(ours, races):
    with enable():
        for k in range(131, 151, 2):
            product(100, 100, k)
        assert len(ours) == 4
        for m in range(101, 111):
            product(m, 100, 131)
        assert len(ours) == 14
        for _ in range(4):  # Each gains a quarter of what a new depth costs, and it was met once.
            product(100, 100, 149)
    assert (len(races.run), len(ours)) == (1, 16)


def test_a_verdict_is_kept_for_the_next_process(races):
    with enable():
        for _ in range(2):
            product(128, 128, 128)
            overrides.RACED.forget()
    assert len(races.run) == 1


def test_deterministic_algorithms_leave_nothing_to_a_race(ours, races):
    torch.use_deterministic_algorithms(True)
    try:
        with enable():
            product(128, 128, 128)
    finally:
        torch.use_deterministic_algorithms(False)
    assert (races.run, ours) == ([], [])


def test_a_race_in_a_backward_pass_leaves_the_step_as_it_is(device):
    model, x = nn.Linear(128, 96).to(device), torch.randn(2, 64, 128, device=device, requires_grad=True)
    expected = torch.autograd.grad(model(x).square().mean(), (x, model.weight))
    numbers = torch.get_rng_state()
    with enable():
        assert_close(torch.autograd.grad(model(x).square().mean(), (x, model.weight)), expected)
    assert torch.equal(torch.get_rng_state(), numbers)
    assert explain().count("(raced") == 3


def test_tune_takes_what_was_met(races, monkeypatch):
    monkeypatch.setattr(
        tuning, "run_cases", lambda mode, cases, options: SimpleNamespace(interrupted=False, cases=cases)
    )
    with enable():
        product(128, 96, 100)
    assert [case.sizes for case in tune()] == ["128×96×100"]
    assert not overrides.RACED.cohorts


def test_dynamo_does_not_trace_the_kernel(ours):
    @torch.compiler.disable(recursive=False)
    def skipped(x):
        return x @ x

    graphs, x = [], torch.randn(6, 6)
    fast = torch.compile(lambda x: skipped(x), backend=lambda module, inputs: graphs.append(module) or module)
    counters = deepcopy(torch._dynamo.utils.counters["frames"])
    with enable(always=True):
        result = fast(x)
    assert_close(result, x @ x)
    assert (len(ours), graphs) == (1, [])
    assert torch._dynamo.utils.counters["frames"]["total"] - counters["total"] <= 2


def test_tf32_is_used_only_where_it_is_asked_for(ours, device, request):
    x, settings = torch.randn(64, 64, device=device), torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, settings, "fp32_precision", settings.fp32_precision))
    with enable(always=True):
        for setting in ("ieee", "tf32"):
            settings.fp32_precision = setting
            x @ x
    assert [options[5] for options in ours] == ["full", "tf32" if device == "cuda" else "full"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("warm", [False, True])
def test_a_cuda_graph_captures_it(warm):
    a, b = torch.randn(2, 2048, 2048, device="cuda")
    a @ b
    with enable():
        for _ in range(warm):
            a @ b
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = a @ b
    a.normal_()
    graph.replay()
    assert_close(result, a @ b, rtol=1e-4, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_the_default_compiler_gains_too(ours, device, mode):
    model, x = nn.Linear(512, 512).to(device), torch.randn(4096, 512, device=device)
    with torch.no_grad():
        expected, fast = model(x), torch.compile(model, mode=mode)
        with enable(always=device == "cpu"):
            for _ in range(3):
                assert_close(fast(x), expected)
    assert ours


@pytest.mark.slow
def test_it_needs_no_compiler():
    program = (
        "import sys, torch, tilewright.torch; tilewright.torch.enable(); x = torch.randn(256, 256); x @ x;"
        "print(tilewright.torch.explain(), 'torch._inductor.compile_fx' in sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert ("(raced" in run.stdout, run.stdout.split()[-1], run.stderr) == (True, "False", "")


@pytest.mark.slow
def test_pytorchs_own_samples(device):
    pytest.importorskip("expecttest")
    command = [sys.executable, Path(__file__).with_name("opinfo_samples.py"), device]
    parts = 11 if device == "cuda" else 1

    def count(part):
        run = subprocess.run([*command, str(part), str(parts)], capture_output=True, text=True)
        assert run.returncode == 0, run.stderr[-4000:]
        return int(run.stdout)

    with ThreadPoolExecutor(parts) as threads:
        assert sum(threads.map(count, range(parts))) > 500
