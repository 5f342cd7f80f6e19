"""The main loop in Gluon for Hopper: TMA feeds warpgroup products (wgmma)."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from tilewright.backends.cuda.codegen import cost
from tilewright.backends.cuda.codegen.factors import Factor, Factors
from tilewright.backends.cuda.codegen.line_values import line_values
from tilewright.backends.cuda.codegen.pointer_loop import tile_sides, why_sum_too_long
from tilewright.backends.cuda.codegen.program import Argument, Launch, Pointer, Size, TensorMap, stride
from tilewright.backends.cuda.codegen.scheduler import schedule, tile_settings
from tilewright.backends.cuda.codegen.splitting import Split
from tilewright.backends.cuda.codegen.truncation import shrinkage
from tilewright.backends.cuda.codegen.types import TYPES
from tilewright.kernel.device import Device
from tilewright.kernel.sizes import ceil_div

_BARRIER_AND_SCRATCH_BYTES = 2048


@dataclass(frozen=True)
class Pipeline:
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    persistent: bool  # One program per multiprocessor loops over tiles, with a warp that only loads.
    # The output leaves through shared memory: by TMA, or else to be written in whole lines.
    bulk_store: bool


def is_readable(factor: Factor, k: int) -> bool:
    """Whether TMA can deliver this factor as wgmma needs it, all its batches as one matrix."""
    data = factor.data
    outer, inner_extent = (data.line_stride, k) if factor.along_k else (data.step, factor.lines)
    if factor.vector_bytes < 16 or outer < inner_extent or any(step % outer for step in data.batch_strides):
        return False
    # A step past K must find zeros, not the next batch.
    return factor.along_k or (TYPES[factor.dtype].transposes and not (any(data.batch_strides) and k % 256))


def through_registers(factors: Factors) -> bool:
    """An 8-bit A that was not prepared is flipped and summed on its way to the tensor cores."""
    left = factors.left
    return left.needs_flip or (factors.right.is_offset and left.notes is None)


def pipelines(factors: Factors, device: Device) -> Iterator[Pipeline]:
    size, split = factors.left.dtype.size, factors.is_split
    depths = (32, 64) if split else tile_sides(factors.k, (128 // size, 256 // size, 512 // size))
    if factors.quantised:
        depths = [min(factors.quantised.blocks.size, 128)]
    two_sums = split or factors.quantised  # One for the block of K, and one for the total.
    heights = tile_sides(factors.left.lines, (64, 128))
    widths = tile_sides(factors.right.lines, (16, 32, 64, 128) if two_sums else (16, 32, 64, 128, 256))
    for rows, columns, depth in product(heights, widths, depths):
        if depth > 256 or rows > 4 * columns or (split and depth == 32 and rows * columns < 8192):
            continue
        tiles = schedule(factors, rows, columns, device).tiles
        steps = ceil_div(factors.k, depth)
        stores = (False, True) if _can_store_in_bulk(factors, rows) else (False,)
        for persistent, bulk_store in product((False, True), stores):
            warps = rows // 16
            bare = Pipeline(rows, columns, depth, warps, 0, persistent, bulk_store)
            room = device.shared_bytes - shared_bytes(factors, bare)
            deepest = min(room // _stage_bytes(factors, bare), 8)
            counts = {deepest}
            if tiles <= device.units or not persistent:
                counts = {min(deepest, max(steps, 2))}
            if tiles <= device.units and factors.is_integer:
                # Programs that start early crowd onto the first free multiprocessors, unless one fills it.
                counts.add(deepest)
            if tiles > device.units and not persistent:
                # Shallower pipelines let two programs share a multiprocessor.
                counts.add(min((room - device.shared_bytes // 2) // _stage_bytes(factors, bare), *counts))
            # Fewer than three stages leave no load in flight while the tensor cores work.
            for stages in (count for count in counts if count >= min(steps, 3)):
                yield Pipeline(rows, columns, depth, warps, stages, persistent, bulk_store)


def _can_store_in_bulk(factors: Factors, rows: int) -> bool:
    out, m, n = factors.out, factors.left.lines, factors.right.lines
    if factors.run:
        return out.column_stride == 1
    if factors.quantised:
        return out.row_stride == 1
    if not out.aligned or out.column_stride != 1 or out.row_stride < n or out.dtype.size == 1:
        return False
    # The engine writes whole 16-byte units, and would let an edge tile run on into the next batch.
    whole_units = all(elements * out.dtype.size % 16 == 0 for elements in (out.row_stride, n))
    return whole_units and not any(step % out.row_stride or m % rows for step in out.batch_strides)


def _stage_bytes(factors: Factors, pipeline: Pipeline) -> int:
    halves = 2 if factors.is_split else 1
    lines = sum(round(count * x.stored_share) for x, count in factors.sides(pipeline.rows, pipeline.columns))
    return halves * pipeline.depth * lines * factors.left.dtype.size


def _store_pieces(factors: Factors, pipeline: Pipeline) -> int:
    """A large tile leaves in two halves, which saves room for another stage."""
    tile_bytes = pipeline.rows * pipeline.columns * factors.out.dtype.size
    return 2 if pipeline.persistent and tile_bytes >= 65536 else 1


def shared_bytes(factors: Factors, pipeline: Pipeline) -> int:
    stages = pipeline.stages * _stage_bytes(factors, pipeline)
    staging = pipeline.bulk_store * pipeline.rows * pipeline.columns * factors.out.dtype.size
    staging //= _store_pieces(factors, pipeline)
    # With one tile per program, the output is staged where the inputs were.
    reused = not pipeline.persistent
    return _BARRIER_AND_SCRATCH_BYTES + (max(stages, staging * bool(stages)) if reused else stages + staging)


def why_illegal(factors: Factors, pipeline: Pipeline, device: Device) -> str | None:
    if factors.wide:
        return "TMA's coordinates are 32-bit"
    if pipeline.stages < 2:
        return "a stage is refilled one step after its use, so there must be two"
    if (needed := shared_bytes(factors, pipeline)) > device.shared_bytes:
        return f"needs {needed} bytes of shared memory; {device.name} has {device.shared_bytes}"
    if pipeline.bulk_store and not _can_store_in_bulk(factors, pipeline.rows):
        return "TMA cannot write this output's layout"
    return why_sum_too_long(factors, 1, pipeline.depth)


def estimate_us(factors: Factors, pipeline: Pipeline, device: Device, split: int = 1) -> float:
    if factors.is_integer:
        rates = cost.TMA_REGISTERS if through_registers(factors) else cost.TMA_INT8
    elif factors.quantised:
        rates = cost.TMA_FOUR_BITS
    else:
        rates = cost.TMA_SPLIT if factors.is_split else cost.TMA
    # A loading warp hides as much as a second program would.
    resident = 2 if pipeline.persistent else device.shared_bytes // shared_bytes(factors, pipeline)
    loop = cost.Loop(
        rates,
        pipeline.rows,
        pipeline.columns,
        pipeline.depth,
        pipeline.warps,
        pipeline.stages - 1 - min(cost.PASSES.late_refill, 0.9),
        resident,
        multiply_scale=2 if factors.precision == "tf32" else 1,
        store_scale=1 if pipeline.bulk_store else cost.PASSES.unstaged_store,
    )
    return cost.loop_us(factors, loop, device, split) + cost.PASSES.loader_warp_us * pipeline.persistent


def loop_launch(
    factors: Factors,
    pipeline: Pipeline,
    device: Device,
    flags: Pointer | None = None,
    split: Split | None = None,
) -> Launch:
    """A split-f16 loop writes one of `flags` per tile."""
    rows, columns, size = pipeline.rows, pipeline.columns, factors.left.dtype.size
    looped = pipeline.persistent or flags is not None
    scheduler = schedule(factors, rows, columns, device, split=split.parts if split else 1, looped=looped)
    pieces = _store_pieces(factors, pipeline)
    arguments: dict[str, Argument] = factors.arguments() | scheduler.arguments()
    arguments |= _factor_map("a_map", factors.left, factors, rows, pipeline.depth)
    arguments |= _factor_map("b_map", factors.right, factors, columns, pipeline.depth)
    # Only the output's layout depends on divisibility here, so fewer kernels serve more problems.
    arguments |= {"K": Size(factors.k), "padded_k": Size(factors.right.padded_k)}
    arguments |= split.arguments() if split else {}
    store = "direct" if not pipeline.bulk_store else "rows" if factors.run else "bulk"
    store = "columns" if pipeline.bulk_store and factors.quantised else store
    if store == "bulk":
        out = factors.out
        start, shape = Pointer("out", out.dtype), (factors.left.lines, factors.right.lines)
        block = (rows, columns // pieces)
        arguments |= _stacked_map("out_map", start, shape, out.row_stride, out.batch_strides, block, factors)
    if flags is not None:
        arguments["flags"] = flags
    settings = tile_settings(factors, scheduler, rows, columns, device) | {
        "split": factors.is_split,
        "through_registers": through_registers(factors),
        "depth": pipeline.depth,
        "shrinkage": shrinkage(pipeline.depth // 16, device),
        "stages": pipeline.stages,
        "stage_bytes": _stage_bytes(factors, pipeline),
        "persistent": pipeline.persistent,
        "store": store,
        "pieces": pieces,
        "line_values": line_values(factors, summed="a" * through_registers(factors), with_addends=not split),
        "warp_grid": [pipeline.warps, 1],
        # Triton has no 8-bit wgmma that is 256 wide.
        "instruction": [16, min(columns, 128 * size), 32 // size],
    }
    grid = (min(scheduler.tiles, device.units), 1, 1) if pipeline.persistent else scheduler.grid
    return Launch("pipelined", grid, pipeline.warps, arguments, settings, gluon=True)


def _factor_map(name: str, factor: Factor, factors: Factors, lines: int, depth: int) -> dict[str, Argument]:
    data = factor.data
    if factor.quantised:
        shape, block = (factor.lines, ceil_div(factors.k, 2)), (lines, depth // 2)
        return _stacked_map(name, data.start, shape, data.line_stride, data.batch_strides, block, factors)
    if factor.along_k:
        shape = (factor.lines, data.line_stride if factor.padded_k else factors.k)
        return _stacked_map(
            name, data.start, shape, data.line_stride, data.batch_strides, (lines, depth), factors
        )
    shape = (factors.k, factor.lines)
    return _stacked_map(name, data.start, shape, data.step, data.batch_strides, (depth, lines), factors)


def _stacked_map(
    name: str,
    start: Pointer,
    shape: tuple[int, int],
    row_stride: int,
    batch_strides: tuple[int, ...],
    block: tuple[int, int],
    factors: Factors,
) -> dict[str, Argument]:
    """One map over all batches, with the rows from one batch to the next as its batch strides."""
    steps = [step // row_stride for step in batch_strides]
    rows = shape[0] + sum((extent - 1) * step for extent, step in zip(factors.batch, steps, strict=True))
    strides = {f"{name}_batch{axis}_stride": stride(step) for axis, step in enumerate(steps)}
    return {name: TensorMap(start, (rows, shape[1]), row_stride, block), **strides}
