"""The order of compiling and timing, budgets, time limits and progress."""

import time
from dataclasses import replace

import pytest
from planted_backend import DEVICE, Plant, gemm_case

from tilewright.backends import backend_named
from tilewright.problem.case import Case
from tilewright.problem.dtypes import BFLOAT16, FLOAT16, FLOAT32
from tilewright.problem.errors import InputError
from tilewright.problem.signature import Layout, Signature
from tilewright.tuning.budget import Effort, TimeLimit, TimeShares, expected_effort
from tilewright.tuning.options import RunOptions, parse_duration
from tilewright.tuning.results import describe

# Their kernels differ, so each needs compilations of its own.
CASES = [gemm_case(dtype.name, dtype=dtype) for dtype in (FLOAT32, FLOAT16, BFLOAT16)]


def compiled_while_timing(plant):
    running = {"compile": 0, "trial": 0}
    changes = {
        "compile": ("compile", 1),
        "compiled": ("compile", -1),
        "trial": ("trial", 1),
        "timed": ("trial", -1),
    }
    for event, _, _ in plant.events():
        if event in changes:
            activity, step = changes[event]
            running[activity] += step
            if all(running.values()):
                return True
    return False


def test_a_gpu_is_timed_while_later_cases_compile(tmp_path):
    plant = Plant(tmp_path, tiles=3, rendezvous=(BFLOAT16, 3))
    assert [row.trials for row in plant.run("tune", CASES).cases] == [3] * 3
    assert compiled_while_timing(plant)


def test_the_host_is_timed_only_while_nothing_compiles_and_sets_each_case_up_once(tmp_path):
    plant = Plant(tmp_path, tiles=20, runs_on_host=True, trial_s=0.01, compile_s=0.02)
    assert [row.trials for row in plant.run("tune", CASES).cases] == [12] * 3
    assert not compiled_while_timing(plant)
    assert plant.subjects("setup") == [case.name for case in CASES]


def test_a_time_limit_cuts_the_searches_and_keeps_every_case(tmp_path):
    plant = Plant(tmp_path, tiles=90, trial_s=0.1)
    result = plant.run("tune", CASES, trials=90, time_limit_s=6.0)
    assert [row.status for row in result.cases] == ["ok"] * 3
    assert all(1 <= row.trials < 50 for row in result.cases)


def test_cases_that_the_time_limit_leaves_out_are_skipped(tmp_path):
    result = Plant(tmp_path).run("tune", CASES, time_limit_s=1e-6)
    assert {(row.status, row.reason) for row in result.cases} == {("skipped", "the time limit was reached")}
    assert not result.interrupted


def test_time_is_shared_after_every_fixed_cost_is_set_aside():
    small, large = Effort(trials=10, trial_s=1, fixed_s=100), Effort(trials=10, trial_s=3, fixed_s=500)
    shares = TimeShares(TimeLimit.of(time.monotonic(), 1000), [small, large], lambda: 0.0)
    assert [shares.search_left_s(e) for e in (small, large)] == pytest.approx([100, 300], abs=5)
    shares.finish(small, ran=False)
    assert shares.search_left_s(large) == pytest.approx(500, abs=5)


def test_progress_rises_to_its_total_and_the_debug_log_names_the_phases(tmp_path, monkeypatch, capsys):
    class Recorder(list):
        def update(self, done, total, label):
            self.append((done, total, label))

    monkeypatch.setenv("TILEWRIGHT_LOG", "debug")
    progress = Recorder()
    Plant(tmp_path).run("tune", CASES, progress)
    done, totals, labels = zip(*progress, strict=True)
    assert list(done) == sorted(done)
    assert done[-1] == pytest.approx(totals[0])
    assert set(labels) == {case.name for case in CASES}
    printed = capsys.readouterr()
    assert printed.out == ""
    assert all(phase in printed.err for phase in ("waiting for compiles", "setup", "trials", "compare"))


def test_a_huge_case_gets_fewer_trials_on_the_host():
    square = Layout.dense(FLOAT32, (8192, 8192))
    small, huge = gemm_case(), Case("huge", Signature("Gemm", square, square))
    assert [expected_effort([case], DEVICE, backend_named("cpu"), None).trials for case in (small, huge)] == [
        12,
        2,
    ]
    gpu = replace(DEVICE, units=132)
    assert [expected_effort([case], gpu, backend_named("cuda"), None).trials for case in (small, huge)] == [
        32,
        32,
    ]
    assert expected_effort([huge], DEVICE, backend_named("cpu"), 50).trials == 50


@pytest.mark.parametrize(
    ("text", "seconds"), [("10m", 600), ("90", 90), ("1h30m", 5400), (" 1.5 MIN", 90), ("250ms", 0.25)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "-1s", "0", "10x", "1h30", "nan"])
def test_a_malformed_duration_is_refused(text):
    with pytest.raises(InputError, match="is not a duration"):
        parse_duration(text)


@pytest.mark.parametrize("options", [{"trials": 0}, {"trials": 2.5}, {"threads": 0}, {"time_limit_s": -1}])
def test_impossible_options_are_refused(options):
    with pytest.raises(InputError, match="must be"):
        RunOptions(**options)


def test_a_row_has_the_sizes_as_the_input_names_them():
    a, b = Layout.dense(FLOAT16, (3, 4, 5)), Layout.dense(FLOAT16, (5, 6))
    product = describe(Case("folded", Signature("MatMul", a, b)))
    assert (product.dtype, product.batch, product.m, product.n, product.k) == ("float16", 3, 4, 6, 5)
    triangle = describe(Case("triangle", Signature("Trilu", a), diagonal=-2))
    assert (triangle.batch, triangle.m, triangle.n, triangle.k, triangle.flops) == (3, 4, 5, -2, 0)
