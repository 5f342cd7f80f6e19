"""A GPU's time for calls, on the caller's stream. For another, cuBLAS would keep a second workspace."""

from collections.abc import Sequence
from itertools import cycle, islice

import torch

from tilewright.kernel.measuring import Call, collector_paused, in_turns

_ROUNDS, _FEWEST_CALLS = 4, 3
_CYCLES_PER_US = 3000  # More than any GPU's clock has.


def device_times_us(contenders: Sequence[Sequence[Call]], host_us: Sequence[float]) -> list[float]:
    """The least of each, since other programs only ever add to a time."""
    samples: list[list[float]] = [[] for _ in contenders]
    with collector_paused():
        for round_number in range(_ROUNDS):
            for index in in_turns(len(contenders), round_number):
                samples[index].append(_queued_us(contenders[index], host_us[index]))
    return list(map(min, samples))


def _queued_us(calls: Sequence[Call], host_us: float) -> float:
    count = max(len(calls), _FEWEST_CALLS)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # The device is held up until all calls are queued, so that it never waits for the host.
    torch.cuda._sleep(round((count + 4) * host_us * _CYCLES_PER_US))
    calls[-1]()
    start.record()
    for call in islice(cycle(calls), count):
        call()
    end.record()
    end.synchronize()
    return float(1000 * start.elapsed_time(end) / count)
