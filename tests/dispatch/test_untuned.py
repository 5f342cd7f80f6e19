"""Dispatch for problems that the user never tuned, and the record of a program's calls."""

import json
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from cuda_devices import H100, gemm

import tilewright as tw
from tilewright.backends.cuda.backend import BACKEND
from tilewright.dispatch.choice import explained_choice
from tilewright.dispatch.dispatcher import forget_choices
from tilewright.formats.loading import load_cases
from tilewright.formats.selection import Selection
from tilewright.kernel.trial import Trial
from tilewright.library import known
from tilewright.library.ledger import Ledger
from tilewright.library.rows import DeviceModel
from tilewright.library.store import Library
from tilewright.library.text import winners_text
from tilewright.library.winners import Winner
from tilewright.problem.keys import problem_key

TUNED = gemm("f16", 512, 2048, 1024)
LEADER, _, RUNNER_UP = BACKEND.ranked(TUNED, H100)[:3]


@pytest.fixture(autouse=True)
def ship(tmp_path, monkeypatch):
    monkeypatch.setattr(known, "SHIPPED", tmp_path)

    def ship(candidate):
        winner = Winner(
            DeviceModel.of(H100), problem_key(TUNED), candidate, 1, "", "", "", "2030-01-01 00:00:00"
        )
        (tmp_path / "cuda-sm_90.jsonl").write_text(winners_text([winner]))

    return ship


def store(candidate):
    with closing(Ledger(Library(), H100)) as ledger:
        ledger.store_winner(TUNED, candidate, "", 1.0)


def choice(problem, device=H100):
    return explained_choice(BACKEND, problem, device, Library())


def test_a_near_winner_is_followed_and_named():
    near = gemm("f16", 500, 2048, 1024)
    assert choice(near).reason == "the cost model's leader"
    store(RUNNER_UP)
    assert choice(near).candidate == RUNNER_UP
    assert "512×2048×1024" in choice(near).reason


@pytest.mark.parametrize("far", [gemm("f16", 8, 2048, 1024), gemm("f32", 512, 2048, 1024)])
def test_a_far_winner_is_not(far):
    store(RUNNER_UP)
    assert choice(far).reason == "the cost model's leader"


def test_a_near_winner_that_the_cost_model_rules_out_is_not():
    store(BACKEND.ranked(TUNED, H100)[-1])
    assert choice(gemm("f16", 500, 2048, 1024)).reason == "the cost model's leader"


def test_a_shipped_winner_serves_its_architecture_until_the_user_has_one(ship):
    ship(RUNNER_UP)
    assert choice(TUNED, replace(H100, name="H200", driver="later")).candidate == RUNNER_UP
    assert "ships" not in choice(TUNED, replace(H100, units=114)).reason
    store(LEADER)
    assert choice(TUNED).candidate == LEADER


def test_a_kernel_that_was_wrong_here_is_never_picked(ship):
    ship(RUNNER_UP)
    with closing(Ledger(Library(), H100)) as ledger:
        for candidate in (LEADER, RUNNER_UP):
            ledger.record(TUNED, Trial(candidate, "wrong"), "")
    assert choice(TUNED).candidate not in (LEADER, RUNNER_UP)


def test_a_growing_m_needs_few_compilations():
    problems = [gemm("f16", m, 2048, 1024) for m in range(257, 513, 5)]
    assert len({BACKEND.compile_key(p, choice(p).candidate, H100) for p in problems}) <= 6


def test_recorded_calls_tune_as_a_suite_whose_winners_the_program_then_gets(tmp_path, monkeypatch, caplog):
    path, a = tmp_path / "calls", np.ones((6, 32), np.float32)

    def program():
        forget_choices()
        tw.gemm(a, a, trans_b=True)
        tw.gemm(a[:, ::2], a[:, :16], trans_b=True, out=np.empty((6, 6), np.float32).T)
        tw.matmul_integer(a.astype("uint8"), tw.pack(a.T.astype("int8")), 3)
        tw.trilu(a, upper=False)
        tw.trilu(a[:0])

    with monkeypatch.context() as recording:
        recording.setenv("TILEWRIGHT_RECORD", str(path))
        program()
        program()
    names = [case.name for case in tw.tune(path, backend="cpu", trials=1).cases]
    assert names == [
        "Gemm-float32-6x6x32",
        "Gemm-float32-6x6x16",
        "MatMulInteger-uint8-6x6x32",
        "Trilu-float32-6x32",
    ]
    with caplog.at_level("DEBUG", "tilewright.dispatch"):
        program()
    assert [record.args[-1] for record in caplog.records] == ["the library's winner"] * 4


def test_recording_leaves_another_file_alone(tmp_path, monkeypatch):
    (path := tmp_path / "notes").write_text("mine")
    monkeypatch.setenv("TILEWRIGHT_RECORD", str(path))
    forget_choices()
    with pytest.warns(RuntimeWarning, match="it holds something else"):
        assert tw.matmul(np.ones((1, 2)), np.ones((2, 1))) == 2
    assert path.read_text() == "mine"


def test_a_recording_from_a_later_release_is_refused_by_line(tmp_path):
    (path := tmp_path / "calls").write_text("\n" + json.dumps({"tilewright": "call", "format": 2}))
    with pytest.raises(tw.InputError, match="line 2: has format 2"):
        load_cases([path], Selection())


def test_bench_says_why_it_ran_a_kernel():
    (case,) = tw.bench(gemm="8x8x8", backend="cpu").cases
    assert case.choice == "the cost model's leader"
