"""Fits the corrections of a GPU's cost model, after `fit.py` has fitted its rates. It needs no device.

    python benchmarks/replay/fit_corrections.py RECORDING...

Writes that back end's corrections.npz. Problems that are held back are never looked at.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
from fit import levelled
from forests import forest_of, save_forest
from recordings import Recording, Times
from sklearn.ensemble import ExtraTreesRegressor

from tilewright.backends import backend_named
from tilewright.kernel.device import Device
from tilewright.kernel.forest import Corrections, Forest
from tilewright.problem.problem import Gemm

TREES, SMALLEST_LEAF, SHARE_OF_TRAITS = 32, 8, 0.8
LARGEST_MISS = 0.7  # A disturbed trial may be among the misses.
FOLDS = 6


@dataclass(frozen=True)
class Observed:
    """One problem's kernels. The uncorrected estimates and the times are logarithms."""

    traits: list[dict[str, float]]
    estimates: np.ndarray
    times: np.ndarray

    def leaders_share(self, forest: Forest | None) -> float:
        """Of the best recorded speed."""
        shifts = [forest.predict(list(own.values())) if forest else 0 for own in self.traits]
        return float(np.exp(self.times.min() - self.times[(self.estimates + shifts).argmin()]))


def corrections_of(device: Device) -> Corrections:
    return import_module(f"tilewright.backends.{device.backend}.families.corrections")


def observed(problem: Gemm, times: Times, device: Device) -> Observed:
    rows, own = [], corrections_of(device)
    for candidate, time_us in times.items():
        family, config = backend_named(device.backend).resolve(candidate)
        if time_us and own.is_corrected(problem, family.name, device):
            estimate_us = family.estimate_us(problem, config, device)
            rows.append((own.traits(problem, family, config, estimate_us, device), estimate_us, time_us))
    each, estimates, measured = zip(*rows, strict=True)
    return Observed(list(each), np.log(estimates), np.log(measured))


def fit(problems: Sequence[Observed]) -> Forest:
    table, errors, shares = [], [], []
    for problem in problems:
        # Only the order within a problem counts, so the error that its kernels share is taken out.
        _, misses, weights = levelled(problem.estimates, problem.times)
        table += [list(own.values()) for own in problem.traits]
        errors += list(np.clip(-misses, -LARGEST_MISS, LARGEST_MISS))
        shares += list(weights / weights.sum())
    model = ExtraTreesRegressor(
        TREES, min_samples_leaf=SMALLEST_LEAF, max_features=SHARE_OF_TRAITS, random_state=0
    ).fit(table, errors, shares)
    return forest_of(problems[0].traits[0], (tree.tree_ for tree in model.estimators_))


def cross_validated(problems: Sequence[Observed]) -> float:
    forests = [fit([x for i, x in enumerate(problems) if i % FOLDS != fold]) for fold in range(FOLDS)]
    return float(np.mean([x.leaders_share(forests[i % FOLDS]) for i, x in enumerate(problems)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, nargs="+")
    recordings = list(map(Recording.load, parser.parse_args().recordings))
    problems = [
        observed(problem, recording.times[problem], recording.device)
        for recording in recordings
        for problem in recording.halves()[0]
        if isinstance(problem, Gemm)
    ]
    save_forest(fit(problems), path := corrections_of(recordings[0].device).FOREST)
    uncorrected = np.mean([problem.leaders_share(None) for problem in problems])
    print(f"Fitted {path.name} to {len(problems)} problems.")
    print(f"The leader's share of the best speed: {uncorrected:.1%}, and {cross_validated(problems):.1%}")
    print("when corrected by a forest that has not seen the problem.")


if __name__ == "__main__":
    main()
