"""The main loop in Gluon for factors that Hopper's tensor cores cannot take as they are.

Threads load a step with any strides, convert it, and write it to shared memory while the tensor cores work
on the step before. float32 is split into TF32 halves; 8-bit values are transposed, signed and summed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from tilewright.backends.cuda.codegen import cost
from tilewright.backends.cuda.codegen.factors import Factors
from tilewright.backends.cuda.codegen.line_values import line_values
from tilewright.backends.cuda.codegen.pointer_loop import tile_sides, why_sum_too_long
from tilewright.backends.cuda.codegen.program import Argument, Launch, Pointer, Size
from tilewright.backends.cuda.codegen.scheduler import schedule, tile_settings
from tilewright.backends.cuda.codegen.splitting import Split
from tilewright.backends.cuda.codegen.thread_layout import block_layouts
from tilewright.kernel.device import Device

SPLIT_DEPTH = 32  # Four tensor-core instructions, as in the pointer loop.
_SCRATCH_BYTES = 4096
_PREFETCHED_STEPS = 3


@dataclass(frozen=True)
class Staging:
    rows: int
    columns: int
    depth: int
    warps: int
    swap: bool
    split: int


def stagings(factors: Factors) -> Iterator[Staging]:
    """Without a split of K."""
    swap = factors.left.lines < min(64, factors.right.lines)
    factors = factors.swapped(swap)
    depths = tile_sides(factors.k, (64, 128, 256, 512)) if factors.is_integer else [SPLIT_DEPTH]
    heights, widths = (
        tile_sides(factors.left.lines, (64, 128)),
        tile_sides(factors.right.lines, (16, 32, 64, 128)),
    )
    for rows, columns, depth in product(heights, widths, depths):
        for warps in (4, 8) if rows == 64 and columns >= 32 else (rows // 16,):
            yield Staging(rows, columns, depth, warps, swap, 1)


def _stage_bytes(factors: Factors, staging: Staging) -> int:
    per_element = 1 if factors.is_integer else 8  # Both halves of a float32.
    return per_element * staging.depth * (staging.rows + staging.columns)


def _shared_bytes(factors: Factors, staging: Staging) -> int:
    return 2 * _stage_bytes(factors, staging) + _SCRATCH_BYTES


def _registers(factors: Factors, staging: Staging) -> int:
    sums = staging.rows * staging.columns * (1 if factors.is_integer else 2)
    # A narrow load takes a whole register.
    sides = (factors.swapped(staging.swap)).sides(staging.rows, staging.columns)
    loaded = sum(
        lines * staging.depth // max(min(f.vector_bytes, 4) // f.dtype.size, 1) for f, lines in sides
    )
    # Bytes need as many again to be reordered.
    loaded *= 2 if factors.is_integer else 1
    return (sums + loaded) // (32 * staging.warps)


def why_illegal(factors: Factors, staging: Staging, device: Device) -> str | None:
    if (needed := _shared_bytes(factors, staging)) > device.shared_bytes:
        return f"needs {needed} bytes of shared memory; {device.name} has {device.shared_bytes}"
    if (registers := _registers(factors, staging)) > 176:
        return f"its sums and loads take {registers} of a thread's 255 registers"
    if not factors.is_integer and staging.depth > SPLIT_DEPTH:
        return f"float32's accuracy needs a depth of at most {SPLIT_DEPTH}"
    return why_sum_too_long(factors, staging.split, staging.depth)


def resident(factors: Factors, staging: Staging, device: Device) -> int:
    registers = 32 * staging.warps * min(_registers(factors, staging) + 72, 255)
    return min(device.shared_bytes // _shared_bytes(factors, staging), 65536 // registers)


def estimate_us(factors: Factors, staging: Staging, device: Device) -> float:
    rates, together = (
        cost.STAGED_INT8 if factors.is_integer else cost.STAGED_F32,
        resident(factors, staging, device),
    )
    loop = cost.Loop(rates, staging.rows, staging.columns, staging.depth, staging.warps, 1, together)
    return cost.loop_us(factors.swapped(staging.swap), loop, device, staging.split)


def loop_launch(
    factors: Factors,
    staging: Staging,
    device: Device,
    split: Split | None = None,
    flags: Pointer | None = None,
) -> Launch:
    """With `flags`, only the flagged tiles are computed."""
    rows, columns, depth, warps = staging.rows, staging.columns, staging.depth, staging.warps
    size = factors.left.dtype.size
    scheduler = schedule(factors, rows, columns, device, split=staging.split, looped=flags is not None)
    arguments: dict[str, Argument] = factors.arguments() | scheduler.arguments()
    arguments["padded_k"] = Size.vectorisable(max(factors.left.padded_k, factors.right.padded_k))
    if split:
        arguments |= split.arguments()
    grid, repairs, stages, together = scheduler.grid, 0, 2, resident(factors, staging, device)
    if flags is not None:
        arguments["flags"] = flags
        grid, repairs = scheduler.repair_grid(device.units * together)
        if scheduler.tiles <= device.units:
            # Unused stages stop programs that start early from crowding onto the first free multiprocessors.
            stages, together = max(device.shared_bytes // (2 * _stage_bytes(factors, staging)) + 1, 2), 1
    column_warps = warps // (rows // 16)
    settings = tile_settings(factors, scheduler, rows, columns, device) | {
        "depth": depth,
        "stages": stages,
        "prefetched_steps": _PREFETCHED_STEPS,
        "ragged": factors.k % depth > 0,
        "layouts": [block_layouts(f, lines, depth, warps, size) for f, lines in factors.sides(rows, columns)],
        "line_values": line_values(factors, summed="ab", with_addends=not split),
        "warp_grid": [rows // 16, column_warps],
        "instruction": [16, columns // column_warps, 32 // size],
        "repairs": repairs,
    }
    wide = factors.wide or bool(split and split.wide)
    # Left to itself, the compiler would size the kernel for its rare path, and fewer programs would fit.
    registers = min(65536 // (32 * warps * together) // 8 * 8, 255)
    return Launch("staged", grid, warps, arguments, settings, wide=wide, gluon=True, most_registers=registers)
