"""A tiling that names its tile and its threads, as a config of the register-tiled family."""

from dataclasses import replace

from tilewright.backends.webgpu.codegen.tiled import Tiling
from tilewright.backends.webgpu.codegen.types import TYPES
from tilewright.backends.webgpu.families.tiled import Tiled, tiling_of_macro_tile
from tilewright.kernel.candidate import Candidate
from tilewright.problem.asked import AskedTiling
from tilewright.problem.errors import UnsupportedError
from tilewright.problem.problem import Gemm

_USUAL_SIDE, _USUAL_DEPTH = 32, 16
_NOTE = (
    "on webgpu, the file's tile sizes, thread count and split_k are kept; "
    "pipeline and pipeline_depth have no counterpart"
)


def tiled_as(problem: Gemm, asked: AskedTiling) -> tuple[Candidate, str]:
    rows, columns = asked.rows or _USUAL_SIDE, asked.columns or _USUAL_SIDE
    # Four 8-bit values fill a register, and depths count registers.
    depth = max((asked.depth or _USUAL_DEPTH) // TYPES[problem.dtype].per_register, 1)
    if asked.threads is None:
        tiling = tiling_of_macro_tile(rows, columns, depth)
    else:
        tiling = _shared_among(asked.threads, rows, columns, depth)
    return Candidate.of(Tiled.name, vars(replace(tiling, split_k=asked.split))), _NOTE


def _shared_among(threads: int, rows: int, columns: int, depth: int) -> Tiling:
    """The squarest tile for each thread, which reads the least workgroup memory."""
    tilings = [
        Tiling(rows // down, columns // (threads // down), down, threads // down, depth)
        for down in range(1, min(threads, rows) + 1)
        if threads % down == 0 and rows % down == 0 and columns % (threads // down) == 0
    ]
    if not tilings:
        raise UnsupportedError(f"{threads} threads cannot share a tile of {rows}×{columns} evenly")
    return min(tilings, key=lambda tiling: tiling.thread_m + tiling.thread_n)
