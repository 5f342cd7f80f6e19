"""Searching, resuming and choosing a winner."""

from dataclasses import replace

import pytest
from planted_backend import DEVICE, PEER_US, Plant, gemm_case

from tilewright.library.store import Library
from tilewright.problem.case import Case, Metric
from tilewright.problem.dtypes import FLOAT16, FLOAT32, INT8
from tilewright.problem.errors import UnsupportedError
from tilewright.problem.signature import Layout, Signature
from tilewright.tuning.results import MetricResult

CASE = gemm_case()


def stored_tile(plant, case=CASE):
    winner = Library(plant.library).winner(case.problem, plant.device)
    return winner and winner.config["tile"]


def test_tune_reports_and_stores_the_fastest_and_prints_nothing(tmp_path, capfd):
    plant = Plant(tmp_path)
    case = gemm_case(metrics=(Metric("gflops", 184_000),), tunables={"TILE": (8, 16)})
    result = plant.run("tune", [case, gemm_case("other", m=9, tunables={"TILE": (4,), "KT": (1,)})])
    row = result.cases[0]
    assert (row.status, row.kernel, row.config, row.trials) == ("ok", "tiles", {"tile": 8}, 8)
    assert (row.time_us, row.default_us, row.peer, row.peer_us) == (92.0, 99.0, "peer", PEER_US)
    assert row.metrics == (MetricResult("gflops", 2.0),)
    assert stored_tile(plant) == 8
    (notice,) = result.notices
    assert notice.endswith("KT, TILE")
    assert capfd.readouterr() == ("", "")
    assert sorted(plant.subjects("compile")) == list("12345678"), "both cases use the same kernels"
    assert len({pid for event, _, pid in plant.events() if event == "setup"}) == 1


def test_a_second_run_repeats_nothing_and_a_larger_budget_goes_on(tmp_path):
    plant = Plant(tmp_path, faults={("random", 2): "wrong", ("compile", 3): "raise"})
    rows = [plant.run("tune", [CASE], trials=trials).cases[0] for trials in (4, 4, 6)]
    assert [(row.trials, row.config["tile"]) for row in rows] == [(2, 4), (0, 4), (2, 6)]
    assert plant.subjects("trial") == list("12456")
    assert rows[1].peer_us == PEER_US


@pytest.mark.parametrize(
    "change",
    [
        {"device": replace(DEVICE, driver="driver 2")},
        {"device": replace(DEVICE, compiler="compiler 2")},
        {"source": "source 2"},
    ],
    ids=["driver", "compiler", "source"],
)
@pytest.mark.slow
def test_stale_times_are_measured_again_starting_from_the_old_winner(tmp_path, change):
    Plant(tmp_path).run("tune", [CASE])
    changed = Plant(tmp_path, **change)
    assert stored_tile(changed) == 8
    (row,) = changed.run("tune", [CASE], trials=2).cases
    assert (row.trials, row.config) == (2, {"tile": 8})
    assert changed.subjects("trial")[8:] == ["1", "8"]


@pytest.mark.parametrize(("tiles", "winner"), [(3, 1), (4, 4)])
def test_a_long_call_needs_a_clear_lead_over_the_default_to_reach_the_final(
    tmp_path, monkeypatch, tiles, winner
):
    monkeypatch.setattr("tilewright.tuning.tune._LONG_US", 50)
    (row,) = Plant(tmp_path, tiles=tiles).run("tune", [CASE]).cases
    assert (row.trials, row.config) == (tiles, {"tile": winner})


def test_a_winner_that_is_no_longer_legal_is_replaced(tmp_path):
    Plant(tmp_path).run("tune", [CASE])
    narrower = Plant(tmp_path, tiles=3)
    (row,) = narrower.run("tune", [CASE]).cases
    assert (row.trials, row.config, stored_tile(narrower)) == (0, {"tile": 3}, 3)


def test_only_cases_with_one_problem_share_a_search(tmp_path):
    cases = [CASE, gemm_case("bias", bias=True), gemm_case("half", dtype=FLOAT16), gemm_case("twin", alpha=2)]
    result = Plant(tmp_path).run("tune", cases, trials=3)
    assert [(row.name, row.trials, row.time_us) for row in result.cases] == [
        ("small", 3, 97.0),
        ("bias", 3, 97.0),
        ("half", 3, 97.0),
        ("twin", 0, 97.0),
    ]


def test_a_leader_that_loses_the_comparison_to_the_default_does_not_win(tmp_path):
    plant = Plant(tmp_path, final_us={1: 50.0})
    (row,) = plant.run("tune", [CASE]).cases
    assert (row.config, row.time_us, row.default_us, stored_tile(plant)) == ({"tile": 1}, 50.0, 50.0, 1)


def test_the_winner_is_right_on_the_data_of_every_case_of_its_problem(tmp_path):
    plant = Plant(tmp_path, faults={("own", ("twin", tile)): "wrong" for tile in (5, 6, 7, 8)})
    result = plant.run("tune", [CASE, gemm_case("twin")])
    assert [(row.status, row.config["tile"]) for row in result.cases] == [("ok", 4), ("ok", 4)]
    assert stored_tile(plant) == 4


def test_a_wrong_default_has_no_time_and_gets_a_notice(tmp_path):
    result = Plant(tmp_path, faults={("own", 1): "wrong"}).run("tune", [CASE], trials=2)
    (row,) = result.cases
    assert (row.status, row.config, row.default_us) == ("ok", {"tile": 2}, None)
    assert "the default kernel, tiles tile=1, is unusable" in result.notices[0]


@pytest.mark.parametrize("mode", ["check", "tune", "bench"])
def test_a_stored_winner_that_turns_out_wrong_is_removed(tmp_path, mode):
    Plant(tmp_path, tiles=2).run("tune", [CASE])
    plant = Plant(tmp_path, tiles=2, faults={("own", 1): "wrong", ("own", 2): "wrong"})
    (row,) = plant.run(mode, [CASE]).cases
    assert (row.status, row.reason, row.time_us) == ("wrong", "planted mismatch", None)
    assert stored_tile(plant) is None


def test_check_and_bench_run_what_dispatch_picks(tmp_path):
    plant = Plant(tmp_path)
    (untuned,) = plant.run("bench", [CASE]).cases
    assert (untuned.config, untuned.time_us, untuned.default_us) == ({"tile": 1}, 99.0, 99.0)
    assert not plant.library.exists()
    plant.run("tune", [CASE], trials=3)
    (benched,), (checked,) = (plant.run(mode, [CASE]).cases for mode in ("bench", "check"))
    assert (benched.config, benched.time_us, benched.default_us, benched.trials) == ({"tile": 3}, 97, 99, 0)
    assert (checked.status, checked.config, checked.time_us) == ("ok", {"tile": 3}, None)


def test_cases_that_cannot_run_say_why_and_the_others_run(tmp_path):
    plant = Plant(tmp_path)
    square = Layout.dense(INT8, (4, 4))
    cases = [
        gemm_case("beyond-the-device", m=2**30),
        gemm_case("beyond-what-is-free", m=2**25),
        Case("integer", Signature("MatMulInteger", square, square)),
        gemm_case("empty", m=0, dtype=FLOAT32),
        CASE,
    ]
    result = plant.run("tune", cases, trials=2)
    assert [(row.status, row.reason, row.kernel) for row in result.cases] == [
        ("skipped", "needs 64.0 GiB of memory; the device has 16.0 GiB", None),
        ("skipped", "needs 2.0 GiB of memory; 1.0 GiB is free", None),
        ("unsupported", "no kernel for this problem runs on Planted", None),
        ("ok", None, None),
        ("ok", None, "tiles"),
    ]
    assert set(plant.subjects("setup")) == {"small"}


def test_an_emulated_device_is_checked_but_not_timed(tmp_path):
    plant = Plant(tmp_path, device=replace(DEVICE, emulated=True))
    assert plant.run("check", [CASE]).cases[0].kernel == "tiles"
    for mode in ("tune", "bench"):
        with pytest.raises(UnsupportedError, match="is emulated"):
            plant.run(mode, [CASE])
