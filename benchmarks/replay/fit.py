"""Fits the rates of a back end's cost model to recordings of one device. It needs no device.

    python benchmarks/replay/fit.py RECORDING...

Prints the rates as they would stand in the back end's cost.py. Each is drawn toward its present value, so
what the recordings say nothing about stays as it is. Problems that are held back are never looked at.
"""

import argparse
from collections.abc import Iterable, Mapping
from dataclasses import astuple, fields, is_dataclass, replace
from importlib import import_module
from pathlib import Path

import numpy as np
from recordings import Recording, Times
from scipy.optimize import least_squares

from tilewright.backends import backend_named
from tilewright.kernel.device import Device
from tilewright.problem.problem import Problem

COST_MODULES = {
    "cuda": "tilewright.backends.cuda.codegen.cost",
    "webgpu": "tilewright.backends.webgpu.families.cost",
    "cpu": "tilewright.backends.cpu.families.cost",
}
PULL = 0.03  # Of a rate toward its present value, as against the errors of one problem.
FOCUS = 4  # A kernel's weight is its share of the best speed, to this power.
TYPICAL = 0.2  # Larger errors count less and less, since a disturbed trial may be among them.
LEVEL = 0.3  # An error that all of a problem's kernels share leaves their order alone, and counts less.


def levelled(guess: np.ndarray, truth: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """In logarithms: the error that a problem's kernels share, and each one's other error and weight."""
    best = truth.min()
    level = np.average(guess - truth, weights=np.exp(FOCUS * (best - truth)))
    guess = guess - level
    # A kernel matters if it is fast, or is taken to be.
    return level, guess - truth, np.exp(FOCUS * (best - np.maximum(np.minimum(guess, truth), best)))


def fit(problems: Mapping[Problem, Times], device: Device) -> dict[str, object]:
    """Leaves the fitted rates in force."""
    backend, cost = backend_named(device.backend), import_module(COST_MODULES[device.backend])
    present = {name: x for name, x in vars(cost).items() if name.isupper() and is_dataclass(x)}
    free = [(name, f.name) for name, x in present.items() for f in fields(x) if getattr(x, f.name)]
    kernels = [(p, *backend.resolve(c), us) for p, times in problems.items() for c, us in times.items() if us]
    measured = np.log([us for *_, us in kernels])
    ends = np.cumsum([sum(map(bool, times.values())) for times in problems.values()])

    def apply(shifts: np.ndarray) -> dict[str, object]:
        rates = dict(present)
        for (name, field), shift in zip(free, shifts, strict=True):
            value = getattr(present[name], field) * float(np.exp(shift))
            rates[name] = replace(rates[name], **{field: value})
        vars(cost).update(rates)
        return rates

    def estimates(shifts: np.ndarray, places: Iterable[int]) -> np.ndarray:
        apply(shifts)
        own = map(kernels.__getitem__, places)
        return np.log([family.estimate_us(p, config, device) for p, family, config, _ in own])

    # A step of the fit changes one rate, which few kernels have.
    owners, last, everyone = np.array([name for name, _ in free]), np.zeros(len(free)), range(len(kernels))
    estimated = estimates(last, everyone)
    depends = {name: estimates(0.1 * (owners == name), everyone) != estimated for name in present}

    def residuals(shifts: np.ndarray) -> np.ndarray:
        stale = np.any([np.zeros(len(kernels)), *(depends[name] for name in owners[shifts != last])], axis=0)
        estimated[stale], last[:] = estimates(shifts, np.flatnonzero(stale)), shifts
        parts = [PULL * shifts]
        for guess, truth in zip(np.split(estimated, ends[:-1]), np.split(measured, ends[:-1]), strict=True):
            level, misses, weights = levelled(guess, truth)
            errors = TYPICAL * np.arcsinh(misses / TYPICAL)
            parts += [np.sqrt(weights / weights.sum()) * errors, [LEVEL * level]]
        return np.concatenate(parts)

    return apply(least_squares(residuals, np.zeros(len(free)), max_nfev=8, diff_step=1e-4).x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, nargs="+")
    recordings = list(map(Recording.load, parser.parse_args().recordings))
    problems: dict[Problem, Times] = {}
    for recording in recordings:
        for problem in recording.halves()[0]:
            problems.setdefault(problem, {}).update(recording.times[problem])
    # Dawn's device has every feature that wgpu's has.
    device = max((recording.device for recording in recordings), key=lambda device: len(device.features))
    for name, rates in fit(problems, device).items():
        rounded = (float(f"{value:.2g}") for value in astuple(rates))
        print(f"{name} = {type(rates).__name__}({', '.join(f'{value:g}' for value in rounded)})")


if __name__ == "__main__":
    main()
