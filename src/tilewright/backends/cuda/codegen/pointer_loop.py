"""The main loop in plain Triton, which loads through pointers and so takes any strides on any GPU."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from tilewright.backends.cuda.codegen import cost
from tilewright.backends.cuda.codegen.factors import Factors
from tilewright.backends.cuda.codegen.line_values import line_values
from tilewright.backends.cuda.codegen.program import Argument, Launch, Pointer, Size
from tilewright.backends.cuda.codegen.scheduler import schedule, tile_settings
from tilewright.backends.cuda.codegen.splitting import Split
from tilewright.backends.cuda.codegen.truncation import shrinkage
from tilewright.backends.cuda.codegen.types import TYPES
from tilewright.backends.cuda.runtime.devices import HOPPER, TF32, WITHOUT_NARROW_DOT
from tilewright.kernel.device import Device
from tilewright.kernel.sizes import ceil_div

# int8 products are at most 2^14, and some tensor-core instructions saturate where ONNX lets sums wrap.
LONGEST_INTEGER_SUM = 2**17 - 1
# Tensor cores truncate at each instruction. Four in a row keep that below float32's own rounding.
_DEEPEST = {"split_tf32": 32, "split_f16": 64, "plain_f32": 32}
# Triton gives a thread eight neighbours of what was loaded as 4 bits, and a shorter step comes out wrong.
_SHORTEST_QUANTISED_STEP = 32
_SLOWER_THAN_16_BITS = {"tf32": 2, "plain_f32": 12}


@dataclass(frozen=True)
class Tiling:
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    sliced: bool  # Each warp takes its own slice of K, and not its own part of the tile.
    swap: bool  # Compute the transposed output, so that B takes the tensor cores' wide side.

    @property
    def step(self) -> int:
        return self.depth * (self.warps if self.sliced else 1)


def arithmetic_of(factors: Factors, device: Device) -> str:
    if TYPES[factors.given].narrow and device.architecture in WITHOUT_NARROW_DOT:
        return "plain_f32"
    if TYPES[factors.given].narrow and (quantised := factors.quantised):
        is_too_short = 0 < quantised.blocks.size < _SHORTEST_QUANTISED_STEP
        if is_too_short or not quantised.has_whole_levels:
            return "plain_f32"
    if 0 < factors.scale_depth < _SHORTEST_QUANTISED_STEP:
        return "plain_f32"
    if fixed := TYPES[factors.given].arithmetic:
        return fixed
    if factors.is_split:
        return "split_f16"
    if TF32 not in device.features:
        return "plain_f32"
    return "tf32" if factors.precision == "tf32" else "split_tf32" if factors.can_split else "plain_f32"


def tile_sides(extent: int, sides: tuple[int, ...]) -> list[int]:
    """The sides that the extent fills more than half, or else the smallest."""
    return [side for side in sides if side < 2 * extent] or [sides[0]]


def _longest_step(factors: Factors, arithmetic: str) -> int:
    """Where a step's sums are scaled, it has to lie within one block of weights. Else 0."""
    if factors.quantised and arithmetic == "native":
        return factors.quantised.blocks.size
    return factors.scale_depth


def _warp_counts(factors: Factors, area: int, device: Device) -> tuple[int, ...]:
    # With very many small tiles, a warp that has one to itself converts each value once, and never waits.
    alone = (1,) * (area <= 1024 and factors.batches >= 4 * device.units)
    return alone + ((2,) if area <= 256 else (4,) if area <= 4096 else (8,) if area > 16384 else (4, 8))


def tilings(factors: Factors, device: Device) -> Iterator[Tiling]:
    arithmetic = arithmetic_of(factors, device)
    size = factors.left.dtype.size
    depths = [_DEEPEST[arithmetic]] if arithmetic in _DEEPEST else [b // size for b in (64, 128, 256, 512)]
    shortest = _SHORTEST_QUANTISED_STEP if factors.quantised else 16
    depths = [
        min(depth, _longest_step(factors, arithmetic) or depth) for depth in depths if depth >= shortest
    ]
    depths = tile_sides(factors.k, tuple(dict.fromkeys(depths)))
    m, n = factors.typical.left.lines, factors.right.lines
    converts = arithmetic in ("split_tf32", "int8") or factors.quantised or factors.has_float8
    can_slice = arithmetic not in ("int8", "split_f16", "f64", "plain_f32")
    can_slice = can_slice and not (factors.quantised or factors.scale_depth)
    for swap in (False, True) if converts and m < n and not factors.offsets else (False,):
        heights = tile_sides(n if swap else m, (64, 128) if swap else (16, 32, 64, 128))
        for rows, columns in product(heights, tile_sides(m if swap else n, (16, 32, 64, 128, 256))):
            area = rows * columns
            if columns > 4 * rows:
                continue
            for depth, stages in product(depths, (3, 5)):
                if stages > 3 and factors.k <= 2 * depth:
                    continue
                for warps in _warp_counts(factors, area, device):
                    yield Tiling(rows, columns, depth, warps, stages, False, swap)
                if area <= 1024 and not swap and can_slice:
                    for warps in (4, 8):
                        if warps * depth * max(stages - 3, 1) < 2 * factors.k and depth * size <= 128:
                            yield Tiling(rows, columns, depth, warps, stages, True, swap)


def invariant_tiling(factors: Factors, device: Device) -> Tiling:
    """The same for every M and every batch, since another tile may get other instructions."""
    arithmetic = arithmetic_of(factors, device)
    depth = _DEEPEST.get(arithmetic, 128 // factors.given.size)
    depth = min(depth, _longest_step(factors, arithmetic) or depth)
    return Tiling(rows=64, columns=64, depth=depth, warps=4, stages=3, sliced=False, swap=False)


def shared_bytes(factors: Factors, tiling: Tiling, device: Device) -> int:
    # Each stage holds one A tile and one B tile. Converted tiles need room of their own.
    arithmetic = arithmetic_of(factors, device)
    tiles = tiling.stages + {"split_f16": tiling.stages, "split_tf32": 2, "int8": 1, "tf32": 1}.get(
        arithmetic, 0
    )
    return tiles * tiling.step * (tiling.rows + tiling.columns) * factors.left.dtype.size


def _sum_registers(factors: Factors, tiling: Tiling, device: Device) -> int:
    sums = {"split_f16": 3, "split_tf32": 2, "plain_f32": 2, "f64": 2}.get(arithmetic_of(factors, device), 1)
    sums = max(sums, 2) if factors.quantised or factors.scale_depth else sums
    return sums * tiling.rows * tiling.columns // (32 * (1 if tiling.sliced else tiling.warps))


def why_illegal(factors: Factors, tiling: Tiling, device: Device, split: int = 1) -> str | None:
    if (needed := shared_bytes(factors, tiling, device)) > device.shared_bytes:
        return f"needs {needed} bytes of shared memory; {device.name} has {device.shared_bytes}"
    if (registers := _sum_registers(factors, tiling, device)) > 192:
        return f"its sums alone take {registers} of a thread's 255 registers"
    arithmetic = arithmetic_of(factors, device)
    if tiling.depth > _DEEPEST.get(arithmetic, tiling.depth):
        return f"float32's accuracy needs a depth of at most {_DEEPEST[arithmetic]}"
    if factors.offsets and tiling.swap:
        return "the groups lie along the rows"
    is_scaled = factors.quantised or factors.scale_depth
    if is_scaled and (tiling.sliced or 0 < _longest_step(factors, arithmetic) < tiling.depth):
        return "a step through quantised weights has one scale for each line"
    if factors.quantised and tiling.depth < _SHORTEST_QUANTISED_STEP:
        return f"a step through quantised weights takes at least {_SHORTEST_QUANTISED_STEP} of K"
    return why_sum_too_long(factors, split, tiling.step)


def why_sum_too_long(factors: Factors, split: int, step: int) -> str | None:
    if factors.is_integer and ceil_div(factors.k, split) + step > LONGEST_INTEGER_SUM:
        return "a sum this long could saturate in the tensor cores"
    return None


def _rates(factors: Factors, arithmetic: str, sliced: bool) -> cost.Rates:
    if arithmetic == "native" and factors.quantised:
        return cost.POINTER_QUANTISED
    if arithmetic == "native" and factors.has_float8 and not sliced:
        return cost.POINTER_FLOAT8
    if arithmetic == "split_tf32":
        return cost.SLICED_F32 if sliced else cost.POINTER_F32
    special = {"int8": cost.POINTER_INT8, "split_f16": cost.POINTER_SPLIT, "f64": cost.POINTER_FLOAT64}
    return special.get(arithmetic, cost.SLICED_16 if sliced else cost.POINTER_16)


def estimate_us(factors: Factors, tiling: Tiling, device: Device, split: int = 1) -> float:
    factors = factors.typical.swapped(tiling.swap)
    arithmetic = arithmetic_of(factors, device)
    sums = _sum_registers(factors, tiling, device)
    registers = tiling.warps * 32 * min(sums + 64, 255)
    resident = min(device.shared_bytes // shared_bytes(factors, tiling, device), 65536 // registers)
    # Asynchronous copies move at least four bytes.
    ahead = tiling.stages - 1 if min(factors.left.vector_bytes, factors.right.vector_bytes) >= 4 else 1
    # Warpgroup instructions need 64 rows, and two warpgroups on 64 rows halve each other's width.
    wide_enough = HOPPER not in device.features or tiling.sliced or tiling.rows >= 16 * max(tiling.warps, 4)
    scale = _SLOWER_THAN_16_BITS.get(arithmetic, 1) * (1 if wide_enough or arithmetic == "f64" else 1.6)
    rates = _rates(factors, arithmetic, tiling.sliced)
    loop = cost.Loop(rates, tiling.rows, tiling.columns, tiling.step, tiling.warps, ahead, resident, scale)
    return cost.loop_us(factors, loop, device, split)


def loop_launch(
    factors: Factors, tiling: Tiling, device: Device, split: Split | None = None, flags: Pointer | None = None
) -> Launch:
    """A split-f16 loop writes one of `flags` per tile; any other loop computes only the flagged tiles."""
    arithmetic = arithmetic_of(factors, device)
    parts = split.parts if split else 1
    scheduler = schedule(factors, tiling.rows, tiling.columns, device, split=parts, looped=flags is not None)
    sides = {"a": (factors.left, factors.right), "b": (factors.right, factors.left)}
    arguments: dict[str, Argument] = factors.arguments() | scheduler.arguments()
    arguments["padded_k"] = Size.vectorisable(max(factors.left.padded_k, factors.right.padded_k))
    if split:
        arguments |= split.arguments()
    grid, repairs = scheduler.grid, 0
    if flags is not None:
        arguments["flags"] = flags
        if arithmetic != "split_f16":
            grid, repairs = scheduler.repair_grid(device.units)
    summed = "".join(
        side for side, (own, other) in sides.items() if other.is_offset and (split or not own.notes)
    )
    settings = tile_settings(factors, scheduler, tiling.rows, tiling.columns, device) | {
        "arithmetic": arithmetic,
        "depth": tiling.depth,
        "shrinkage": shrinkage(tiling.depth // 16, device),
        "slices": tiling.warps if tiling.sliced else 1,
        "ragged": [side for side, (own, _) in sides.items() if (own.padded_k or factors.k) % tiling.step],
        "summed": summed,
        "line_values": line_values(factors, summed=summed, with_addends=not split),
        # A small tile has registers to spare, and these values then arrive during the loop.
        "early": tiling.rows * tiling.columns <= 1024 * tiling.warps and not factors.is_split,
        "repairs": repairs,
    }
    wide = factors.wide or bool(split and split.wide)
    return Launch("tiled", grid, tiling.warps, arguments, settings, tiling.stages, wide)
