"""Fits the corrections of the cuda cost model, after `fit.py` has fitted its rates. It needs no device.

    python benchmarks/replay/fit_corrections.py RECORDING...

Writes the package's corrections.json. Problems that are held back are never looked at.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from fit import TYPICAL, levelled
from recordings import Recording, Times
from sklearn.linear_model import Ridge

from tilewright.backends import backend_named
from tilewright.backends.cuda.corrections import WEIGHTS, kind_of, traits
from tilewright.kernel.device import Device
from tilewright.problem.problem import Product

PULL = 0.3  # Of each weight toward 0.
ROUNDS = 4
SHARED = "all"  # Each kind adds its own weights to those that all share.

Terms = dict[tuple[str, str], float]


def observed(problem: Product, times: Times, device: Device) -> tuple[np.ndarray, np.ndarray, list[Terms]]:
    """The logarithms of the uncorrected estimates and of the times, and each kernel's traits by kind."""
    backend, estimates, terms = backend_named("cuda"), [], []
    for candidate in filter(times.get, times):
        family, config = backend.resolve(candidate)
        estimates.append(family.estimate_us(problem, config, device))
        kind = kind_of(problem, family.name, vars(config))
        own = traits(problem, vars(config), family.tile(problem, config), device) if kind else {}
        terms.append({(owner, name): value for owner in (kind, SHARED) for name, value in own.items()})
    return np.log(estimates), np.log(list(filter(None, times.values()))), terms


def fit(problems: list[tuple[np.ndarray, np.ndarray, list[Terms]]]) -> dict[str, dict[str, float]]:
    keys = sorted({key for *_, terms in problems for own in terms for key in own})
    tables = [np.array([[own.get(key, 0.0) for key in keys] for own in terms]) for *_, terms in problems]
    weights = np.zeros(len(keys))
    for _ in range(ROUNDS):
        rows, errors, shares = [], [], []
        for (estimated, truth, _), table in zip(problems, tables, strict=True):
            _, misses, share = levelled(estimated + table @ weights, truth)
            share /= 1 + (misses / TYPICAL) ** 2
            shares.append(share := share / share.sum())
            # Only the order within a problem counts, so its means are taken out.
            rows.append(table - share @ table)
            errors.append(truth - estimated - share @ (truth - estimated))
        stacked = map(np.concatenate, (rows, errors, shares))
        weights = Ridge(PULL, fit_intercept=False).fit(*stacked).coef_
    found, kinds = dict(zip(keys, weights, strict=True)), {}
    for (kind, name), weight in found.items():
        if kind != SHARED:
            kinds.setdefault(kind, {})[name] = round(float(weight + found[SHARED, name]), 3)
    return kinds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, nargs="+")
    problems = [
        observed(problem, recording.times[problem], recording.device)
        for recording in map(Recording.load, parser.parse_args().recordings)
        for problem in recording.halves()[0]
        if isinstance(problem, Product)
    ]
    lines = (f"{json.dumps(kind)}: {json.dumps(weights)}" for kind, weights in fit(problems).items())
    WEIGHTS.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="ascii")
    print(f"Fitted {WEIGHTS.name} to {len(problems)} problems.")


if __name__ == "__main__":
    main()
