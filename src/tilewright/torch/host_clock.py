"""The host's time for calls, on a machine that other programs may be using too."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

import torch

from tilewright.kernel.measuring import Call, collector_paused, in_turns

_ROUNDS, _CALLS_PER_TURN, _TURN_S = 4, 8, 0.01
_ELEMENTS_PER_THREAD = 1 << 15  # From which PyTorch shares an elementwise op among its threads.
_WATCH_S, _STALL_S, _MOST_STALLED = 0.02, 0.001, 0.2


def host_times_us(contenders: Sequence[Sequence[Call]], after: Call = lambda: None) -> list[float]:
    """The lower quartile, since other programs only ever add to a time. No call waits for a GPU."""
    samples: list[list[float]] = [[] for _ in contenders]
    sets = count()  # One count for all, as contenders may share their weights.
    with collector_paused():
        for round_number in range(_ROUNDS):
            for index in in_turns(len(contenders), round_number):
                calls, deadline = contenders[index], time.perf_counter() + _TURN_S
                for _ in range(_CALLS_PER_TURN):
                    call, start = calls[next(sets) % len(calls)], time.perf_counter()
                    call()
                    after()
                    samples[index].append((end := time.perf_counter()) - start)
                    if end > deadline:
                        break
    return [sorted(own)[(len(own) - 1) // 4] * 1e6 for own in samples]


def threaded_op() -> Call:
    """A few microseconds of work for each of PyTorch's threads."""
    return torch.zeros(_ELEMENTS_PER_THREAD * torch.get_num_threads(), dtype=torch.int8, device="cpu").neg_


def threads_are_free() -> bool:
    """A thread that lacks a processor holds the others up for a tick of the scheduler at each barrier.

    A race would then count barriers, and whichever side uses one thread would win.
    """
    if torch.get_num_threads() == 1:
        return True
    op, stalled_s = threaded_op(), 0.0
    op()  # Wakes them.
    deadline = (start := time.perf_counter()) + _WATCH_S
    while start < deadline:
        op()
        taken_s = time.perf_counter() - start
        stalled_s += taken_s * (taken_s > _STALL_S)
        start += taken_s
    return stalled_s < _MOST_STALLED * _WATCH_S


@contextmanager
def one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
