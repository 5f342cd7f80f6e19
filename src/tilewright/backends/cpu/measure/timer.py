"""Timing on `cpu`: the wall time of whole calls, in turns that start with every thread idle."""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, chain, pairwise
from pathlib import Path
from statistics import median, median_high
from typing import Any

from threadpoolctl import threadpool_limits

from tilewright.backends.cpu.measure.peers import host_peers
from tilewright.kernel.device import Device
from tilewright.kernel.measuring import Call, Entrant, Peer, Timer, collector_paused, in_turns
from tilewright.kernel.trial import Timing
from tilewright.problem.case import Case

TURN_S = 0.015
WARM_UP_S = 0.004  # For threads to wake, and for caches to fill.
LONG_CALL_S = 0.05  # So long that a cold start does not show.
# A library's first calls plan its memory and start its threads. That is over after so many, or so long.
PATIENT_LOOKS, SET_UP_S = 5, 0.5
QUICK_LOOKS = 2
FEWEST_ROUNDS, MOST_ROUNDS = 3, 11
ENOUGH_S = 0.4  # Of calls by the fastest contender.
STEADY = 1.03  # Further rounds tell nothing new where half of each contender's are so near its best.
FAR_BEHIND = 1.2  # A candidate whose best call is so much slower than the leader will not reach the final.
IDLE_PATIENCE_S = 1.0  # A thread of the caller's own may never rest.

_THREADS = Path("/proc/self/task")
_PROCESSOR_FIELD = 36  # Of a thread's stat, after its name.

Turns = Sequence[Sequence[float]]  # The samples of each of one contender's turns.


class HostTimer(Timer):
    long_call_us = SET_UP_S * 1e6

    def __init__(self, device: Device) -> None:
        self._device, self.cache_bytes = device, device.cache_bytes[-1]

    def sets_needed(self, set_bytes: int) -> int:
        return 1

    def peers(self, case: Case) -> list[Peer]:
        return host_peers(case, self._device.units)

    def time_trial(self, calls: Sequence[Call], leader_us: float | None) -> Timing:
        with collector_paused():
            wait_until_idle()
            samples = _turn(calls, TURN_S / 5)
            far_behind = leader_us is not None and min(samples) > FAR_BEHIND * leader_us
            if not far_behind and sum(samples) < 2e6 * LONG_CALL_S:
                samples += _calls_for(calls, TURN_S)
        return Timing.of(samples)

    def time_interleaved(self, contenders: Sequence[Sequence[Call]]) -> list[Timing]:
        return self._time_teams(*([Entrant(calls)] for calls in contenders))

    def time_final(self, ours: Sequence[Entrant], peers: Sequence[Entrant]) -> list[Timing]:
        return self._time_teams(ours, peers)

    def _time_teams(self, *teams: Sequence[Entrant]) -> list[Timing]:
        """One that is beaten within its own team leaves early."""
        entrants, spans = list(chain(*teams)), list(pairwise(accumulate(map(len, teams), initial=0)))
        turns = [[[x] for x in entrant.earlier_us if x > LONG_CALL_S * 1e6] for entrant in entrants]
        began_cold, running = list(map(bool, turns)), list(range(len(entrants)))

        def unbeaten() -> list[int]:
            beaten = {first + index for first, end in spans for index in _beaten(turns[first:end])}
            return [index for index in running if index not in beaten]

        with threadpool_limits(self._device.units, "blas"), collector_paused():
            for round_number in range(MOST_ROUNDS):
                if round_number + 1 == FEWEST_ROUNDS and _have_run_enough(turns):
                    # This is the last round, and the median of three turns lies between any two of them.
                    running = [index for index in unbeaten() if not _is_steady(turns[index])]
                for index in map(running.__getitem__, in_turns(len(running), round_number)):
                    if len(turns[index]) <= round_number:
                        wait_until_idle()
                        turns[index].append(_turn(entrants[index].calls, TURN_S))
                if round_number + 1 >= FEWEST_ROUNDS:
                    running = unbeaten()
                    left = [turns[index] for index in running]
                    if all(map(_is_steady, left)) or _have_run_enough(left):
                        break
        kept = (_once_warm(own) if cold else own for own, cold in zip(turns, began_cold, strict=True))
        return [Timing.of(list(chain(*own))) for own in kept]

    def run_once(self, call: Call, times_us: list[float]) -> Any:
        with threadpool_limits(self._device.units, "blas"), collector_paused():
            wait_until_idle()
            start = time.perf_counter()
            result = call()
            times_us.append((time.perf_counter() - start) * 1e6)
        return result

    def rough_us(self, calls: Sequence[Call], patient: bool) -> float:
        with threadpool_limits(self._device.units, "blas"), collector_paused():
            wait_until_idle()
            samples = list[float]()
            for _ in range(PATIENT_LOOKS if patient else QUICK_LOOKS):
                if sum(samples) < SET_UP_S * 1e6:
                    samples += _calls_for(calls, TURN_S / 2)
                    spread_threads()
        return min(samples)


def _is_steady(turns: Turns) -> bool:
    medians = list(map(median, turns))
    return median_high(medians) <= STEADY * min(medians)


def _beaten(team: Sequence[Turns]) -> list[int]:
    """Those whose best turn is slower than another's usual one."""
    medians = [list(map(median, turns)) for turns in team]
    return [index for index, own in enumerate(medians) if min(own) > STEADY * min(map(median_high, medians))]


def _once_warm(turns: Turns) -> Turns:
    """Without a first one that setting up may have slowed."""
    first, *later = map(median, turns)
    return turns[1:] if first > STEADY * max(later) else turns


def _have_run_enough(contenders: Sequence[Turns]) -> bool:
    return min(sum(map(sum, turns)) for turns in contenders) > ENOUGH_S * 1e6


def wait_until_idle() -> None:
    """Thread pools spin after their work, and would take processors from whoever runs next."""
    deadline = time.perf_counter() + IDLE_PATIENCE_S
    while _others_are_running() and time.perf_counter() < deadline:
        time.sleep(0.001)


def _others_are_running() -> bool:
    if not _THREADS.is_dir():
        window, used = 0.02, time.process_time()
        time.sleep(window)
        return time.process_time() - used > window / 10
    return len(_running_threads()) > 1


def _running_threads() -> dict[int, int]:
    """The processor of each, this one's first."""
    found = {threading.get_native_id(): -1}
    for thread in _THREADS.glob("*"):
        with suppress(OSError, IndexError):  # It has just ended.
            fields = (thread / "stat").read_bytes().rpartition(b") ")[2].split()
            if fields[0] == b"R":
                found[int(thread.name)] = int(fields[_PROCESSOR_FIELD])
    return found


def spread_threads() -> bool:
    """Linux may wake two threads of a library on one processor. Each call then takes a scheduler's tick."""
    running, taken, moved = _running_threads(), set[int](), False
    for thread, processor in running.items():
        with suppress(OSError):
            if processor in taken:
                allowed = os.sched_getaffinity(thread)
                if free := allowed - taken - set(running.values()):
                    os.sched_setaffinity(thread, [processor := min(free)])
                    os.sched_setaffinity(thread, allowed)
                    moved = True
        taken.add(processor)
    return moved


def _turn(calls: Sequence[Call], seconds: float) -> list[float]:
    """The time of each call, in microseconds."""
    warm_up = _calls_for(calls, WARM_UP_S)
    if warm_up[0] > LONG_CALL_S * 1e6:
        return warm_up
    if spread_threads():
        _calls_for(calls, WARM_UP_S)
    return _calls_for(calls, seconds)


def _calls_for(calls: Sequence[Call], seconds: float) -> list[float]:
    clock, samples = time.perf_counter_ns, list[float]()
    deadline = clock() + seconds * 1e9
    while True:
        for call in calls:
            start = clock()
            call()
            end = clock()
            samples.append((end - start) / 1000)
        if end >= deadline:
            return samples


TIMER = HostTimer
