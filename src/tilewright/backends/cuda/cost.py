"""Rough times that rank configs. The rates are fitted to trials on Hopper; other GPUs get the same order."""

from dataclasses import dataclass

from tilewright.backends.cuda.factors import Factor, Factors
from tilewright.backends.cuda.program import ceil_div
from tilewright.kernel.device import Device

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


POINTER_16 = Rates(430, 67, 45, 160, 11, 20, 0, 0.32, 4.4, 0.6)
POINTER_INT8 = Rates(510, 54, 35, 1200, 16, 8.6, 120, 0.12, 34, 1.1)
POINTER_F32 = Rates(21, 20, 180, 390, 8.1, 55, 16, 2.8, 66, 1.5)
POINTER_SPLIT = Rates(680, 560, 49, 1800, 8, 2, 0, 1.1, 22, 0.6)
SLICED_16 = Rates(580, 80, 88, 630, 11, 3.3, 0, 2.5, 52, 0.6)
SLICED_F32 = Rates(520, 85, 44, 620, 17, 25, 8.4, 7.6, 38, 2.2)
STAGED_F32 = Rates(51, 48, 300, 440, 28, 16, 0, 2, 39, 0.47)
STAGED_INT8 = Rates(570, 95, 290, 260, 2, 12, 9.1, 0.36, 32, 1.5)
TMA = Rates(680, 19, 54, 100, 4.8, 8.5, 0, 0.34, 36, 0)
TMA_INT8 = Rates(590, 530, 77, 260, 6.9, 0.96, 0, 0.15, 24, 0)
TMA_REGISTERS = Rates(2100, 370, 140, 1100, 7.9, 4.5, 10, 0.16, 16, 0)
TMA_SPLIT = Rates(66, 100, 100, 420, 8, 1.9, 0, 0.98, 11, 0)
GEMV = Rates(670, 810, 25, 490, 4.1, 23, 0, 5, 25, 0.6)
GEMV_INT8 = Rates(260, 250, 630, 590, 8.8, 13, 0, 6.7, 26, 0.6)


@dataclass(frozen=True, slots=True)
class Passes:
    """What the launches round a main loop cost."""

    reduce_us: float = 0.61
    part_us: float = 0.096
    reduce_traffic: float = 1.9
    prepare_us: float = 1.4
    prepare_traffic: float = 1.2
    transposed_traffic: float = 1.7
    repair_us: float = 0.3
    loader_warp_us: float = 0.5
    unstaged_store: float = 1.3


PASSES = Passes()


@dataclass(frozen=True, slots=True)
class Loop:
    """One program's main loop."""

    rates: Rates
    rows: int
    columns: int
    step: int
    warps: int
    steps_ahead: int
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
    for factor, lines in factors.sides(loop.rows, loop.columns):
        loading += min(lines, factor.lines) * size * rates.load * (16 / factor.vector_bytes) ** rates.narrow
        converting += lines * (rates.convert + rates.transpose * (not factor.along_k))
    # With few warps, a multiprocessor cannot hide its instructions' latencies.
    converting *= 1 + 4 / (loop.warps * together)
    multiplying = loop.rows * loop.columns * rates.multiply * loop.multiply_scale
    per_k = _overlapped(loading, converting, multiplying) / 1000
    waiting = rates.latency / (loop.steps_ahead * together) * (steps > loop.steps_ahead)
    step = _overlapped(loop.step * per_k + rates.step / together, waiting)
    stored = (
        min(loop.rows, m) * min(loop.columns, n) * (factors.sum_type if split > 1 else factors.out.dtype).size
    )
    busy = per_unit * (steps * step + stored * rates.store * loop.store_scale / 1000 + rates.tile / together)

    outputs = factors.batches * m * n
    lines = sum(f.lines * f.matrices(factors.batch) for f in (factors.left, factors.right))
    moved = lines * factors.k * size + outputs * factors.out.dtype.size
    time = LAUNCH_US + rates.start / 1000 + _overlapped(busy / 1000, moved / MEMORY_BYTES_PER_US)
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


def _overlapped(*times: float) -> float:
    """A soft maximum: concurrent work hides most of the smaller times, never all."""
    return float(sum(time**3 for time in times) ** (1 / 3))
