"""Learns from the trials so far how the cost model errs, and tries what may then be fastest."""

import math
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from tilewright.kernel.candidate import Candidate
from tilewright.kernel.trial import Trial
from tilewright.search.settings import coordinates
from tilewright.search.strategy import Search, fastest_first

# The priors on the logarithm of measured time over estimated time. A few trials are too few to fit them.
_ERROR, _NOISE = 0.25, 0.02
_REACH = 8.0  # In doublings of one setting: how far a trial tells something.
_BETWEEN_FAMILIES = 4.0
_OPTIMISM = 1.0  # Standard deviations.
_SLOWEST = 3.0  # Times the best. How much slower than that a kernel is says nothing about the fast ones.
_SHORTLIST = 1000


def most_promising(search: Search, trials: Mapping[Candidate, Trial], count: int) -> list[Candidate]:
    """Untried candidates. At least one trial must have a time."""
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import ConstantKernel, Matern

    times = dict(fastest_first(trials))
    slowest_us = _SLOWEST * max(min(times.values()), 1e-9)
    untried = [candidate for candidate in search.ranked if candidate not in trials][:_SHORTLIST]
    everyone = [*trials, *untried]
    points = _points(everyone)
    estimates = np.log([max(search.estimate_us(candidate), 1e-9) for candidate in everyone])
    measured = np.log(np.clip([times.get(candidate, math.inf) for candidate in trials], 1e-9, slowest_us))
    known, errors = list(range(len(trials))), measured - estimates[: len(trials)]
    errors -= np.median(errors)

    kernel = ConstantKernel(_ERROR**2) * Matern(_REACH, nu=0.5)
    for _ in range(min(count, len(untried))):
        model = GaussianProcessRegressor(kernel, alpha=_NOISE**2, optimizer=None)
        with _thread_pools().limit(limits=1):  # BLAS's threads would still spin while a kernel is timed.
            mean, deviation = model.fit(points[known], errors).predict(points, return_std=True)
        hopes = estimates + mean - _OPTIMISM * deviation
        hopes[known] = math.inf
        # Taking the forecast as measured keeps the rest of the batch from crowding round this one.
        known.append(int(hopes.argmin()))
        errors = np.append(errors, mean[known[-1]])
    return [everyone[index] for index in known[len(trials) :]]


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _points(candidates: Sequence[Candidate]) -> np.ndarray:
    rows = [coordinates(each) | {f"family={each.family}": _BETWEEN_FAMILIES} for each in candidates]
    axes = sorted({axis for row in rows for axis in row})
    return np.array([[row.get(axis, 0.0) for axis in axes] for row in rows])
