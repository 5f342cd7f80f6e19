"""The main loop in Gluon for Hopper: TMA feeds warpgroup products (wgmma)."""

from dataclasses import replace

from tilewright.backends.cuda.codegen.factors import Factor, Factors
from tilewright.backends.cuda.codegen.line_values import line_values
from tilewright.backends.cuda.codegen.pipeline import (
    REGISTERS,
    Pipeline,
    by_warps,
    stage_bytes,
    store_of,
    store_pieces,
    strips,
    through_registers,
)
from tilewright.backends.cuda.codegen.program import Argument, Launch, Pointer, Size, TensorMap, stride
from tilewright.backends.cuda.codegen.scheduler import schedule, tile_settings
from tilewright.backends.cuda.codegen.splitting import Split
from tilewright.backends.cuda.codegen.truncation import shrinkage
from tilewright.kernel.device import Device
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.dtypes import INT32


def loop_launch(
    factors: Factors,
    pipeline: Pipeline,
    device: Device,
    flags: Pointer | None = None,
    split: Split | None = None,
) -> Launch:
    """A split-f16 loop writes one of `flags` per tile."""
    rows, columns = pipeline.team_rows, pipeline.columns - pipeline.margin
    looped, parts = pipeline.persistent or flags is not None, split.parts if split else 1
    scheduler = schedule(factors, pipeline.rows, pipeline.columns, device, split=parts, looped=looped)
    store, pieces = store_of(factors, pipeline), store_pieces(factors, pipeline)
    arguments: dict[str, Argument] = factors.arguments() | scheduler.arguments()
    arguments |= _factor_map("a_map", factors.left, factors, rows, pipeline.depth)
    arguments |= _factor_map("b_map", factors.right, factors, columns, pipeline.depth)
    if pipeline.margin:
        arguments |= _factor_map("margin_map", factors.right, factors, pipeline.margin, pipeline.depth)
    # Only the output's layout depends on divisibility here, so fewer kernels serve more problems.
    arguments |= {"K": Size(factors.k), "padded_k": Size(factors.right.padded_k)}
    arguments |= split.arguments() if split else {}
    if store in ("bulk", "transposed"):
        written, width = factors.swapped(store == "transposed"), columns // pieces
        out, block = written.out, (rows, width) if store == "bulk" else (width, rows)
        start, shape = Pointer("out", out.dtype), (written.left.lines, written.right.lines)
        arguments |= _stacked_map("out_map", start, shape, out.row_stride, out.batch_strides, block, factors)
    if flags is not None:
        arguments["flags"] = flags
    summed = "a" * through_registers(factors)
    team_registers, loader_registers = REGISTERS[pipeline.teams]
    settings = tile_settings(factors, scheduler, rows, columns, device) | {
        "pipeline": pipeline,
        "split": factors.is_split,
        "through_registers": through_registers(factors),
        "strips": strips(factors, pipeline),
        "shrinkage": shrinkage(pipeline.depth // 16, device),
        "stage_bytes": stage_bytes(factors, pipeline),
        "store": store,
        "pieces": pieces,
        "line_values": line_values(factors, summed=summed, with_addends=not split),
        "registers": [team_registers] * (pipeline.teams - 1) + [loader_registers],
        **_instruction(factors, pipeline),
    }
    grid = (min(scheduler.tiles, device.units), 1, 1) if pipeline.persistent else scheduler.grid
    return Launch("pipelined", grid, pipeline.warps, arguments, settings, gluon=True)


def _instruction(factors: Factors, pipeline: Pipeline) -> dict[str, object]:
    if by_warps(factors):
        return {"by_warps": True, "warp_grid": [pipeline.warps // 2, 2], "instruction": [16, 8]}
    size, strip = factors.left.dtype.size, (pipeline.columns - pipeline.margin) // strips(factors, pipeline)
    # Triton has no 8-bit wgmma that is 256 wide, and ptxas finds no registers for one among three teams.
    shape = [16, min(strip, 128 if size == 1 or pipeline.teams == 3 else 256), 32 // size]
    return {"by_warps": False, "warp_grid": [pipeline.warps, 1], "instruction": shape}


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
    # From 3.7 on, Triton has no maps of 64-bit elements.
    words, start = (2, replace(start, dtype=INT32)) if by_warps(factors) else (1, start)
    sizes = (rows, words * shape[1]), words * row_stride, (block[0], words * block[1])
    return {name: TensorMap(start, *sizes, factors.is_coarse), **strides}
