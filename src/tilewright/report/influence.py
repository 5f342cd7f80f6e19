"""Which parameters mattered, as far as the trials of a run can tell."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np

from tilewright.report.saved import Search

FAMILY = "choice of kernel"
_FEWEST_TRIALS = 3
# Parameters that only ever changed together share their effect, and a value that was tried once is doubted.
_RIDGE = 0.1
_MOST_VALUES = 400


@dataclass(frozen=True, slots=True)
class Influence:
    """A factor is how much slower the worst value was than the best, with the others unchanged."""

    kernel: str
    parameter: str
    typical: float  # The geometric mean over the searches.
    largest: float
    best_value: str  # The commonest.
    searches: int


def influences(searches: Sequence[Search]) -> list[Influence]:
    """The weightiest first."""
    found: dict[tuple[str, str], list[tuple[float, str]]] = {}
    for search in searches:
        timed: dict[str, list[tuple[Mapping[str, object], float]]] = {}
        for trial in search.trials:
            if trial.time_us:
                timed.setdefault(trial.kernel, []).append((trial.config, trial.time_us))
        best = {kernel: min(time for _, time in trials) for kernel, trials in timed.items()}
        if len(best) > 1:
            factor = max(best.values()) / min(best.values())
            found.setdefault(("", FAMILY), []).append((factor, min(best, key=best.__getitem__)))
        for kernel, trials in timed.items():
            for parameter, factor, value in _effects(trials) if len(trials) >= _FEWEST_TRIALS else ():
                found.setdefault((kernel, parameter), []).append((factor, value))
    summaries = [
        Influence(
            *key,
            typical=geometric_mean(factor for factor, _ in effects),
            largest=max(factor for factor, _ in effects),
            best_value=Counter(value for _, value in effects).most_common(1)[0][0],
            searches=len(effects),
        )
        for key, effects in found.items()
    ]
    return sorted(summaries, key=lambda entry: -math.log(entry.typical) * entry.searches)


def _effects(trials: Sequence[tuple[Mapping[str, object], float]]) -> Iterator[tuple[str, float, str]]:
    """Fits the logarithm of the time as a sum with one term for each value of each parameter."""
    names = dict.fromkeys(name for config, _ in trials for name in config)
    values = {name: list(dict.fromkeys(str(config.get(name)) for config, _ in trials)) for name in names}
    terms = [(name, value) for name, own in values.items() if len(own) > 1 for value in own]
    if not 0 < len(terms) <= _MOST_VALUES:
        return
    has = np.array([[str(config.get(name)) == value for name, value in terms] for config, _ in trials], float)
    has -= has.mean(axis=0)
    times = np.log([time for _, time in trials])
    weights = np.linalg.solve(has.T @ has + _RIDGE * np.eye(len(terms)), has.T @ (times - times.mean()))
    fitted = dict(zip(terms, weights.tolist(), strict=True))
    for name in dict.fromkeys(name for name, _ in terms):
        own = {value: fitted[name, value] for value in values[name]}
        yield name, math.exp(min(max(own.values()) - min(own.values()), 100)), min(own, key=own.__getitem__)
