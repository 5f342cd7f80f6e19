"""Rough times that rank configs. The constants are in microseconds and bytes, from trials on an H100."""

from dataclasses import dataclass

from tilewright.backends.cuda.factors import Factor, Factors
from tilewright.backends.cuda.program import ceil_div
from tilewright.kernel.device import Device

LAUNCH_US = 1.9
EXTRA_LAUNCH_US = 1.2
MEMORY_BYTES_PER_US = 2.7e6
UNIT_LOAD_BYTES_PER_US = 85e3
UNIT_STORE_BYTES_PER_US = 40e3
UNIT_FLOPS_PER_US = 6.2e6  # 16-bit tensor cores.
LOAD_LATENCY_US = 0.6


@dataclass(frozen=True, slots=True)
class Loop:
    """One program's main loop."""

    rows: int
    columns: int
    step: int
    split: int
    steps_ahead: int
    resident: int  # Programs that fit on a multiprocessor together.
    compute_us_per_k: float
    step_us: float
    halves: int = 1


def loop_us(factors: Factors, loop: Loop, device: Device) -> float:
    m, n = factors.left.lines, factors.right.lines
    programs = ceil_div(m, loop.rows) * ceil_div(n, loop.columns) * factors.batches * loop.split
    per_unit = ceil_div(programs, device.units)
    together = min(per_unit, max(loop.resident, 1))
    steps = ceil_div(factors.k, loop.step * loop.split)
    rows, columns = min(loop.rows, m), min(loop.columns, n)

    line_bytes = rows * _load_cost(factors.left) + columns * _load_cost(factors.right)
    loading = loop.halves * line_bytes * loop.step / UNIT_LOAD_BYTES_PER_US
    computing = loop.compute_us_per_k * loop.step + loop.step_us / together
    waiting = LOAD_LATENCY_US / (loop.steps_ahead * together)
    storing = rows * columns * factors.out.dtype.size / UNIT_STORE_BYTES_PER_US
    busy = per_unit * (steps * _overlapped(loading, computing, waiting) + storing + 0.3 / together)

    inputs = factors.k * loop.halves * (m + n) * factors.left.dtype.size
    memory = factors.batches * (inputs + m * n * factors.out.dtype.size) / MEMORY_BYTES_PER_US
    return LAUNCH_US + _overlapped(busy, memory)


def reduction_us(factors: Factors, split: int) -> float:
    if split == 1:
        return 0.0
    outputs = factors.batches * factors.left.lines * factors.right.lines
    return EXTRA_LAUNCH_US + 0.01 * split + 2 * split * outputs * factors.sum_type.size / MEMORY_BYTES_PER_US


def preparation_us(factors: Factors, prepared: list[Factor]) -> float:
    if not prepared:
        return 0.0
    moved = sum(f.lines * factors.k * (f.dtype.size + _load_cost(f) ** 0.5) for f in prepared)
    return 2 * EXTRA_LAUNCH_US + factors.batches * moved / MEMORY_BYTES_PER_US


def _load_cost(factor: Factor) -> float:
    """Bytes per element, weighted up where narrow loads need more instructions."""
    return float(factor.dtype.size * (16 / factor.vector_bytes) ** 0.6)


def _overlapped(*times: float) -> float:
    """A soft maximum: concurrent work hides most of the smaller times, never all."""
    return float(sum(time**3 for time in times) ** (1 / 3))
