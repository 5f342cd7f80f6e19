"""How many trials a problem gets, and its share of the time. The expected times here are never reported."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.kernel.backend import Backend
from tilewright.kernel.device import Device
from tilewright.problem.case import Case

_MOST_TRIALS_ON_HOST = 12
_MOST_TRIALS_ON_GPU = 32
_FEWEST_TRIALS = 2
# A default search gets fewer trials rather than run kernels for longer than this. A processor's long products
# are bound by its multiply-adds, so the best few estimates leave little to find.
_SEARCH_S, _SEARCH_ON_HOST_S = 15.0, 4.0
_CALLS_PER_TRIAL = 3
_CALLS_PER_COMPARISON = 25  # With the reference and the peers.
_PRIOR_S = 2.0  # The weight of the expected times against the first measured ones.


@dataclass(eq=False)
class Effort:
    """The expected cost of one job, and what it has used."""

    trials: int
    trial_s: float
    fixed_s: float  # Setting up, checking and comparing: the part that cannot be cut.
    searched_s: float = 0.0

    @property
    def search_s(self) -> float:
        return self.trials * self.trial_s

    @property
    def total_s(self) -> float:
        return self.fixed_s + self.search_s


def expected_effort(
    cases: Sequence[Case], device: Device, backend: Backend, trials: int | None, *, exhaustive: bool = False
) -> Effort:
    """For cases that share a problem. With no `trials`, the default number for its size."""
    flops, moved = cases[0].problem.flops, cases[0].bytes_moved
    if device.software:
        call_s = flops / 1e9 + moved / 1e9
        most, trial_overhead_s, case_overhead_s = _MOST_TRIALS_ON_HOST, 0.3, 0.7
    elif backend.runs_on_host:
        call_s = flops / (40e9 * device.units) + moved / 5e9
        most, trial_overhead_s, case_overhead_s = _MOST_TRIALS_ON_HOST, 0.2, 0.7
    else:
        call_s = flops / (1e12 * device.units) + moved / 1e12
        most, trial_overhead_s, case_overhead_s = _MOST_TRIALS_ON_GPU, 0.05, 0.25
    if trials is None:
        search_s = _SEARCH_ON_HOST_S if backend.runs_on_host and not device.software else _SEARCH_S
        trials = max(_FEWEST_TRIALS, min(most, int(search_s / (_CALLS_PER_TRIAL * call_s + 1e-9))))
    if not backend.compiles_ahead:  # Each trial compiles its kernel, and its result is checked on the host.
        trial_overhead_s += 0.1 + moved / 1e9
    if not exhaustive:
        trials = max(min(trials, _FEWEST_TRIALS), round(trials * max(case.importance for case in cases)))
    fixed_s = len(cases) * (case_overhead_s + _CALLS_PER_COMPARISON * call_s)
    return Effort(trials, trial_overhead_s + _CALLS_PER_TRIAL * call_s, fixed_s)


@dataclass(frozen=True, slots=True)
class TimeLimit:
    """Two moments of `time.monotonic`."""

    deadline: float = math.inf  # No case is begun after this.
    cutoff: float = math.inf  # Cases under way are abandoned.

    @classmethod
    def of(cls, start: float, seconds: float | None) -> "TimeLimit":
        return cls() if seconds is None else cls(start + seconds, start + seconds + max(5.0, seconds / 20))


class TimeShares:
    """Sets aside every unfinished job's fixed cost, and shares out the rest of the time for searching."""

    def __init__(
        self, limit: TimeLimit, efforts: Sequence[Effort], fixed_spent_s: Callable[[], float]
    ) -> None:
        self._limit = limit
        self._fixed_spent_s = fixed_spent_s
        self._fixed_finished_s = 0.0
        # Sums over the unfinished jobs.
        self._fixed_s = sum(effort.fixed_s for effort in efforts)
        self._search_s = sum(effort.search_s for effort in efforts)
        self._searched_s = 0.0

    def search_left_s(self, effort: Effort) -> float:
        left_s = self._limit.deadline - time.monotonic()
        if left_s == math.inf or not effort.search_s:
            return left_s
        pace = (self._fixed_spent_s() + _PRIOR_S) / (self._fixed_finished_s + _PRIOR_S)
        spare_s = left_s - pace * self._fixed_s + self._searched_s
        share = effort.search_s / max(self._search_s, effort.search_s)
        return min(left_s, share * spare_s - effort.searched_s)

    def charge(self, effort: Effort, seconds: float) -> None:
        effort.searched_s += seconds
        self._searched_s += seconds

    def finish(self, effort: Effort, *, ran: bool) -> None:
        self._fixed_s -= effort.fixed_s
        self._search_s -= effort.search_s
        self._searched_s -= effort.searched_s
        self._fixed_finished_s += effort.fixed_s if ran else 0.0
