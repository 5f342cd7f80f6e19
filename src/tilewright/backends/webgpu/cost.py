"""Rough times that rank configs. WebGPU tells nothing of a GPU's size, so the rates are those of an H100."""

from dataclasses import dataclass

from tilewright.backends.webgpu.program import ceil_div
from tilewright.kernel.device import Device
from tilewright.problem.problem import Product

_CYCLES_PER_US = 1750
_LANES = 128  # Of one unit.
_REGISTERS = 65536
_SHARED_BYTES = 200 << 10


@dataclass(frozen=True, slots=True)
class Machine:
    launch_us: float
    memory_bytes: float  # Per cycle and unit.
    reduce_us: float  # The launch that adds the parts of a split K.
    part_us: float
    reduce_traffic: float  # Bytes per partial sum.
    split_us: float  # The launches that split float32 into halves.
    split_traffic: float  # Bytes per element.
    spill: float  # The slowdown for each register that a thread lacks.


@dataclass(frozen=True, slots=True)
class Rates:
    """What one kind of main loop costs, in a thread's instructions unless said otherwise."""

    multiply: float  # Per multiply-add, or packed dot product.
    read: float  # Per read of workgroup memory.
    word: float  # Per word that those reads bring, if their bandwidth is the limit.
    stage: float  # Per word that comes from global memory.
    load: float  # Per load instruction.
    step: float
    opening: float
    output: float  # Per output.
    join: float  # Per partial sum that threads exchange.
    second_buffer: float  # The factor on a step that finds its tiles by a varying index.
    alone: float  # Cycles per instruction of a thread that has its unit to itself.
    latency: float  # Cycles from a load's issue to its data.
    cache_bytes: float  # Per cycle and unit.


MACHINE = Machine(2, 11, 2, 0.05, 6, 8, 10, 0.02)
TILED = Rates(1, 2.3, 1.7, 6, 4, 40, 58, 6.1, 22, 1.15, 1.3, 1000, 18)
TILED_INT8 = Rates(2.3, 1.3, 2.3, 2.3, 6.7, 59, 61, 6.5, 13, 1.1, 1.8, 890, 13)
MATRIX = Rates(0.15, 3.6, 1.8, 2, 6.1, 35, 99, 20, 0, 2.6, 1.1, 820, 27)
MATRIX_INT8 = Rates(0.042, 4, 2, 2, 6, 60, 100, 20, 0, 1.8, 1.5, 700, 22)
MATRIX_SPLIT = Rates(0.43, 4.2, 2, 2.1, 6.3, 62, 100, 40, 0, 1.8, 2.4, 800, 23)
STREAMING = Rates(1, 0, 0, 2, 4, 20, 60, 2, 6, 0, 1.5, 700, 22)
STREAMING_INT8 = Rates(2, 0, 0, 2, 4, 20, 60, 2, 6, 0, 1.5, 700, 22)


@dataclass(frozen=True, slots=True)
class Step:
    """What one thread does in one step along K."""

    products: float
    loaded_words: float
    loads: float
    reads: float = 0
    read_words: float = 0


@dataclass(frozen=True, slots=True)
class Work:
    """A launch whose workgroups each take some steps along K."""

    rates: Rates
    groups: int
    threads: int
    steps: int
    step: Step
    outputs: float  # Of one thread.
    exchanged: float
    registers: int
    shared_bytes: int
    loaded_bytes: int  # By one workgroup in one step.
    prefetches: bool
    double_buffer: bool = False


def memory_us(count: float, device: Device) -> float:
    return count / (MACHINE.memory_bytes * device.units * _CYCLES_PER_US)


def product_us(product: Product, work: Work, parts: int, device: Device) -> float:
    rates, step, threads = work.rates, work.step, 32 * ceil_div(work.threads, 32)
    arithmetic = step.products * rates.multiply + step.reads * rates.read
    instructions = _overlapped(arithmetic, step.read_words * rates.word)
    instructions += step.loaded_words * rates.stage + step.loads * rates.load + rates.step
    instructions *= rates.second_buffer if work.double_buffer else 1
    instructions *= 1 + max(work.registers - 255, 0) * MACHINE.spill
    closing = rates.opening + work.outputs * rates.output + work.exchanged * rates.join

    fitting = (_REGISTERS // (threads * min(work.registers, 255)), _SHARED_BYTES // max(work.shared_bytes, 1))
    each_unit = ceil_div(work.groups, device.units)
    resident = max(min(*fitting, 2048 // threads, 32, each_unit), 1)
    issuing = each_unit * threads / _LANES * (work.steps * instructions + closing)
    # A lone thread cannot issue in every cycle, and waits for its loads unless it has prefetched them.
    alone = rates.alone * instructions
    step_cycles = _overlapped(alone, rates.latency) if work.prefetches else alone + rates.latency
    waiting = ceil_div(each_unit, resident) * (
        work.steps * step_cycles + rates.latency + rates.alone * closing
    )
    loading = each_unit * work.steps * work.loaded_bytes / rates.cache_bytes
    busy_us = _overlapped(issuing, waiting, loading) / _CYCLES_PER_US
    total_us = MACHINE.launch_us + _overlapped(busy_us, memory_us(product.bytes_moved, device))
    if parts > 1:
        partials = MACHINE.reduce_traffic * parts * product.batches * product.m * product.n
        total_us += MACHINE.reduce_us + MACHINE.part_us * parts + memory_us(partials, device)
    return total_us


def splitting_us(product: Product, device: Device) -> float:
    elements = product.batches * (product.m + product.n) * product.k
    return MACHINE.split_us + memory_us(MACHINE.split_traffic * elements, device)


def _overlapped(*times: float) -> float:
    """These overlap well, but never fully."""
    return float(sum(time**3 for time in times) ** (1 / 3))


def split_counts(tiles: int, steps: int, wanted: tuple[int, ...]) -> list[int]:
    """1, and the numbers of parts that bring the workgroups near to each of `wanted`, with none empty."""
    counts = {min(total // tiles, steps // 2, 1024) for total in wanted}
    return sorted({1, *(ceil_div(steps, ceil_div(steps, count)) for count in counts if count > 1)})
