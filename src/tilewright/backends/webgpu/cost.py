"""Rough times that rank configs. WebGPU tells nothing of a GPU's size, so a large one is assumed."""

from dataclasses import dataclass

from tilewright.backends.webgpu.program import ceil_div
from tilewright.kernel.device import Device
from tilewright.problem.problem import Product

LAUNCH_US = 2.0

_CYCLES_PER_US = 1750
_LANES = 128  # Of one unit.
_REGISTERS = 65536
_SHARED_BYTES = 200 << 10
_MEMORY_LATENCY = 700  # Cycles.
_MEMORY_BYTES_PER_CYCLE = 11  # For each unit.
_CACHE_BYTES_PER_CYCLE = 22


@dataclass(frozen=True, slots=True)
class Work:
    """A launch whose workgroups each take some steps along K."""

    groups: int
    threads: int
    steps: int
    instructions: float  # Of one thread in one step.
    closing_instructions: float
    registers: int  # Of one thread.
    shared_bytes: int
    loaded_bytes: int  # By one workgroup in one step.
    prefetches: bool


def memory_us(count: float, device: Device) -> float:
    return count / (_MEMORY_BYTES_PER_CYCLE * device.units * _CYCLES_PER_US)


def product_us(product: Product, work: Work, parts: int, device: Device) -> float:
    threads = 32 * ceil_div(work.threads, 32)
    instructions = work.instructions * (1 + max(work.registers - 255, 0) / 50)  # Registers spill.
    fitting = (_REGISTERS // (threads * min(work.registers, 255)), _SHARED_BYTES // max(work.shared_bytes, 1))
    each_unit = ceil_div(work.groups, device.units)
    resident = max(min(*fitting, 2048 // threads, 32, each_unit), 1)

    issuing = each_unit * threads / _LANES * (work.steps * instructions + work.closing_instructions)
    # A lone thread issues every other cycle at best, and waits for its loads unless it has prefetched them.
    alone = 1.5 * instructions
    step = max(alone, _MEMORY_LATENCY) + 100 if work.prefetches else alone + _MEMORY_LATENCY
    waiting = ceil_div(each_unit, resident) * (
        work.steps * step + _MEMORY_LATENCY + 2 * work.closing_instructions
    )
    loading = each_unit * work.steps * work.loaded_bytes / _CACHE_BYTES_PER_CYCLE
    times = [cycles / _CYCLES_PER_US for cycles in (issuing, waiting, loading)]
    times.append(memory_us(product.bytes_moved, device))
    # These overlap well, but never fully.
    total_us: float = LAUNCH_US + sum(time**3 for time in times) ** (1 / 3)
    if parts > 1:
        total_us += (
            LAUNCH_US + parts / 20 + memory_us(6 * parts * product.batches * product.m * product.n, device)
        )
    return total_us


def split_counts(tiles: int, steps: int, wanted: tuple[int, ...]) -> list[int]:
    """1, and the numbers of parts that bring the workgroups near to each of `wanted`, with none empty."""
    counts = {min(total // tiles, steps // 2, 1024) for total in wanted}
    return sorted({1, *(ceil_div(steps, ceil_div(steps, count)) for count in counts if count > 1)})
