"""Regression trees as plain arrays. scikit-learn fits them, but is too slow to import for a call."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np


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
