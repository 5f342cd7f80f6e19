"""Brings a GPU back to its full clock. A graphics driver lowers it while the host checks results."""

import math
import time
from collections.abc import Callable

_NEAR = 1.05  # A probe that takes longer than this times the best one shows a lowered clock.
_LOAD_PROBES = 48  # In one stretch of load.
_SETTLED_S = 1.5  # A clock that has not risen under load for this long is as high as it will go.
_FREE_S, _MOST_SHARE = 5.0, 1 / 3  # The time that trials may spend on loads, and its share of the rest.


class GpuClock:
    """`probe` runs a fixed piece of work so many times, and returns the time of one."""

    def __init__(self, probe: Callable[[int], float], now: Callable[[], float] = time.monotonic) -> None:
        self._probe, self._now = probe, now
        self._best = 0.0  # Unknown.
        self._start, self._spent_s = now(), 0.0

    def raise_if_affordable(self) -> None:
        if self._spent_s < _FREE_S + _MOST_SHARE * (self._now() - self._start):
            self.raise_to_full()

    def raise_to_full(self) -> None:
        if self._is_full(self._probe(1)):
            return
        start = risen_at = self._now()
        reached = math.inf
        while self._now() - risen_at < _SETTLED_S:
            self._probe(_LOAD_PROBES)
            probed = self._probe(1)
            if self._is_full(probed):
                break
            if probed * _NEAR < reached:
                reached, risen_at = probed, self._now()
        else:
            self._best = reached  # A hot card may never regain its best, and must not be waited for again.
        self._spent_s += self._now() - start

    def _is_full(self, probed: float) -> bool:
        if self._best:
            self._best = min(self._best, probed)
        return probed <= _NEAR * self._best
