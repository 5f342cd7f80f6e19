"""What the cost model leaves out, as a factor on its estimate: a weighted sum of a kernel's traits, in logs.

benchmarks/replay/fit_corrections.py fits the weights to recorded trials, for each kind of main loop.
"""

import json
from collections.abc import Mapping
from functools import cache
from math import exp, log2
from pathlib import Path
from typing import Any

from tilewright.backends.cuda.program import ceil_div
from tilewright.kernel.device import Device
from tilewright.kernel.family import Tile
from tilewright.problem.problem import Product

WEIGHTS = Path(__file__).with_name("corrections.json")
# Each family that has corrections, and the family whose trials they come from.
_FITTED_AS = {
    **{
        name: name for name in ("tiled", "split_k", "repacked", "tma", "staged", "split_f16", "split_f16_tma")
    },
    "split_f16_joined": "split_f16_tma",
}
_FARTHEST = 6.0  # Doublings. The recordings reach no further, so a trait stops growing there.


def kind_of(problem: Product, family: str, config: Mapping[str, Any]) -> str | None:
    if family not in _FITTED_AS or problem.precision == "tf32":
        return None
    return f"{_FITTED_AS[family]} {8 * problem.dtype.size}-bit" + (" sliced" if config.get("sliced") else "")


def traits(problem: Product, config: Mapping[str, Any], tile: Tile, device: Device) -> dict[str, float]:
    waves = log2(max(tile.count(problem), 1) / device.units)
    steps, stages = ceil_div(problem.k, config["depth"] * tile.parts), config.get("stages", 2)
    return {
        "always": 1,
        **{name: log2(config[name] / 64) for name in ("rows", "columns", "depth")},
        **{name: config.get(name, False) for name in ("swap", "persistent", "bulk_store", "prepare_a")},
        "warps": log2(config["warps"] / 4),
        "stages": log2(stages / 3),
        "parts": log2(tile.parts),
        "waves": min(max(waves, 0), _FARTHEST),
        "idle_units": min(max(-waves, 0), _FARTHEST),
        "short_loop": min(stages / max(steps, 1), 2),
        "many_sums": max(tile.rows * tile.columns / (4096 * config["warps"]) - 0.5, 0),
        "overhang": min(-log2(tile.useful(problem)), _FARTHEST),
    }


def correction(problem: Product, family: str, config: Mapping[str, Any], tile: Tile, device: Device) -> float:
    weights = _weights().get(kind_of(problem, family, config))
    if weights is None or problem.is_empty:
        return 1.0
    return exp(sum(weights[name] * value for name, value in traits(problem, config, tile, device).items()))


@cache
def _weights() -> dict[str | None, dict[str, float]]:
    return dict(json.loads(WEIGHTS.read_text("ascii")))
