"""Candidates, compilers and peers that crash, hang or raise."""

import sqlite3
from contextlib import closing

import psutil
import pytest
from planted_backend import PEER_US, Plant, gemm_case

from tilewright.measure.worker_timeouts import Timeouts

CASE = gemm_case()


def stored_faults(plant):
    query = "SELECT config ->> 'tile', outcome, reason FROM trials WHERE outcome != 'ok'"
    with closing(sqlite3.connect(plant.library)) as connection:
        return {tile: (outcome, reason) for tile, outcome, reason in connection.execute(query)}


def test_every_kind_of_fault_is_recorded_and_the_run_goes_on(tmp_path):
    faults = {
        ("random", 2): "crash",
        ("random", 3): "hang",
        ("random", 4): "wrong",
        ("random", 5): "lose",
        ("random", 6): "raise",
        ("compile", 7): "crash",
        ("compile", 8): "hang",
        ("source", 9): "raise",
    }
    plant = Plant(tmp_path, tiles=10, faults=faults, timeouts=Timeouts(compile_s=1.5, base_s=1.5))
    children = set(psutil.Process().children(recursive=True))
    result = plant.run("tune", [CASE])
    (row,) = result.cases
    assert (row.status, row.config, row.trials) == ("ok", {"tile": 10}, 2)
    assert stored_faults(plant) == {
        2: ("crashed", "the process died (Segmentation fault) after printing: last words"),
        3: ("hung", "gave no answer within 1.5 s"),
        4: ("wrong", "planted mismatch"),
        5: ("crashed", "DeviceLost: illegal address"),
        6: ("failed", "RuntimeError: planted error"),
        7: ("failed", "did not compile: the process died (Segmentation fault) after printing: last words"),
        8: ("failed", "did not compile: gave no answer within 1.5 s"),
        9: ("failed", "could not be generated: RuntimeError: planted error"),
    }
    assert [notice.partition(";")[0] for notice in result.notices] == [
        f"candidates recorded as {count}" for count in ("wrong: 1", "failed: 4", "crashed: 2", "hung: 1")
    ]
    assert set(psutil.Process().children(recursive=True)) <= children

    tried = plant.subjects("trial")
    assert plant.run("tune", [CASE]).notices == ()
    assert plant.subjects("trial") == tried


def test_a_leader_that_crashes_the_comparison_is_found_and_the_case_is_kept(tmp_path):
    plant = Plant(tmp_path, faults={("own", 8): "crash"})
    (row,) = plant.run("tune", [CASE]).cases
    assert (row.status, row.config, row.peer_us) == ("ok", {"tile": 7}, PEER_US)
    assert {tile: outcome for tile, (outcome, _) in stored_faults(plant).items()} == {8: "crashed"}


@pytest.mark.parametrize("fault", ["crash", "raise"])
def test_a_broken_peer_costs_only_its_own_figure(tmp_path, fault):
    plant = Plant(tmp_path, faults={("peer", "small"): fault})
    result = plant.run("tune", [CASE])
    (row,) = result.cases
    assert (row.status, row.time_us, row.default_us, row.peer) == ("ok", 92.0, 99.0, None)
    assert "timed without a peer" in result.notices[0]
    assert stored_faults(plant) == {}


def test_a_case_that_cannot_be_set_up_blames_no_candidate_and_no_other_case(tmp_path):
    plant = Plant(tmp_path, faults={("setup", "small"): "crash"})
    broken, twin = plant.run("tune", [CASE, gemm_case("twin")], trials=2).cases
    assert broken.status == "failed"
    assert "setting up" in broken.reason
    assert (twin.status, twin.trials) == ("ok", 2)
    assert stored_faults(plant) == {}


def test_a_worker_that_cannot_start_fails_each_case_with_the_reason(tmp_path):
    result = Plant(tmp_path, faults={("start", None): "raise"}).run("check", [CASE, gemm_case(m=9)])
    reason = "the worker process did not start: RuntimeError: planted error"
    assert [(row.status, row.reason) for row in result.cases] == [("failed", reason)] * 2


def test_a_machine_that_could_build_nothing_gets_another_try(tmp_path):
    broken = Plant(tmp_path, tiles=2, faults={("compile", tile): "raise" for tile in (1, 2)})
    (row,) = broken.run("tune", [CASE]).cases
    assert (row.status, row.reason) == ("failed", "did not compile: RuntimeError: planted error")
    (row,) = Plant(tmp_path, tiles=2).run("tune", [CASE]).cases
    assert (row.status, row.trials) == ("ok", 2)
