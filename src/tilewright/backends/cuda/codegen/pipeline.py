"""The configs of the main loop for Hopper: which are worth trying, which are legal, and what they cost."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from itertools import product

from tilewright.backends.cuda.codegen import cost
from tilewright.backends.cuda.codegen.factors import Factor, Factors
from tilewright.backends.cuda.codegen.pointer_loop import tile_sides, why_sum_too_long
from tilewright.backends.cuda.codegen.scheduler import schedule
from tilewright.backends.cuda.codegen.types import TYPES
from tilewright.kernel.device import Device
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.dtypes import FLOAT64

FLOAT8_DEPTH = 128  # The 8-bit tensor cores sum this much of K in their few bits, and float32 does the rest.
_BARRIER_AND_SCRATCH_BYTES = 2048
_WIDEST_STRIP = 128
_WITH_MARGINS = (48, 80, 96, 144, 160, 192, 272, 288, 320)
# By the number of teams: the registers that each may have, and those of the loading warp.
REGISTERS = {1: (232, 24), 2: (240, 24), 3: (160, 32)}
_REGISTERS_BESIDE_SUMS = 32


@dataclass(frozen=True)
class Pipeline:
    rows: int
    columns: int
    depth: int
    warps: int  # Of each team.
    stages: int
    persistent: bool  # One program per multiprocessor loops over tiles, with a warp that only loads.
    # The output leaves through shared memory: by TMA, or else to be written in whole lines.
    bulk_store: bool
    _: KW_ONLY
    teams: int = 1  # Groups of warps that never wait for each other. They share out the rows.

    @property
    def margin(self) -> int:
        """The columns past a power of two, which have products of their own."""
        return self.columns - (1 << self.columns.bit_length() - 1)

    @property
    def team_rows(self) -> int:
        return self.rows // self.teams


def is_readable(factor: Factor, k: int) -> bool:
    """Whether TMA can deliver this factor as wgmma needs it, all its batches as one matrix."""
    data = factor.data
    outer, inner_extent = (data.line_stride, k) if factor.along_k else (data.step, factor.lines)
    if factor.vector_bytes < 16 or outer < inner_extent or any(step % outer for step in data.batch_strides):
        return False
    transposes = not factor.float8 and TYPES[factor.dtype].transposes
    # A step past K must find zeros, not the next batch.
    return factor.along_k or (transposes and not (any(data.batch_strides) and k % 256))


def through_registers(factors: Factors) -> bool:
    """An 8-bit A that was not prepared is widened, or flipped and summed, on its way to the tensor cores."""
    left = factors.left
    return bool(left.widened) or left.needs_flip or (factors.right.is_offset and left.notes is None)


def by_warps(factors: Factors) -> bool:
    """wgmma has no float64, so each warp reads its parts of the tiles into registers."""
    return factors.given == FLOAT64


def _is_plain(factors: Factors) -> bool:
    """Whether the tensor cores do all of a step."""
    is_special = factors.is_split or factors.quantised or factors.sums_blocks or by_warps(factors)
    return not (is_special or through_registers(factors))


def strips(factors: Factors, pipeline: Pipeline) -> int:
    """A wide tile sums each block of K in strips, one after the other, to spare registers."""
    return ceil_div(pipeline.columns, _WIDEST_STRIP) if factors.sums_blocks else 1


def pipelines(factors: Factors, device: Device) -> Iterator[Pipeline]:
    m = factors.typical.left.lines
    heights = [(rows, 1) for rows in tile_sides(m, (64, 128))] + [(64 * x, x) for x in (2, 3) if 32 * x < m]
    for rows, teams in heights:
        for columns, depth in product(_widths(factors, rows, device), _depths(factors)):
            shape = Pipeline(rows, columns, depth, rows // teams // 16, 0, False, False, teams=teams)
            if not _may_win(factors, shape):
                continue
            tiles = schedule(factors, rows, columns, device).tiles
            for persistent, bulk_store in product((False, True)[teams > 1 :], _stores(factors, shape, tiles)):
                bare = replace(shape, persistent=persistent, bulk_store=bulk_store)
                for stages in _stage_counts(factors, bare, tiles, device):
                    yield replace(bare, stages=stages)


def _widths(factors: Factors, rows: int, device: Device) -> list[int]:
    two_sums = factors.is_split or factors.quantised  # One for the block of K, and one for the total.
    whole = tile_sides(factors.right.lines, (16, 32, 64, 128) if two_sums else (16, 32, 64, 128, 256))
    if not _is_plain(factors) or factors.is_integer or factors.offsets:
        return whole

    def waves(columns: int) -> int:
        return ceil_div(schedule(factors, rows, columns, device).tiles, device.units)

    # A margin is for the narrowest tile that takes so few waves, where it leaves less of the device idle.
    narrowest = {waves(columns): columns for columns in sorted((*whole, *_WITH_MARGINS), reverse=True)}
    return whole + [
        columns
        for count, columns in narrowest.items()
        if columns not in whole
        and all(count * columns < 0.97 * waves(x) * x for x in whole if x > columns / 2)
    ]


def _block_depth(factors: Factors) -> int:
    return min(factors.scale_depth or FLOAT8_DEPTH, FLOAT8_DEPTH)


def _depths(factors: Factors) -> list[int]:
    size = factors.left.dtype.size
    if factors.is_split:
        return [32, 64]
    if factors.quantised:
        return [min(factors.quantised.blocks.size, 128)]
    if factors.sums_blocks:
        return [_block_depth(factors)]
    return [x for x in tile_sides(factors.k, (128 // size, 256 // size, 512 // size)) if x <= 256]


def _may_win(factors: Factors, shape: Pipeline) -> bool:
    rows, columns = shape.rows, shape.columns
    if factors.quantised or (factors.has_float8 and shape.teams > 1):
        return True
    if rows > 4 * columns or (factors.is_split and shape.depth == 32 and rows * columns < 8192):
        return False
    if shape.teams == 2:
        return by_warps(factors) or (columns >= 128 and not factors.is_integer)
    return True


def _stores(factors: Factors, shape: Pipeline, tiles: int) -> tuple[bool, ...]:
    """The values of `bulk_store`. A split K has direct stores alone."""
    if not store_of(factors, replace(shape, bulk_store=True)):
        return (False,)
    is_large = shape.rows * shape.columns >= 8192 and factors.out.dtype.size == 2
    return (True,) if is_large and (_is_plain(factors) or tiles > 64) else (False, True)


def _stage_counts(factors: Factors, bare: Pipeline, tiles: int, device: Device) -> Iterator[int]:
    steps, each = ceil_div(factors.k, bare.depth), stage_bytes(factors, bare)
    room = device.shared_bytes - shared_bytes(factors, bare)
    deepest = min(room // each, 8)
    counts = {deepest}
    if tiles <= device.units or not bare.persistent:
        counts = {min(deepest, max(steps, 2))}
    if tiles <= device.units and factors.is_integer:
        # Programs that start early crowd onto the first free multiprocessors, unless one fills it.
        counts.add(deepest)
    if tiles > device.units and not bare.persistent:
        # Shallower pipelines let two programs share a multiprocessor.
        counts.add(min((room - device.shared_bytes // 2) // each, *counts))
    # Fewer than three stages leave no load in flight while the tensor cores work.
    return (count for count in counts if count >= min(steps, 3))


def store_of(factors: Factors, pipeline: Pipeline) -> str | None:
    """How the output leaves: see pipelined_store.jinja. None if its layout rules out a `bulk_store`."""
    out, m, n = factors.out, factors.left.lines, factors.right.lines
    if not pipeline.bulk_store:
        return "direct"
    if by_warps(factors):  # A thread's neighbouring sums fill a vector as they are.
        return None
    if factors.run or factors.offsets:
        return "rows" if out.column_stride == 1 else None
    kind, height = "bulk", pipeline.rows
    if out.column_stride != 1 and not factors.is_split:
        kind, height, out, m, n = "transposed", pipeline.columns, out.transposed(), n, m
    if not out.aligned or out.column_stride != 1 or out.row_stride < n or out.dtype.size == 1:
        return None
    # The engine writes whole 16-byte units, and would let an edge tile run on into the next batch.
    whole_units = all(elements * out.dtype.size % 16 == 0 for elements in (out.row_stride, n))
    runs_on = any(step % out.row_stride or m % height for step in out.batch_strides)
    return kind if whole_units and not runs_on else None


def stage_bytes(factors: Factors, pipeline: Pipeline) -> int:
    halves = 2 if factors.is_split else 1
    lines = sum(round(count * x.stored_share) for x, count in factors.sides(pipeline.rows, pipeline.columns))
    return halves * pipeline.depth * lines * factors.left.dtype.size


def _staged_bytes(factors: Factors, pipeline: Pipeline) -> int:
    return pipeline.rows * (pipeline.columns - pipeline.margin) * factors.out.dtype.size


def store_pieces(factors: Factors, pipeline: Pipeline) -> int:
    """A large tile leaves in two halves, which saves room for another stage."""
    return 2 if pipeline.persistent and _staged_bytes(factors, pipeline) >= 49152 else 1


def shared_bytes(factors: Factors, pipeline: Pipeline) -> int:
    stages = pipeline.stages * stage_bytes(factors, pipeline)
    staging = pipeline.bulk_store * _staged_bytes(factors, pipeline) // store_pieces(factors, pipeline)
    # With one tile per program, the output is staged where the inputs were.
    reused = not pipeline.persistent
    return _BARRIER_AND_SCRATCH_BYTES + (max(stages, staging * bool(stages)) if reused else stages + staging)


def _sum_registers(factors: Factors, pipeline: Pipeline) -> int:
    total = pipeline.team_rows * pipeline.columns // (32 * pipeline.warps)
    if by_warps(factors):
        return 2 * total + 48
    if factors.is_split:
        return 3 * total
    if factors.quantised:
        return 2 * total + pipeline.depth // 4
    block = total // strips(factors, pipeline) * factors.sums_blocks
    operand = pipeline.team_rows * pipeline.depth * factors.left.dtype.size // (128 * pipeline.warps)
    if factors.right.block_scales and factors.right.covers[0] < pipeline.columns // strips(factors, pipeline):
        block += pipeline.columns // 2  # Scales for this step and the next.
    return total + block + operand * through_registers(factors)


def why_illegal(factors: Factors, pipeline: Pipeline, device: Device, split: int = 1) -> str | None:
    if factors.wide or (
        by_warps(factors) and max(factors.k, factors.left.lines, factors.right.lines) >= 2**29
    ):
        return "TMA's coordinates are 32-bit"
    if pipeline.stages < 2:
        return "a stage is refilled one step after its use, so there must be two"
    if (needed := shared_bytes(factors, pipeline)) > device.shared_bytes:
        return f"needs {needed} bytes of shared memory; {device.name} has {device.shared_bytes}"
    if store_of(factors, pipeline) is None:
        return "TMA cannot write this output's layout"
    if not pipeline.persistent and (pipeline.teams > 1 or split > 1 or factors.offsets):
        return "teams, groups and the parts of K need a persistent kernel"
    if split > 1 and pipeline.bulk_store:
        return "the parts of a split K are stored directly"
    if pipeline.margin and (
        pipeline.columns not in _WITH_MARGINS or not _is_plain(factors) or factors.is_integer
    ):
        return "only a plain product of floats has tiles whose width is no power of two"
    if pipeline.team_rows != 16 * pipeline.warps:
        return "each warp has 16 of a tile's rows"
    if pipeline.teams not in REGISTERS or (pipeline.teams > 1 and factors.is_split):
        return "there are up to three teams, and a split product has one"
    registers, most = _sum_registers(factors, pipeline), REGISTERS[pipeline.teams][0]
    if registers + _REGISTERS_BESIDE_SUMS > most:
        return f"its sums alone take {registers} of a thread's {most} registers"
    if factors.sums_blocks and _block_depth(factors) % pipeline.depth:
        return "a step lies within one block of K"
    return why_sum_too_long(factors, 1, pipeline.depth)


def estimate_us(factors: Factors, pipeline: Pipeline, device: Device, split: int = 1) -> float:
    # A loading warp hides as much as a second program would.
    resident = 2 if pipeline.persistent else device.shared_bytes // shared_bytes(factors, pipeline)
    margin_share = cost.PASSES.margin_columns / pipeline.columns if pipeline.margin else 0
    loop = cost.Loop(
        _rates(factors),
        pipeline.rows,
        pipeline.columns,
        pipeline.depth,
        pipeline.warps * pipeline.teams,
        pipeline.stages - 1 - min(cost.PASSES.late_refill, 0.9),
        resident,
        multiply_scale=(2 if factors.precision == "tf32" else 1) * (1 + margin_share),
        store_scale=1 if pipeline.bulk_store else cost.PASSES.unstaged_store,
    )
    loader_us = cost.PASSES.loader_warp_us * pipeline.persistent
    return cost.loop_us(factors.typical, loop, device, split) + loader_us


def _rates(factors: Factors) -> cost.Rates:
    if factors.is_integer:
        return cost.TMA_REGISTERS if through_registers(factors) else cost.TMA_INT8
    if by_warps(factors):
        return cost.TMA_FLOAT64
    if factors.quantised:
        return cost.TMA_FOUR_BITS
    if factors.has_float8:
        return cost.TMA_WIDENING if through_registers(factors) else cost.TMA_FLOAT8
    return cost.TMA_SPLIT if factors.is_split else cost.TMA
