from pathlib import Path
from runpy import run_path

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor

from tilewright.kernel.forest import Forest


def test_a_saved_forest_predicts_as_the_one_that_was_fitted(tmp_path):
    draw = np.random.default_rng(0)
    table = draw.normal(size=(400, 3))
    model = ExtraTreesRegressor(5, min_samples_leaf=2, random_state=0).fit(table, table[:, 0] * table[:, 2])
    fitting = run_path(Path(__file__).parents[2] / "benchmarks/replay/forests.py")
    fitted = fitting["forest_of"]("xyz", (tree.tree_ for tree in model.estimators_))
    fitting["save_forest"](fitted, tmp_path / "forest.npz")
    forest, unseen = Forest.load(tmp_path / "forest.npz"), 2 * draw.normal(size=(200, 3))
    assert forest.names == ["x", "y", "z"]
    assert [forest.predict(row) for row in unseen] == pytest.approx(model.predict(unseen), abs=1e-6)
