"""Kernel Tuner's strategies on a recorded space, in its simulation mode."""

import contextlib
import io
import json
import random
import tempfile
import warnings
from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np
from kernel_tuner import interface
from kernel_tuner.searchspace import Searchspace
from kernel_tuner.strategies.common import CostFunc
from kernel_tuner.util import StopCriterionReached
from recordings import Times

from tilewright.kernel.candidate import Candidate
from tilewright.search.strategy import Search

STRATEGY_NAMES = (
    "bayes_opt",
    "genetic_algorithm",
    "greedy_ils",
    "simulated_annealing",
    "diff_evo",
    "pso",
    "hybrid_vndx",
    "adaptive_tabu_greywolf",
)
_FAILED_US = 1e12
_MOST_LOOKUPS = 5000


def simulated(strategy: str, search: Search, times: Times) -> list[Candidate]:
    if len(search.ranked) <= search.budget:
        return list(search.ranked)
    # By default its model starts from 20 samples, which would leave a small budget nothing to steer.
    sampling = {"popsize": search.budget // 2} if strategy == "bayes_opt" else {}
    by_point = {tuple(point.values()): (point, c) for point, c in zip(*_points(search), strict=True)}
    names = list(next(iter(by_point.values()))[0])
    parameters = {name: sorted({point[i] for point in by_point}) for i, name in enumerate(names)}
    cache = {
        "device_name": "replay",
        "kernel_name": "replay",
        "tune_params_keys": names,
        "tune_params": parameters,
        "cache": {
            ",".join(map(str, key)): point | {"time": times[candidate] or _FAILED_US}
            for key, (point, candidate) in by_point.items()
        },
    }
    random.seed(search.seed)
    np.random.seed(search.seed)
    # The legal configs are a list, and no product of ranges, so the space is built from the cache.
    space = Searchspace(None, None, None, from_cache=cache)
    evaluate, lookups, results = CostFunc.eval_all, count(), []

    def watched(cost: CostFunc, *arguments: object, **options: object) -> object:
        nonlocal results
        results = cost.results
        # A local search that has tried all that it can reach would go round for ever, since repeats are free.
        if next(lookups) > _MOST_LOOKUPS:
            raise StopCriterionReached("the search finds nothing new")
        return evaluate(cost, *arguments, **options)

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(interface, "Searchspace", return_value=space),
        mock.patch.object(CostFunc, "eval_all", watched),
        contextlib.suppress(IndexError),  # Its differential evolution, when few configs are distinct.
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        path = Path(folder) / "cache.json"
        path.write_text(json.dumps(cache, indent=""))
        results, _ = interface.tune_kernel(
            *("replay", "void replay() {}", 1, [], parameters),
            lang="C",
            strategy=strategy,
            strategy_options={"max_fevals": search.budget, **sampling},
            cache=path,
            simulation_mode=True,
            quiet=True,
        )
    tried = [tuple(result[name] for name in names) for result in results]
    # A strategy that stops short spends the rest of its budget at random, so that all have the same.
    spare = random.sample(list(by_point), len(by_point))
    return [by_point[point][1] for point in dict.fromkeys(tried + spare) if point in by_point][
        : search.budget
    ]


def _points(search: Search) -> tuple[list[dict[str, int]], list[Candidate]]:
    """Every setting of any family is a parameter, whose values are numbered in order. 0 is none."""
    candidates = sorted(search.ranked, key=str)  # It is not told the cost model's order.
    configs = [{"family": candidate.family} | candidate.config for candidate in candidates]
    values = {
        name: sorted(
            {config[name] for config in configs if name in config}, key=lambda v: (type(v) is str, v)
        )
        for name in sorted({name for config in configs for name in config})
    }
    points = [
        {
            f"p_{name}": known.index(config[name]) + 1 if name in config else 0
            for name, known in values.items()
        }
        for config in configs
    ]
    return points, candidates
