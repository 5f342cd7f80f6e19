"""Kernel Tuner's strategies on a recorded space, in its simulation mode."""

import contextlib
import io
import json
import random
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
from kernel_tuner import interface
from kernel_tuner.searchspace import Searchspace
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
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(interface, "Searchspace", return_value=space),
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
    tried = dict.fromkeys(tuple(result[name] for name in names) for result in results)
    return [by_point[point][1] for point in tried if point in by_point][: search.budget]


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
