"""The interface of a search strategy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from tilewright.kernel.candidate import Candidate
from tilewright.kernel.trial import Trial


@dataclass(frozen=True)
class Search:
    ranked: Sequence[Candidate]  # Every legal candidate, the most promising first. The first is the default.
    estimate_us: Callable[[Candidate], float]
    budget: int  # Trials in all, those of earlier runs included.
    hints: Sequence[Candidate] = ()  # Legal candidates that did well before.
    seed: int = 0


class Strategy(Protocol):
    def __call__(self, search: Search, trials: Mapping[Candidate, Trial], /) -> list[Candidate]:
        """The next untried candidates, the most wanted first; none once the search is over.

        They are compiled together. The answer depends on the arguments alone, so stored trials resume it.
        """


def fastest_first(trials: Mapping[Candidate, Trial]) -> list[tuple[Candidate, float]]:
    """The correct candidates, with their times in microseconds."""
    times = [
        (c, trial.timing.median_us) for c, trial in trials.items() if trial.outcome == "ok" and trial.timing
    ]
    return sorted(times, key=lambda entry: entry[1])
