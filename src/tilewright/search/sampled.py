"""The strategies that know nothing of the cost model: random search, and Optuna's TPE."""

import math
import random
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tilewright.kernel.candidate import Candidate
from tilewright.kernel.trial import Trial
from tilewright.search.settings import settings_distance
from tilewright.search.strategy import Search

_TPE_BATCH = 4  # Kernels that compile together.


def at_random(search: Search, trials: Mapping[Candidate, Trial]) -> list[Candidate]:
    order = random.Random(search.seed).sample(search.ranked, len(search.ranked))
    return [candidate for candidate in order if candidate not in trials][
        : max(search.budget - len(trials), 0)
    ]


def tpe(search: Search, trials: Mapping[Candidate, Trial]) -> list[Candidate]:
    """TPE draws a family and its settings, and gets the nearest legal kernel that is untried."""
    import optuna

    untried = sorted((c for c in search.ranked if c not in trials), key=str)
    spaces = _distributions(optuna, [*search.ranked, *trials])
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=search.seed + len(trials)))
    finally:
        optuna.logging.set_verbosity(verbosity)
    for candidate, trial in trials.items():
        drawn = {"family": candidate.family} | {f"{candidate.family}.{k}": v for k, v in candidate.settings}
        time_us = trial.timing.median_us if trial.timing else math.inf
        asked = {name: spaces[name] for name in drawn}
        study.add_trial(optuna.trial.create_trial(params=drawn, distributions=asked, value=time_us))

    batch: list[Candidate] = []
    for _ in range(min(_TPE_BATCH, search.budget - len(trials), len(untried))):
        draw = study.ask()
        family = draw.suggest_categorical("family", spaces["family"].choices)
        settings = {
            name.removeprefix(f"{family}."): draw.suggest_categorical(name, space.choices)
            for name, space in spaces.items()
            if name.startswith(f"{family}.")
        }
        batch.append(min(untried, key=partial(settings_distance, Candidate.of(family, settings))))
        untried.remove(batch[-1])
    return batch


def _distributions(optuna: Any, candidates: Sequence[Candidate]) -> dict[str, Any]:
    values: dict[str, set[object]] = {"family": {candidate.family for candidate in candidates}}
    for candidate in candidates:
        for name, setting in candidate.settings:
            values.setdefault(f"{candidate.family}.{name}", set()).add(setting)
    categorical = optuna.distributions.CategoricalDistribution
    return {name: categorical(sorted(choices, key=str)) for name, choices in sorted(values.items())}
