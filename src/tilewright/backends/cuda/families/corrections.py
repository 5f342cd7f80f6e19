"""What the cost model leaves out, as a factor on its estimate, from a forest of regression trees.

benchmarks/replay/fit_corrections.py fits the forest to recorded trials.
"""

from dataclasses import replace
from math import ceil, log2
from pathlib import Path
from typing import Any

from tilewright.backends.cuda.codegen.card_limits import is_fitted
from tilewright.backends.cuda.codegen.factors import factors_of
from tilewright.kernel.device import Device
from tilewright.kernel.family import Family, Tile
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.problem import Gemm

FOREST = Path(__file__).with_name("corrections.npz")
_FAMILIES = (
    *("tiled", "split_k", "gemv", "repacked", "tma", "staged", "split_f16", "split_f16_tma"),
    *("int4_few_rows", "int4_tma"),
)
_FITTED_AS = {name: name for name in _FAMILIES} | {"split_f16_joined": "split_f16_tma"}


def is_corrected(problem: Gemm, family: str, device: Device) -> bool:
    """The recordings have no TF32, and of quantised weights only 4 bits by 16."""
    if not is_fitted(device):
        return False
    if problem.b.blocks and (problem.b.blocks.bits, problem.dtype.bits) != (4, 16):
        return False
    return problem.precision != "tf32" and family in _FITTED_AS and not problem.is_empty


def traits(
    problem: Gemm, family: Family[Any, Any], config: Any, estimate_us: float, device: Device
) -> dict[str, float]:
    # A program of gemv takes one vector and a strip of the matrix.
    tile = family.tile(problem, config) or Tile.swapped_if(
        problem.n < problem.m, 1, config.columns, config.split
    )
    typical = replace(problem, m=problem.typical_m) if problem.is_grouped else problem
    factors, waves = factors_of(problem), tile.count(typical) / device.units
    left, right, out = factors.left, factors.right, problem.out
    steps, stages = max(ceil_div(problem.k, config.depth * tile.parts), 1), getattr(config, "stages", 2)
    sizes = {
        "estimate": estimate_us,
        "flops": max(problem.flops, 1),
        "short_side": min(problem.typical_m, problem.n, 64),
        "element": problem.dtype.size,
        "rows": tile.rows,
        "columns": tile.columns,
        "area": tile.rows * tile.columns,
        "sums_per_warp": tile.rows * tile.columns / config.warps,
        "depth": config.depth,
        "warps": config.warps,
        "stages": stages,
        "steps": steps,
        "parts": tile.parts,
        "waves": waves,
        "batches": problem.batches,
        "column_tiles": ceil_div(problem.n, tile.columns),
        "row_tiles": ceil_div(typical.m, tile.rows),
        "block": problem.b.blocks.size if problem.b.blocks else 1,
    }
    return {
        **{name: log2(size) for name, size in sizes.items()},
        **{name: name == _FITTED_AS[family.name] for name in _FAMILIES},
        **{x: getattr(config, x, False) for x in ("sliced", "swap", "persistent", "bulk_store", "prepare_a")},
        "short_loop": min(stages / steps, 2),
        "useful": tile.useful(typical),
        "idle_in_last_wave": (1 - waves / ceil(waves)) * (waves > 1),
        "across_k": 2 - left.along_k - right.along_k,
        "narrow_loads": min(left.vector_bytes, right.vector_bytes) < 16,
        "narrow_stores": out.row_stride * out.dtype.size % 16 != 0,
        "bias": bool(problem.addends),
        "teams": getattr(config, "teams", 1),
        "margin": getattr(config, "margin", 0) > 0,
        "float8": problem.has_float8 + (problem.precision == "fp8"),
        "block_scales": problem.scale_depth > 0,
        "grouped": problem.is_grouped,
    }
