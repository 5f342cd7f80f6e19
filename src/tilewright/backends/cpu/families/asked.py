"""A tiling that was written for a GPU, as the blocks that tasks work on."""

from collections.abc import Callable, Sequence

from tilewright.kernel.candidate import Candidate
from tilewright.problem.asked import AskedTiling

_NOTE = (
    "on cpu, the file's tile sizes set each task's block and split_k the slices of K; "
    "threads, pipeline and pipeline_depth have no counterpart"
)


def tiled_as(
    asked: AskedTiling, ranked: Sequence[Candidate], why_illegal: Callable[[Candidate], str | None]
) -> tuple[Candidate, str]:
    """The most promising kernel that can take those blocks. Its register tile stays its own."""
    sizes = {"block_rows": asked.rows, "block_columns": asked.columns, "depth": asked.depth}
    blocks = {name: size for name, size in sizes.items() if size} | {"slices": asked.split}
    upright = [candidate for candidate in ranked if not candidate.config["swap"]]
    turned = {"block_rows": "block_columns", "block_columns": "block_rows"}
    blocks = blocks if upright else {turned.get(name, name): size for name, size in blocks.items()}
    blocked = [Candidate.of(candidate.family, candidate.config | blocks) for candidate in upright or ranked]
    return next((candidate for candidate in blocked if why_illegal(candidate) is None), blocked[0]), _NOTE
