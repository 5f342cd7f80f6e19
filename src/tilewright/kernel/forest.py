"""Regression trees as plain arrays. scikit-learn fits them, but is too slow to import for a call."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import exp
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from tilewright.kernel.device import Device
from tilewright.kernel.family import Family
from tilewright.problem.problem import Gemm, Problem


@dataclass(frozen=True, slots=True)
class Forest:
    """The next node is a node's child for a trait up to its value. The other child is `skips` further on."""

    names: list[str]  # Of the traits.
    roots: list[int]
    traits: list[int]  # Negative in a leaf, whose value is the prediction.
    values: list[float]
    skips: list[int]

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            return cls(**{name: array.tolist() for name, array in arrays.items()})

    def predict(self, given: Sequence[float]) -> float:
        total, traits, values, skips = 0.0, self.traits, self.values, self.skips
        for node in self.roots:
            while (trait := traits[node]) >= 0:
                node += 1 if given[trait] <= values[node] else skips[node]
            total += values[node]
        return total / len(self.roots)


class Corrections(Protocol):
    """A back end's module of that name."""

    FOREST: Path

    def is_corrected(self, problem: Gemm, family: str, device: Device) -> bool: ...

    def traits(
        self, problem: Gemm, family: Family[Any, Any], config: Any, estimate_us: float, device: Device
    ) -> dict[str, float]: ...


def corrected_us(
    corrections: Corrections, problem: Problem, family: Family[Any, Any], config: Any, device: Device
) -> float:
    estimate_us = family.estimate_us(problem, config, device)
    if not (isinstance(problem, Gemm) and corrections.is_corrected(problem, family.name, device)):
        return estimate_us
    known = corrections.traits(problem, family, config, estimate_us, device)
    return estimate_us * exp(_loaded(corrections.FOREST).predict(list(known.values())))


_loaded = cache(Forest.load)
