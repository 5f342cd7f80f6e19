"""Rough times that rank configs. The rates are fitted to trials on Hopper; other GPUs get the same order."""

from dataclasses import dataclass

from tilewright.backends.cuda.factors import Factor, Factors
from tilewright.backends.cuda.program import ceil_div
from tilewright.kernel.device import Device
from tilewright.kernel.overlap import overlapped

LAUNCH_US = 1.3
MEMORY_BYTES_PER_US = 3e6


@dataclass(frozen=True, slots=True)
class Rates:
    """What one kind of main loop costs a multiprocessor, in nanoseconds."""

    start: float  # Once per call.
    tile: float  # To begin and end a tile.
    step: float  # Per step, whatever its size.
    latency: float  # From a load's issue to its data.
    load: float  # Per KB loaded.
    convert: float  # Per thousand elements of the tiles, padding included.
    transpose: float  # More for those that are not contiguous along K.
    multiply: float  # Per thousand multiply-adds.
    store: float  # Per KB stored.
    narrow: float  # The exponent by which loads slow down as they get narrower than 16 bytes.


POINTER_16 = Rates(660, 350, 20, 600, 7.9, 12, 0, 0.18, 45, 1.3)
POINTER_INT8 = Rates(2000, 47, 150, 730, 7.6, 7, 91, 0.15, 9.4, 1.1)
POINTER_F32 = Rates(23, 21, 130, 730, 5.2, 49, 5.9, 3.2, 75, 2.7)
POINTER_SPLIT = Rates(1600, 1000, 130, 1400, 9.4, 2, 0, 1.7, 35, 0.6)
SLICED_16 = Rates(1300, 96, 80, 1000, 13, 3.3, 0, 2.4, 67, 0.56)
SLICED_F32 = Rates(760, 86, 40, 470, 14, 18, 7, 5.8, 42, 2.2)
STAGED_F32 = Rates(56, 54, 420, 660, 21, 15, 0, 1.4, 62, 0.52)
STAGED_INT8 = Rates(940, 100, 320, 390, 2.4, 20, 9.2, 0.84, 14, 1.4)
TMA = Rates(650, 34, 28, 120, 9.2, 4.1, 0, 0.27, 39, 0)
TMA_INT8 = Rates(530, 950, 49, 460, 7.6, 1.1, 0, 0.23, 10, 0)
TMA_REGISTERS = Rates(890, 540, 68, 430, 9.3, 3.3, 10, 0.18, 18, 0)
TMA_SPLIT = Rates(69, 80, 150, 470, 11, 1.9, 0, 0.98, 25, 0)
GEMV = Rates(670, 810, 25, 490, 4.1, 23, 0, 5, 25, 0.6)
GEMV_INT8 = Rates(260, 250, 630, 590, 8.8, 13, 0, 6.7, 26, 0.6)


@dataclass(frozen=True, slots=True)
class Passes:
    """What the launches round a main loop cost."""

    reduce_us: float
    part_us: float
    reduce_traffic: float
    prepare_us: float
    prepare_traffic: float
    transposed_traffic: float
    repair_us: float
    loader_warp_us: float
    unstaged_store: float
    left_transpose: float  # What transposing the left factor costs, beside the right one.
    late_refill: float  # The copy engine refills a stage this many steps after its use.


PASSES = Passes(1, 0.07, 0.91, 0.91, 0.84, 1, 0.7, 0.31, 2.9, 1.6, 0.28)


@dataclass(frozen=True, slots=True)
class Loop:
    """One program's main loop."""

    rates: Rates
    rows: int
    columns: int
    step: int
    warps: int
    steps_ahead: float
    resident: int  # Programs that fit on a multiprocessor together.
    multiply_scale: float = 1.0
    store_scale: float = 1.0


def loop_us(factors: Factors, loop: Loop, device: Device, split: int = 1) -> float:
    """With the reduction, if K is split."""
    rates, m, n = loop.rates, factors.left.lines, factors.right.lines
    programs = ceil_div(m, loop.rows) * ceil_div(n, loop.columns) * factors.batches * split
    per_unit = ceil_div(programs, device.units)
    together = min(per_unit, max(loop.resident, 1))
    steps = ceil_div(factors.k, loop.step * split)
    size = factors.left.dtype.size * (2 if factors.is_split else 1)

    loading = converting = 0.0
    sides = zip(factors.sides(loop.rows, loop.columns), (PASSES.left_transpose, 1), strict=True)
    for (factor, lines), transposing in sides:
        loading += min(lines, factor.lines) * size * rates.load * (16 / factor.vector_bytes) ** rates.narrow
        converting += lines * (rates.convert + rates.transpose * transposing * (not factor.along_k))
    # With few warps, a multiprocessor cannot hide its instructions' latencies.
    converting *= 1 + 4 / (loop.warps * together)
    multiplying = loop.rows * loop.columns * rates.multiply * loop.multiply_scale
    per_k = overlapped(loading, converting, multiplying) / 1000
    waiting = rates.latency / (loop.steps_ahead * together) * (steps > loop.steps_ahead)
    step = overlapped(loop.step * per_k + rates.step / together, waiting)
    stored = (
        min(loop.rows, m) * min(loop.columns, n) * (factors.sum_type if split > 1 else factors.out.dtype).size
    )
    busy = per_unit * (steps * step + stored * rates.store * loop.store_scale / 1000 + rates.tile / together)

    outputs = factors.batches * m * n
    lines = sum(f.lines * f.matrices(factors.batch) for f in (factors.left, factors.right))
    moved = lines * factors.k * size + outputs * factors.out.dtype.size
    time = LAUNCH_US + rates.start / 1000 + overlapped(busy / 1000, moved / MEMORY_BYTES_PER_US)
    if split > 1:
        partials = PASSES.reduce_traffic * split * outputs * factors.sum_type.size
        time += PASSES.reduce_us + PASSES.part_us * split + partials / MEMORY_BYTES_PER_US
    return time


def preparation_us(factors: Factors, prepared: list[Factor]) -> float:
    if not prepared:
        return 0.0
    moved = sum(
        f.matrices(factors.batch)
        * f.lines
        * f.dtype.size
        * (PASSES.prepare_traffic if f.along_k else PASSES.transposed_traffic)
        for f in prepared
    )
    return PASSES.prepare_us + 2 * factors.k * moved / MEMORY_BYTES_PER_US
