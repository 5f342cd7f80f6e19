"""From a problem and a blocking to the program that runs it."""

from dataclasses import replace
from typing import NamedTuple

from tilewright.backends.cpu.codegen.isa import CACHE_LINE, Isa, portable_isa
from tilewright.backends.cpu.gemm.groups import ClearRest, GroupBlocks
from tilewright.backends.cpu.gemm.nest import RARE_ROLES, Block, JoinSlices
from tilewright.backends.cpu.gemm.oriented import Oriented, oriented
from tilewright.backends.cpu.gemm.outer_tile import prefetches_per_turn
from tilewright.backends.cpu.gemm.parameters import (
    OUTPUT_ROLES,
    PARAMETERS,
    Blocking,
    Method,
)
from tilewright.backends.cpu.gemm.prepacking import Panels
from tilewright.backends.cpu.gemm.routines import finish_for, packers_for, summed_type, tiles_for
from tilewright.backends.cpu.runtime.program import Program, Stage, Word
from tilewright.kernel.sizes import ceil_div, round_up
from tilewright.problem.problem import Gemm, Operand

BAND_ROWS = 48  # About as many rows as are transposed at a time.
_FLOPS_PER_CLAIM = 200_000  # A thread claims tiny tasks several at a time.


class Cut(NamedTuple):
    """How a blocking falls on a problem."""

    strips: int
    panels: int
    depth_blocks: int
    row_blocks: int
    column_blocks: int
    slices: int
    rows: int  # Of the largest block, in whole tiles.
    columns: int
    depth: int
    tasks: int


def cut(view: Oriented, config: Blocking) -> Cut:
    strips, panels = ceil_div(view.m, config.tile_rows), ceil_div(view.n, config.tile_columns)
    row_blocks = ceil_div(strips, ceil_div(config.block_rows, config.tile_rows))
    column_blocks = ceil_div(panels, ceil_div(config.block_columns, config.tile_columns))
    k = view.k or 1
    depth = round_up(ceil_div(k, round_up(ceil_div(k, config.depth), config.slices)), view.run)
    reads_whole_runs = view.coding or (view.y_order == "panels" and view.math.isa.matrix_unit)
    depth = min(depth, round_up(config.depth, view.run if reads_whole_runs else 8))
    depth = config.depth if view.gemm.scale_depth or view.gemm.is_invariant else depth
    depth_blocks = ceil_div(k, depth)
    slices = min(config.slices, depth_blocks)
    rows = ceil_div(strips, row_blocks) * config.tile_rows
    columns = ceil_div(panels, column_blocks) * config.tile_columns
    tasks = view.batches * slices * row_blocks * column_blocks
    return Cut(strips, panels, depth_blocks, row_blocks, column_blocks, slices, rows, columns, depth, tasks)


def program_for(problem: Gemm, isa: Isa, method: Method, config: Blocking) -> Program:
    view = oriented(problem, isa, config.swap)
    blocks = cut(view, config)
    strides = _strides(view)
    layout, scratch_bytes = _buffers(view, method, config, blocks)
    if method != "packed":
        layout["panel_bytes"] = config.tile_columns * strides["y_column"]
    if not config.pack_x:
        layout["x_pitch"] = strides["x_row"]
    pack_x, pack_y = packers_for(view, method, config.tile_columns)
    params: dict[str, Word] = {
        **{"pack_x": pack_x if config.pack_x else 0, "pack_y": pack_y if method == "packed" else 0},
        **tiles_for(view, method, config, blocks.slices),
        "finish": finish_for(view) if blocks.slices > 1 or not view.tiles_write else 0,
        **{
            "m": view.gemm.m,
            "n": view.n,
            "k": view.k,
            "axes": len(problem.batch),
            "swapped": int(config.swap),
        },
        **{"tile_rows": config.tile_rows, "tile_columns": config.tile_columns},
        **{name: value for name, value in blocks._asdict().items() if name in PARAMETERS.fields},
        **{"word_bytes": view.word_bytes, "groups": view.batches, "block_rows": blocks.rows},
        **_look_ahead(view, config, blocks, layout["packed_rows"]),
        **strides,
        **layout,
    }
    threads = min(config.threads, blocks.tasks)
    grain = min(_FLOPS_PER_CLAIM * blocks.tasks // (problem.flops + 1), blocks.tasks // (4 * threads), 64)
    has_rare = any(role in RARE_ROLES for role in problem.operands)
    plain = isa if isa.matrix_unit == "amx" else portable_isa(isa.machine)
    stages = [Stage(Block(plain, has_rare), blocks.tasks, threads, max(grain, 1))]
    if offsets := problem.b.offsets:
        bits = offsets.dtype.bits
        rest = Stage(ClearRest(plain, bits, problem.out.dtype.bits), 1, 1)
        stages = [replace(stages[0], task=GroupBlocks(plain, has_rare, bits), grain=1), rest]
    shared_bytes = 0
    if blocks.slices > 1:
        shared_bytes = round_up(view.batches * blocks.slices * layout["slice_bytes"], 4096)
        bands = view.batches * ceil_div(view.m, layout["band_rows"])
        stages.append(Stage(JoinSlices(isa, summed_type(view), has_rare), bands, min(threads, bands)))
    batch_strides = {
        name: [s * o.dtype.size for s in o.batch_strides] for name, o in problem.operands.items()
    }
    if view.y_order == "panels":
        matrix = Panels.of(view.math, view.k, view.n).elements(view.n)
        batch_strides["b"] = [stride // max(view.k * view.n, 1) * matrix for stride in batch_strides["b"]]
    return Program(
        tuple(stages), PARAMETERS, params, dict(batch_strides), problem.batch, scratch_bytes, shared_bytes
    )


def _strides(view: Oriented) -> dict[str, int]:
    def of(operand: Operand | None, down: str, along: str) -> dict[str, int]:
        size, strides = (operand.dtype.size, operand.strides[-2:]) if operand else (0, (0, 0))
        return {name: stride * size for name, stride in zip((down, along), strides, strict=True) if name}

    strides = {
        **of(view.x, "x_row", "x_depth"),
        **of(view.y, "y_depth", "y_column"),
        **of(view.x.zero_point, "x_zero_row", ""),
        **of(view.y.zero_point, "", "y_zero_column"),
        **of(view.y.scale, "", "y_scale_column"),
        "y_depth_shift": view.y.blocks.per_byte.bit_length() - 1 if view.y.blocks else 0,
    }
    for side, scales in (("x", view.x.block_scale), ("y", view.y.transposed().block_scale)):
        strides |= of(scales, f"{side}_block_line", f"{side}_block_depth")
        strides[f"{side}_block_shift"] = scales.covers[0].bit_length() - 1 if scales else 0
    offsets = view.y.offsets
    strides["offsets_step"] = offsets.batch_strides[0] * offsets.dtype.size if offsets else 0
    strides["block_depth_shift"] = max(view.gemm.scale_depth.bit_length() - 1, 0)
    for role in OUTPUT_ROLES:
        strides |= of(view.gemm.output_operands.get(role), f"{role}_row", f"{role}_column")
    if view.y_order == "panels":
        strides["y_depth"] = view.lanes * view.y.dtype.size
        strides["y_column"] = Panels.of(view.math, view.k, view.n).column_elements * view.y.dtype.size
    return strides


def prefetching_tiles(blocks: Cut) -> int:
    """The tiles of a strip that share the prefetching of the next one."""
    return min(1 << (blocks.panels // blocks.column_blocks).bit_length() - 1, 16)


def _look_ahead(view: Oriented, config: Blocking, blocks: Cut, packed_rows: int) -> dict[str, int]:
    """In every 16 words of depth, a tile prefetches about one address for each of its rows."""
    size, parts, lag, near, far = view.x.dtype.size, 1, 0, 0, 0
    steps = ceil_div(blocks.depth, 16)
    if view.x_order == "depth":
        # Each tile takes a part of the depth. Some processors prefetch into the level 1 cache whatever the
        # hint, so the whole depth in step with the reads would evict them where rows share a set.
        parts, steps = prefetching_tiles(blocks), ceil_div(blocks.depth, 16 * view.group)
        near, far = view.x.row_stride * size, 16 * view.group * size // parts
        if parts == 1 and not config.pack_x and steps * far >= 16 * CACHE_LINE:
            lag = 2 * CACHE_LINE  # A lone tile stays out of step by trailing its own reads.
    elif view.x_order == "across":
        # Those addresses cover the next band at one depth, so 16 tiles share the work.
        parts, far = 16, view.x.column_stride * size
        near = (packed_rows * size + CACHE_LINE) // (4 * prefetches_per_turn(config.tile_rows))
    grid = {"ahead_lag": lag, "ahead_near": near, "ahead_far": far, "ahead_skip": steps * far}
    return {"ahead_is_band": int(view.x_order == "across"), "ahead_parts": parts, **grid}


def _pitch(size: int) -> int:
    """An odd number of cache lines, so that rows spread over all sets of the cache."""
    return (ceil_div(size, CACHE_LINE) | 1) * CACHE_LINE


def _buffers(view: Oriented, method: Method, config: Blocking, blocks: Cut) -> tuple[dict[str, int], int]:
    sliced, word = blocks.slices > 1, view.word_bytes
    band_rows = round_up(BAND_ROWS, config.tile_rows)
    packed_rows = config.tile_rows if config.pack_x and view.x_order != "across" else band_rows
    words = round_up(ceil_div(blocks.depth, view.group), view.lanes)
    words *= 2 if view.rounds else 1  # Scales and sums lie among them.
    keeps_sums = sliced or blocks.depth_blocks > 1
    layout = {
        "band_rows": band_rows,
        "packed_rows": packed_rows,
        "x_pitch": _pitch(words * word),
        "panel_bytes": _pitch(words * config.tile_columns * word),
        "sum_pitch": _pitch(round_up(view.n if sliced else blocks.columns, view.lanes) * word),
        "keeps_sums": int(keeps_sums),
    }
    layout["slice_bytes"] = view.m * layout["sum_pitch"] if sliced else 0
    sum_rows = 0 if sliced else blocks.rows if keeps_sums else 0 if view.tiles_write else band_rows
    sizes = {
        "x_sum_buffer": packed_rows * word,
        "y_sum_buffer": blocks.columns * word if method == "packed" else 0,
        "x_buffer": round_up(packed_rows, view.lanes) * layout["x_pitch"] if config.pack_x else 0,
        "y_buffer": blocks.columns // config.tile_columns * layout["panel_bytes"] * (method == "packed"),
        "sum_buffer": sum_rows * layout["sum_pitch"],
    }
    end = CACHE_LINE
    for name, size in sizes.items():
        layout[name] = end
        end += round_up(size, CACHE_LINE)
    return layout, round_up(end, 4096)
