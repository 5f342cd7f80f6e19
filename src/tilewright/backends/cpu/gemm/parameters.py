"""What the routines of a product read at run time.

The loop nest computes X·Y, with X m×k and Y k×n. These are A and B or, when swapped, Bᵀ and Aᵀ.
Strides are in bytes.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from tilewright.backends.cpu.codegen.ir import F64
from tilewright.backends.cpu.codegen.records import Record, integers, pointers
from tilewright.problem.epilogue import Expr
from tilewright.problem.signature import ADDENDS, Role

OUTPUT_ROLES = ("out", *ADDENDS)

PARAMETERS = Record(
    **pointers("pack_x pack_y finish"),  # Each is null where the step is left out.
    **pointers("tile tile_right tile_bottom tile_corner"),  # Right and bottom are the edges of the output.
    **integers("m n k axes swapped"),
    **integers("x_row x_depth y_depth y_column"),
    **integers(" ".join(f"{role}_row {role}_column" for role in OUTPUT_ROLES)),
    **integers("x_zero_row y_zero_column y_scale_column"),
    # Of the scales of blocks. A shift is the power of two of the lines, or of the depth, that one covers.
    **integers(" ".join(f"{side}_block_line {side}_block_depth {side}_block_shift" for side in "xy")),
    **integers("block_depth_shift"),
    **integers("y_depth_shift"),  # A byte of Y holds 2 to this power of its elements.
    **integers("tile_rows tile_columns word_bytes band_rows packed_rows depth"),
    # The rows are cut into strips, and the columns into panels, of one tile each.
    **integers("strips panels depth_blocks row_blocks column_blocks slices"),
    **integers("groups offsets_step block_rows"),  # Of a grouped product.
    **integers("x_pitch panel_bytes sum_pitch slice_bytes"),
    # Offsets in a thread's scratch memory.
    **integers("x_buffer y_buffer sum_buffer x_sum_buffer y_sum_buffer"),
    # Whether the sums of a whole block of rows must be kept from one depth block to the next.
    **integers("keeps_sums"),
    # Tiles prefetch the rows of X that are packed or read next: the next band, or else the next strip. A
    # power of two of them, `ahead_parts`, share that work. A tile's prefetches lie on a grid of `ahead_near`
    # by `ahead_far`. The first tile's start `ahead_lag` early, and each next one's `ahead_skip` later.
    **integers("ahead_is_band ahead_parts ahead_lag ahead_near ahead_far ahead_skip"),
)

# One task's state. Each pointer is to row 0 and column 0 of the task's matrix.
FRAME = Record(
    **pointers(" ".join(OUTPUT_ROLES)),
    **pointers("x_zero y_zero y_scale x_block y_block x_sums y_sums"),
    alpha=F64,
    beta=F64,
    **integers("first_k first_column depth resumes is_last"),  # Of the block of Y that is in work.
)

# Which of an operand's axes is contiguous. `across` is the one that is not K; `panels` is made by `pack`.
Order = Literal["depth", "across", "strided", "panels"]
# Outer products of a packed Y, outer products of Y in place, or dot products of Y in place.
Method = Literal["packed", "direct", "dot"]
# How an operand lies along the lanes of a vector.
Access = Literal["constant", "contiguous", "strided"]


@dataclass(frozen=True)
class Blocking:
    tile_rows: int
    tile_columns: int
    block_rows: int  # The blocks are evened out, so these three are upper limits.
    block_columns: int
    depth: int
    slices: int  # Of K, summed apart by different tasks.
    threads: int
    swap: bool
    pack_x: bool
    prefetch: bool


@dataclass(frozen=True)
class ZeroPoints:
    x_dtype: str
    x: Literal["scalar", "each"] | None
    y: Access | None


class Addend(NamedTuple):
    role: Role
    dtype: str
    access: Access
    differs_by_row: bool


@dataclass(frozen=True)
class Epilogue:
    summed: str  # The sums' type.
    dtype: str
    out: Access
    tree: Expr
    addends: tuple[Addend, ...]
