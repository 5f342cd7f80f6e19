"""Rough times that rank configs. The rates are fitted to an H100, and slowed to another card's limits."""

from dataclasses import dataclass

from tilewright.backends.cuda.codegen.card_limits import limits_of, memory_share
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


POINTER_16 = Rates(450, 900, 9.7, 560, 8.2, 11, 0, 0.25, 33, 1.3)
POINTER_INT8 = Rates(1900, 39, 230, 490, 5.4, 5.3, 94, 0.2, 4.8, 1.3)
POINTER_F32 = Rates(210, 1200, 83, 790, 6.1, 46, 0.75, 3.9, 48, 1.8)
POINTER_SPLIT = Rates(440, 2300, 260, 1300, 6.9, 2, 0, 1.5, 31, 0.6)
SLICED_16 = Rates(690, 510, 50, 700, 8.2, 2.5, 0, 2, 140, 1.3)
SLICED_F32 = Rates(1900, 370, 30, 320, 14, 6, 2.1, 3.8, 86, 1.1)
STAGED_F32 = Rates(61, 920, 570, 300, 20, 12, 0, 1.5, 50, 0.36)
STAGED_INT8 = Rates(910, 610, 120, 580, 4.4, 18, 13, 0.99, 6.9, 1.2)
TMA = Rates(420, 460, 10, 770, 7.4, 6.4, 0, 0.25, 35, 0)
TMA_INT8 = Rates(620, 850, 17, 650, 7.2, 0.85, 0, 0.21, 9.4, 0)
TMA_REGISTERS = Rates(270, 1500, 42, 230, 9.4, 1.4, 10, 0.19, 11, 0)
TMA_SPLIT = Rates(84, 1000, 120, 730, 10, 1.7, 0, 1.1, 19, 0)
TMA_FOUR_BITS = Rates(230, 580, 130, 150, 1.6, 12, 0, 0.32, 49, 0)
TMA_FLOAT8 = Rates(240, 270, 85, 1500, 9.5, 5.2, 0, 0.057, 64, 0)
TMA_WIDENING = Rates(710, 620, 160, 370, 12, 2.5, 0, 0.13, 63, 0)
TMA_FLOAT64 = Rates(460, 570, 35, 290, 11, 74, 0, 3.8, 23, 0)
POINTER_FLOAT64 = Rates(550, 1100, 34, 480, 5.5, 46, 0, 4.7, 37, 1.2)
POINTER_FLOAT8 = Rates(220, 320, 120, 450, 6.5, 15, 0, 0.68, 78, 1.2)
POINTER_QUANTISED = Rates(380, 490, 420, 440, 6.6, 33, 0, 1.8, 18, 1.2)
GEMV_QUANTISED = Rates(150, 270, 220, 330, 4.4, 41, 0, 5, 25, 0.6)
FEW_ROWS = Rates(300, 300, 210, 390, 11, 12, 0, 1.1, 270, 0)
GEMV = Rates(410, 150, 150, 170, 3.9, 23, 0, 5.3, 26, 0.6)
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
    margin_columns: float  # The product of a margin costs as if it were this much wider.


PASSES = Passes(0.7, 0.059, 0.82, 0.92, 0.83, 1.2, 1.1, 0.57, 2.9, 1.8, 0.018, 75)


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
    limits, bandwidth = limits_of(device), MEMORY_BYTES_PER_US * memory_share(device)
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
    multiplying /= limits.float64 if factors.given.bits == 64 else limits.products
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
    time = LAUNCH_US + rates.start / 1000 + overlapped(busy / 1000, moved / bandwidth)
    if split > 1:
        partials = PASSES.reduce_traffic * split * outputs * factors.sum_type.size
        time += PASSES.reduce_us + PASSES.part_us * split + partials / bandwidth
    return time


def preparation_us(factors: Factors, prepared: list[Factor], device: Device) -> float:
    if not prepared:
        return 0.0
    moved = sum(
        f.matrices(factors.batch)
        * f.lines
        * f.dtype.size
        * (PASSES.prepare_traffic if f.along_k else PASSES.transposed_traffic)
        for f in prepared
    )
    return PASSES.prepare_us + 2 * factors.k * moved / (MEMORY_BYTES_PER_US * memory_share(device))
