"""`tilewright.torch.tune` and `explain`."""

import re
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tilewright.backends import find_device
from tilewright.dispatch import launcher
from tilewright.library.store import Library
from tilewright.torch import explain, tune, tuning


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(8, 16).requires_grad_(False), nn.Linear(8, 4)])

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            cast = x @ x.T
        others = x.long() @ x.long().T, torch.einsum("ik,jk->ij", x, x), x[:0] @ x.T
        return cast, self.layers[0](x), self.layers[1](x), *others


def test_explain_names_every_product_with_who_runs_it_and_why(compiled):
    assert explain().startswith("No graph")
    with torch.enable_grad():
        compiled(Mixed())(torch.randn(3, 8))
    heading, _, *lines = explain().splitlines()
    assert heading == "Graph 1: 1 of 6 products run on our kernels"
    expected = [
        "PyTorch .*autocast",
        "PyTorch .*int64",
        "PyTorch .*einsum",
        "PyTorch .*empty",
        "layers.0: linear +3×16×8 +float32 +ours, in place +tilewright.always",
        "layers.1: linear +3×4×8 +float32 +PyTorch +it needs gradients",
    ]
    assert [line for line, pattern in zip(lines, expected, strict=True) if not re.search(pattern, line)] == []


@pytest.mark.parametrize(
    ("shapes", "rows"),
    [
        ([(2, 5)], [10]),
        ([(1, 5), (1, 40)], [5, 8, 16, 32, 40]),
        ([(2, 3), (2, 5), (3, 5)], [6, 8, 10, 15]),
        ([(1, length) for length in range(20, 70)], [20, 32, 64, 69]),
    ],
)
def test_tune_covers_the_rows_that_were_met(compiled, monkeypatch, shapes, rows):
    monkeypatch.setattr(
        tuning, "run_cases", lambda mode, cases, options: SimpleNamespace(interrupted=False, cases=cases)
    )
    fast = compiled(nn.Linear(8, 8))
    for shape in shapes:
        fast(torch.randn(*shape, 8))
    assert sorted(case.problem.m for case in tune()) == rows


def test_tune_stores_winners_for_the_problems_that_then_run(compiled, monkeypatch):
    model, loaded, original = nn.Sequential(nn.Linear(8, 24), nn.GELU()), [], launcher.load_kernel
    fast, inputs = compiled(model), [torch.randn(2, length, 8) for length in (3, 4)]
    for x in inputs:
        fast(x)
    assert "it has met 8 to 8 rows" in explain()
    assert [result.status for result in tune(trials=1, time_limit="5m")] == ["ok"] * 2
    monkeypatch.setattr(
        launcher, "load_kernel", lambda problem, *rest: loaded.append(problem) or original(problem, *rest)
    )
    for x in inputs:
        assert_close(fast(x), model(x))
    assert [Library().winner(problem, find_device("cpu")) is not None for problem in loaded] == [True] * 2
    assert len(compiled.graphs) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "nothing to tune"), ({"trials": 0}, "at least 1"), ({"time_limit": "soon"}, "not a duration")],
)
def test_tune_says_what_is_wrong(compiled, options, message):
    with pytest.raises(ValueError, match=message):
        tune(**options)
