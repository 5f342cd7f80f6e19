"""`tune` on real Ray clusters of two nodes."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest
from planted_backend import Plant, gemm_case
from ray_nodes import GPUS, StallingBench, notes, planted_gpus, two_nodes

from tilewright.library.contents import library_trials
from tilewright.library.store import Library
from tilewright.measure.worker_service import Equipment
from tilewright.measure.worker_timeouts import Timeouts
from tilewright.tuning.options import RunOptions
from tilewright.tuning.run import run_cases

pytest.importorskip("ray")

# Only so that a fault cannot hang the suite.
LIMIT_S = 300.0


@pytest.mark.slow
def test_every_case_is_tuned_and_no_trial_lost_when_a_node_is_killed(tmp_path):
    cases = [gemm_case(f"rows-{m}", m) for m in (8, 12, 16, 20)]
    log, library, over = tmp_path / "notes", Library(), threading.Event()
    # The node dies with one problem done, and two of the three trials of the next.
    equipment = Equipment(open_bench=partial(StallingBench, log, 5), timeouts=Timeouts(base_s=LIMIT_S))

    def kill_when_stalled():
        while not over.wait(0.05):
            if notes(log, event="stalled"):
                return cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
        return None

    with two_nodes({"num_cpus": 1}, {"num_cpus": 1}) as cluster, ThreadPoolExecutor() as threads:
        killer = threads.submit(kill_when_stalled)
        options = RunOptions("cpu", trials=3, time_limit_s=LIMIT_S, ray=cluster.address)
        try:
            result = run_cases("tune", cases, options, equipment=equipment)
        finally:
            over.set()
        killer.result()

    assert [(row.status, row.trials) for row in result.cases] == 4 * [("ok", 3)]
    assert any("was lost" in notice for notice in result.notices)
    finished = notes(log, event="trial")
    assert Counter(trial["node"] for trial in finished) == {"other": 5, "head": 7}
    assert len(library_trials(library)) == len(finished)
    for case, row in zip(cases, result.cases, strict=True):
        stored = {str(t.candidate): t.timing.median_us for t in library.trials(case.problem, result.device)}
        assert stored == {trial["kernel"]: trial["us"] for trial in finished if trial["case"] == case.name}
        assert library.winner(case.problem, result.device).config == row.config
    # The problem that was cut off has its leaders timed on the survivor, and none is decided twice.
    compared = notes(log, event="compare")
    assert sorted(each["case"] for each in compared) == sorted(case.name for case in cases)
    (stalled,) = notes(log, event="stalled")
    assert [each["node"] for each in compared if each["case"] == stalled["case"]] == ["head"]


@pytest.mark.slow
def test_each_model_of_gpu_gets_its_own_winners_even_across_an_interruption(tmp_path):
    cases = [gemm_case(f"rows-{m}", m) for m in (8, 12, 16, 20)]
    plant, library = Plant(tmp_path, tiles=4, trial_s=0.05), Library()
    pressed = threading.Event()

    def interrupt(done, total, label):
        # Once: the driver goes on to report the posts that were under way.
        if library_trials(library) and not pressed.is_set():
            pressed.set()
            raise KeyboardInterrupt

    with two_nodes({"num_cpus": 2, "num_gpus": 2}, {"num_cpus": 1, "num_gpus": 1}) as cluster:
        run = partial(
            run_cases, "tune", cases, RunOptions(trials=4, time_limit_s=LIMIT_S, ray=cluster.address)
        )
        first = run(SimpleNamespace(update=interrupt), planted_gpus(plant))
        kept = set(library_trials(library).values())
        (tmp_path / "again").mkdir()
        result = run(None, planted_gpus(Plant(tmp_path / "again", tiles=4)))

    assert first.interrupted
    assert "the run was interrupted" in {row.reason for row in first.cases}
    assert result.device == GPUS["head"]
    assert [(row.status, row.config, row.time_us) for row in result.cases] == 4 * [("ok", {"tile": 4}, 96.0)]
    assert "Ray tuned on 1 × GPU of other; cases: 4 ok" in result.notices
    for case in cases:
        assert [library.winner(case.problem, gpu).config["tile"] for gpu in GPUS.values()] == [4, 2]
    rows = set(library_trials(library).values())
    assert kept
    assert kept < rows
    assert len(rows) == len({(row.device, row.key, row.config) for row in rows}) == 2 * 4 * 4
    # Each problem was timed on one card, and both of the head's were used.
    seats = {(each["case"], each["gpu"]) for each in notes(tmp_path / "again" / "notes", node="head")}
    assert (len(seats), {gpu for _, gpu in seats}) == (len(cases), {"0", "1"})
