"""What the cost model leaves out, as a factor on its estimate, from a forest of regression trees.

benchmarks/replay/fit_corrections.py fits the forest to recorded trials.
"""

from math import ceil, log2
from pathlib import Path
from typing import Any

from tilewright.backends.webgpu.codegen.reading import factors_of
from tilewright.kernel.device import Device
from tilewright.kernel.family import Family
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.problem import Gemm

FOREST = Path(__file__).with_name("corrections.npz")
_FITTED_UNITS = 132  # What every discrete GPU is taken to have.
_FITTED_AS = {"square": "tiled", "packed_dot": "tiled", "gemv": "few_rows"}
_KINDS = ("tiled", "few_rows", "subgroup_matrix")


def is_corrected(problem: Gemm, family: str, device: Device) -> bool:
    return device.units == _FITTED_UNITS and problem.flops > 0


def traits(
    problem: Gemm, family: Family[Any, Any], config: Any, estimate_us: float, device: Device
) -> dict[str, float]:
    tile, kind = family.tile(problem, config), _FITTED_AS.get(family.name, family.name)
    assert tile is not None
    config = family.tiling(config) if kind == "tiled" else config  # type: ignore[attr-defined]
    (a, b), waves = factors_of(problem), tile.count(problem) / device.units
    threads = getattr(config, "threads", None) or 32 * config.subgroups_m * config.subgroups_n
    depth = getattr(config, "depth", None) or config.slices
    slices = getattr(config, "group_k", None) or getattr(config, "slices", 1)
    sizes = {
        "estimate": estimate_us,
        "flops": problem.flops,
        "short_side": min(problem.m, problem.n, 64),
        "element": problem.dtype.size,
        "rows": tile.rows,
        "columns": tile.columns,
        "threads": threads,
        "slices": slices,
        "sums_per_thread": tile.rows * tile.columns * slices / threads,
        "thread_rows": getattr(config, "thread_m", tile.rows),
        "depth": depth,
        "staged_per_thread": (tile.rows + tile.columns) * depth / threads,
        "read_bytes": getattr(config, "read_width", 1) * a.unit * problem.dtype.size,
        "steps": ceil_div(problem.k, depth * tile.parts),
        "parts": tile.parts,
        "waves": waves,
        "threads_per_unit": waves * threads,
        "row_tiles": ceil_div(problem.m, tile.rows),
    }
    return {
        **{name: log2(size) for name, size in sizes.items()},
        **{name: name == kind for name in _KINDS},
        "double_buffer": getattr(config, "double_buffer", False),
        "useful": tile.useful(problem),
        "idle_in_last_wave": 1 - waves / ceil(waves),
        "across_k": 2 - a.along_k - b.along_k,
        "narrow_loads": any(max(x.line_stride, x.k_stride) * x.dtype.size % 16 for x in (a, b)),
        "quantised": b.quantised is not None,
        "dawn": device.compiler.startswith("dawn"),
    }
