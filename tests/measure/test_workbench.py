"""The workbench's verdicts, with scripted kernels, peers and times."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest
from scripted_backend import scripted, standing_in

from tilewright.kernel.measuring import Peer, Timer
from tilewright.kernel.trial import Timing
from tilewright.measure import slices
from tilewright.measure.workbench import DeviceLost, Workbench, bytes_needed
from tilewright.problem.case import Case, Cycle
from tilewright.problem.dtypes import FLOAT32
from tilewright.problem.errors import UnsupportedError
from tilewright.problem.signature import Layout, Signature
from tilewright.reference import expected, factors
from tilewright.reference.toolkit import HostToolkit

SIGNATURE = Signature("Gemm", Layout.dense(FLOAT32, (5, 16)), Layout.dense(FLOAT32, (16, 7)))
CASE = Case("constant a", SIGNATURE, {"a": Cycle((2.0,))})
SETS = 3


class OrdinalTimer(Timer):
    """Each contender takes a microsecond longer than the one before."""

    def __init__(self):
        self.offered = []

    def sets_needed(self, set_bytes):
        return SETS

    def fits_cache(self, set_bytes):
        return set_bytes == 4 * (5 * 16 + 16 * 7 + 5 * 7)

    def peers(self, case):
        return self.offered

    def time_trial(self, calls, leader_us):
        return self.time_interleaved([calls])[0]

    def time_interleaved(self, contenders):
        for calls in contenders:
            for call in calls:
                call()
        return [Timing(float(place), 0.0, 1) for place in range(1, len(contenders) + 1)]


@pytest.fixture
def cpu(monkeypatch):
    yield from standing_in("cpu", monkeypatch)


@pytest.fixture
def timer(cpu):
    timer = OrdinalTimer()
    cpu.timer = lambda device: timer
    return timer


def peer(name, scale=1.0, caveat=None, calls_survived=100):
    budget = iter(range(calls_survived))

    def bind(operands):
        def call():
            if next(budget, None) is None:
                raise RuntimeError("broke")
            return operands.inputs["a"] @ operands.inputs["b"] * np.float32(scale)

        return call

    return Peer(name, bind, caveat)


def test_a_trial_is_timed_over_distinct_sets_with_the_cases_scalars(cpu, timer):
    trial = Workbench(replace(CASE, alpha=0.5), cpu.device).trial(scripted("frugal"), None)
    assert (trial.outcome, trial.timing.median_us) == ("ok", 1.0)
    assert 0 < trial.error < 1e-6
    timed = cpu.calls[-SETS:]
    assert len({x for call in timed for x in (call.a, call.b, call.out)}) == 3 * SETS
    assert {call.alpha for call in timed} == {0.5}
    assert cpu.loaded == ["frugal"]


def test_b_is_packed_once_for_each_set(cpu, timer):
    bench = Workbench(replace(CASE, signature=replace(SIGNATURE, packed=True)), cpu.device)
    assert [bench.trial(scripted(name), None).outcome for name in ("frugal", "slow")] == ["ok", "ok"]
    assert len(cpu.packed) == SETS


def test_a_wrong_kernel_gets_no_time_and_does_not_harm_the_next(cpu, timer):
    bench = Workbench(CASE, cpu.device)
    wrong = bench.trial(scripted("vandal"), None)
    assert (wrong.outcome, wrong.timing) == ("wrong", None)
    assert wrong.reason.startswith("on random data: 35 of 35 elements")
    assert bench.trial(scripted("frugal"), None).outcome == "ok"


def test_check_uses_the_cases_own_data_too(cpu):
    trial = Workbench(CASE, cpu.device).check(scripted("wrong on constants"))
    assert trial.reason.startswith("on the case's own data: 1 of 35 elements")


def test_an_error_fails_the_candidate_unless_the_device_is_lost(cpu, monkeypatch):
    bench = Workbench(CASE, cpu.device)
    cpu.errors["slow"] = RuntimeError("illegal\naddress")
    trial = bench.check(scripted("slow"))
    assert (trial.outcome, trial.reason) == ("failed", "RuntimeError: illegal address")
    monkeypatch.setattr(HostToolkit, "synchronize", lambda self: 1 / 0)
    with pytest.raises(DeviceLost, match="illegal address"):
        bench.check(scripted("slow"))


def test_compare_reports_the_fastest_sound_peer(cpu, timer):
    timer.offered = [
        peer("wrong", scale=1.1),
        peer("broken", calls_survived=0),
        peer("breaks when timed", calls_survived=1),
        peer("imprecise", scale=1 + 2e-5),
        peer("slower"),
    ]
    candidates = [scripted(name) for name in ("wrong on constants", "frugal", "slow", "frugal")]
    comparison = Workbench(CASE, cpu.device).compare(candidates)
    assert [trial.timing and trial.timing.median_us for trial in comparison.trials] == [None, 1, 2, 1]
    assert (comparison.peer.name, comparison.peer.timing.median_us) == ("imprecise", 3)
    assert comparison.peer.error == pytest.approx(2e-5, rel=0.05)
    assert [note.split(" is left out")[0] for note in comparison.notes] == [
        "wrong",
        "broken",
        "breaks when timed",
    ]
    assert comparison.fits_cache


def test_only_a_correct_peer_rules_out_those_far_behind_it(cpu, timer):
    rough = {"far behind": 80.0, "near": 45.0, "wrong": 1.0, "leader": 40.0}
    timer.offered = [peer(name, scale=1 + (name in ("wrong", "far behind"))) for name in rough]
    looks, timed, interleaved = iter([*rough.values(), 70.0]), [], timer.time_interleaved
    timer.rough_us = lambda calls, patient: next(looks)
    timer.time_interleaved = lambda contenders: timed.append(len(contenders)) or interleaved(contenders)
    comparison = Workbench(CASE, cpu.device).compare([scripted("frugal")])
    assert (comparison.peer.name, timed) == ("leader", [3])
    assert [note.split(" is left out")[0] for note in comparison.notes] == ["wrong"]


def test_a_peer_that_starts_slowly_gets_a_second_look(cpu, timer):
    timer.offered, looks = [peer("slower"), peer("late starter")], iter([50.0, 6e5])
    timer.rough_us = lambda calls, patient: 30.0 if patient else next(looks)
    timer.time_interleaved = lambda contenders: [
        Timing.of([x]) for x in (20.0, 50.0, 30.0)[: len(contenders)]
    ]
    assert Workbench(CASE, cpu.device).compare([scripted("frugal")]).peer.name == "late starter"


def test_a_lag_of_many_seconds_is_not_paid_twice(cpu, timer):
    timer.offered, looks = [peer("leader"), peer("no fast path")], [0.0, 3e7, 50.0]
    timer.rough_us = lambda calls, patient: looks.pop()
    assert (Workbench(CASE, cpu.device).compare([scripted("frugal")]).peer.name, looks) == ("leader", [0.0])


@pytest.mark.parametrize("wrong", range(3))
def test_a_peer_far_behind_on_a_slice_runs_whole_only_if_no_faster_one_is_right(
    cpu, timer, monkeypatch, wrong
):
    monkeypatch.setattr(slices, "_LEAST_FLOPS_PER_THREAD", 0)
    monkeypatch.setattr(cpu, "runs_on_host", True)
    times, bound = {"quick": 10.0, "slow": 50.0, "no fast path": 900.0}, []
    names = list(times)

    def watched(name):
        own = peer(name, scale=1 + (name in names[:wrong]))
        return Peer(name, lambda operands: bound.append((name, len(operands.out))) or own.bind(operands))

    timer.offered = [watched(name) for name in reversed(names)]
    timer.rough_us = lambda calls, patient: times[bound[-1][0]]
    case = Case("tall", replace(SIGNATURE, a=Layout.dense(FLOAT32, (2048, 16))))
    assert Workbench(case, cpu.device).compare([scripted("frugal")]).peer.name == names[wrong]
    assert {name for name, rows in bound if rows == 128} == set(names)
    assert {name for name, rows in bound if rows != 128} == set(names[: wrong + 1])


def test_a_peer_with_a_caveat_is_not_checked(cpu, timer):
    timer.offered = [peer("bare", scale=0, caveat="does less")]
    comparison = Workbench(CASE, cpu.device).compare([scripted("frugal")])
    assert (comparison.peer.caveat, comparison.peer.error, comparison.notes) == ("does less", None, ())


def test_an_emulated_device_is_not_timed(cpu):
    with pytest.raises(UnsupportedError, match="emulated"):
        Workbench(CASE, replace(cpu.device, emulated=True)).trial(scripted("frugal"), None)


def test_bytes_needed_bounds_the_peak(cpu, timer, monkeypatch):
    import tracemalloc

    monkeypatch.setattr(timer, "sets_needed", lambda set_bytes: 1)
    timer.offered = [peer("numpy")]
    case = Case(
        "large", Signature("Gemm", Layout.dense(FLOAT32, (900, 700)), Layout.dense(FLOAT32, (700, 1100)))
    )
    tracemalloc.start()
    try:
        Workbench(case, cpu.device).compare([scripted("frugal")])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    largest_workspace = 1 << 30
    assert peak <= bytes_needed(case, cpu.device) - largest_workspace <= 2 * peak


@pytest.mark.parametrize(
    ("flushing", "outcomes"), [({"frugal", "slow"}, ["ok", "ok"]), ({"frugal"}, ["wrong", "ok"])]
)
def test_flushed_subnormals_count_against_a_kernel_only_if_another_keeps_them(cpu, timer, flushing, outcomes):
    load = cpu.load

    def load_flushing(problem, candidate, device):
        kernel = load(problem, candidate, device)

        def flushing_kernel(bindings):
            kernel(bindings)
            out = np.ctypeslib.as_array((ctypes.c_float * 35).from_address(bindings["out"]))
            out[abs(out) < np.finfo(np.float32).smallest_normal] = 0

        return flushing_kernel if candidate.config["behaviour"] in flushing else kernel

    cpu.load = load_flushing
    bench = Workbench(replace(CASE, fills=dict.fromkeys("ab", Cycle((1e-20,)))), cpu.device)
    assert bench.check(scripted("frugal")).objection.startswith("the device flushes subnormal numbers")
    trials = bench.compare([scripted("frugal"), scripted("slow")]).trials
    assert [trial.outcome for trial in trials] == outcomes
    assert [bool(trial.objection) for trial in trials] == [len(flushing) == 2] * 2


def test_a_long_call_is_timed_by_the_run_that_checks_it(cpu, timer):
    timer.long_call_us, times = 100.0, iter([700.0, 50.0])
    timer.run_once = lambda call, times_us: times_us.append(next(times)) or call()
    bench = Workbench(CASE, cpu.device)
    assert (bench.trial(scripted("frugal"), None).timing.median_us, len(cpu.calls)) == (700, 1)
    assert bench.trial(scripted("slow"), None).timing.median_us == 1


@pytest.mark.parametrize(("fills", "products"), [({}, 1), (CASE.fills, 2)])
def test_factors_that_a_case_leaves_open_are_multiplied_once(cpu, timer, monkeypatch, fills, products):
    monkeypatch.setattr(cpu, "runs_on_host", True)
    monkeypatch.setattr(factors, "_LEAST_FLOPS", 0)
    made, product = [], factors.float_product
    for module in (factors, expected):
        monkeypatch.setattr(module, "float_product", lambda *given: made.append(1) or product(*given))
    bench = Workbench(Case("scaled", SIGNATURE, fills, alpha=3.0), cpu.device)
    assert (bench.check(scripted("frugal")).outcome, len(made)) == ("ok", products)
    assert [bench.check(scripted(name)).outcome for name in ("vandal", "slow")] == ["wrong", "ok"]
