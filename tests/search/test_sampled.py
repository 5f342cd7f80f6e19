"""Random search and TPE keep the contract of a strategy."""

import sys
from itertools import product

import pytest

import tilewright as tw
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.trial import Timing, Trial
from tilewright.search.strategies import STRATEGIES
from tilewright.search.strategy import Search

SPACE = [Candidate.of("tiled", {"rows": r, "swap": s}) for r, s in product((8, 16, 32, 64), (False, True))]
SPACE += [Candidate.of("gemv", {"rows": rows, "order": order}) for rows, order in product((1, 2, 4), "ab")]


def tried(name, budget, seed):
    search, trials = Search(SPACE, lambda _: 1.0, budget, seed=seed), {}
    while batch := STRATEGIES[name](search, trials):
        assert len(set(batch) - set(trials)) == len(batch)
        for c in batch:
            trials[c] = (
                Trial(c, "wrong") if c == SPACE[1] else Trial(c, "ok", timing=Timing(c.config["rows"], 0, 1))
            )
    return list(trials)


@pytest.mark.parametrize("name", ["random", "tpe"])
def test_a_seed_fixes_the_candidates_and_the_budget_is_met(name):
    if name == "tpe":
        pytest.importorskip("optuna")
    assert tried(name, 7, seed=1) == tried(name, 7, seed=1) != tried(name, 7, seed=2)
    assert len(tried(name, 7, seed=1)) == 7
    assert set(tried(name, 100, seed=1)) == set(SPACE)


def test_tune_takes_a_strategy():
    (case,) = tw.tune(gemm="16x32x32", backend="cpu", trials=2, strategy="random").cases
    assert case.status == "ok"
    assert case.time_us <= case.default_us


def test_a_missing_package_or_an_unknown_name_says_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(tw.UnsupportedError, match=r"pip install '\.\[optuna\]'"):
        tw.tune(gemm="8x8x8", backend="cpu", strategy="tpe")
    with pytest.raises(tw.InputError, match="'default', 'random' or 'tpe', not 'best'"):
        tw.tune(gemm="8x8x8", backend="cpu", strategy="best")
