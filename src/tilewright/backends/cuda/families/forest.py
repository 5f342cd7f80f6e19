"""Regression trees as plain arrays. scikit-learn fits them, but is too slow to import for a call."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

_TYPES = {"names": str, "roots": np.int32, "traits": np.int8, "values": np.float32, "skips": np.int16}


@dataclass(frozen=True, slots=True)
class Forest:
    """The next node is a node's child for a trait up to its value. The other child is `skips` further on."""

    names: list[str]  # Of the traits.
    roots: list[int]
    traits: list[int]  # Negative in a leaf, whose value is the prediction.
    values: list[float]
    skips: list[int]

    @classmethod
    def of(cls, names: Iterable[str], trees: Iterable[Any]) -> Self:
        """From the `tree_` of each of scikit-learn's estimators, grown depth first."""
        forest = cls(list(names), [], [], [], [])
        for tree in trees:
            is_leaf = tree.feature < 0
            forest.roots.append(len(forest.traits))
            forest.traits.extend(tree.feature.tolist())
            forest.values.extend(np.where(is_leaf, tree.value.ravel(), tree.threshold).tolist())
            forest.skips.extend(
                np.where(is_leaf, 0, tree.children_right - np.arange(tree.node_count)).tolist()
            )
        return forest

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            return cls(**{name: arrays[name].tolist() for name in _TYPES})

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {name: np.array(getattr(self, name), kind) for name, kind in _TYPES.items()}
        np.savez_compressed(path, **arrays)

    def predict(self, given: Sequence[float]) -> float:
        total, traits, values, skips = 0.0, self.traits, self.values, self.skips
        for node in self.roots:
            while (trait := traits[node]) >= 0:
                node += 1 if given[trait] <= values[node] else skips[node]
            total += values[node]
        return total / len(self.roots)
