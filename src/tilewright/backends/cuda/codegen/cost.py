"""Rough times that rank configs. The rates are fitted to trials on Hopper; other GPUs get the same order."""

from dataclasses import dataclass

from tilewright.backends.cuda.codegen.factors import Factor, Factors
from tilewright.kernel.device import Device
from tilewright.kernel.overlap import overlapped
from tilewright.kernel.sizes import ceil_div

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


POINTER_16 = Rates(470, 690, 12, 560, 8.7, 11, 0, 0.19, 39, 1.2)
POINTER_INT8 = Rates(1800, 42, 230, 530, 5.9, 6, 91, 0.19, 4.8, 1.2)
POINTER_F32 = Rates(33, 32, 63, 810, 8.2, 58, 1.4, 3.4, 82, 1.6)
POINTER_SPLIT = Rates(770, 600, 280, 1400, 6.9, 2, 0, 1.3, 63, 0.6)
SLICED_16 = Rates(1000, 110, 58, 1200, 8.3, 3.3, 0, 2.6, 120, 1.3)
SLICED_F32 = Rates(990, 300, 38, 320, 15, 14, 5.4, 5.2, 59, 1.1)
STAGED_F32 = Rates(58, 65, 600, 480, 16, 13, 0, 1.3, 74, 0.48)
STAGED_INT8 = Rates(1100, 300, 160, 540, 3.5, 19, 11, 0.94, 7.8, 1.3)
TMA = Rates(520, 530, 25, 150, 7.9, 2.4, 0, 0.26, 31, 0)
TMA_INT8 = Rates(720, 700, 23, 680, 7.2, 0.99, 0, 0.21, 6.4, 0)
TMA_REGISTERS = Rates(470, 1300, 47, 290, 9.3, 1.9, 10, 0.2, 9.9, 0)
TMA_SPLIT = Rates(77, 61, 130, 360, 11, 1.8, 0, 0.99, 20, 0)
TMA_FOUR_BITS = Rates(350, 580, 150, 150, 4, 11, 0, 0.32, 37, 0)
POINTER_QUANTISED = Rates(370, 480, 380, 500, 7.4, 34, 0, 1.8, 22, 1.2)
GEMV_QUANTISED = Rates(270, 320, 44, 610, 4.5, 44, 0, 5, 25, 0.6)
FEW_ROWS = Rates(350, 400, 180, 480, 11, 13, 0, 1.2, 180, 0)
GEMV = Rates(690, 1000, 24, 510, 4.6, 24, 0, 5, 25, 0.6)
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
    late_refill: float  # TMA refills a stage this many steps after its use.


PASSES = Passes(0.93, 0.076, 0.6, 0.98, 0.83, 1.1, 1.4, 0.42, 3.6, 1.7, 0.13)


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
        stored_lines = min(lines, factor.lines) * factor.stored_share
        loading += stored_lines * size * rates.load * (16 / factor.vector_bytes) ** rates.narrow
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
    read_lines = sum(
        f.lines * f.stored_share * f.matrices(factors.batch) for f in (factors.left, factors.right)
    )
    moved = read_lines * factors.k * size + outputs * factors.out.dtype.size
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
