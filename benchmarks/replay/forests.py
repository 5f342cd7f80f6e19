"""From scikit-learn's trees to the file that the package loads."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.kernel.forest import Forest

_TYPES = {"names": str, "roots": np.int32, "traits": np.int8, "values": np.float32, "skips": np.int16}


def forest_of(names: Iterable[str], trees: Iterable[Any]) -> Forest:
    """From the `tree_` of each of scikit-learn's estimators, grown depth first."""
    forest = Forest(list(names), [], [], [], [])
    for tree in trees:
        is_leaf = tree.feature < 0
        forest.roots.append(len(forest.traits))
        forest.traits.extend(tree.feature.tolist())
        forest.values.extend(np.where(is_leaf, tree.value.ravel(), tree.threshold).tolist())
        forest.skips.extend(np.where(is_leaf, 0, tree.children_right - np.arange(tree.node_count)).tolist())
    return forest


def save_forest(forest: Forest, path: Path) -> None:
    np.savez_compressed(
        path, **{name: np.array(getattr(forest, name), kind) for name, kind in _TYPES.items()}
    )
