"""Rough times that rank configs. WebGPU tells nothing of a GPU's size, so the rates are those of an H100."""

from dataclasses import dataclass

from tilewright.kernel.device import Device
from tilewright.kernel.overlap import overlapped
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.problem import Gemm

_CYCLES_PER_US = 1750
_LANES = 128  # Of one unit.
_REGISTERS = 65536
_SHARED_BYTES = 200 << 10
_ROOMY_WORDS = 32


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
    crowding: float  # The same for each word past _ROOMY_WORDS that a thread loads ahead.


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


MACHINE = Machine(3.1, 17, 2.5, 0.052, 1.9, 6.1, 14, 0.0047, 0.03)
TILED = Rates(1, 0.26, 1.9, 19, 0.14, 54, 90, 33, 19, 1.2, 1, 1200, 50)
TILED_INT8 = Rates(2.3, 1.1, 3, 3.6, 3.2, 27, 300, 6.9, 27, 1.1, 1.6, 1400, 13)
MATRIX = Rates(0.092, 3.2, 4.5, 3.8, 9, 7.5, 49, 86, 0, 2.9, 1, 1000, 35)
MATRIX_INT8 = Rates(0.027, 9.9, 12, 2, 5.8, 100, 62, 33, 0, 4.9, 0.8, 1800, 29)
MATRIX_SPLIT = Rates(0.57, 3.5, 4.4, 2, 5.8, 56, 77, 110, 0, 2.7, 0.9, 1400, 38)
MATRIX_WEIGHTS = Rates(0.22, 4.9, 6.1, 5.7, 6.8, 15, 70, 74, 0, 4.3, 0.79, 530, 16)
STREAMING = Rates(1.7, 0, 0, 0.95, 11, 9.3, 15, 1.3, 12, 0, 2, 730, 34)
STREAMING_INT8 = Rates(2.5, 0, 0, 2.3, 3.3, 18, 63, 2.8, 23, 0, 5.2, 430, 13)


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


def product_us(product: Gemm, work: Work, parts: int, device: Device) -> float:
    rates, step, threads = work.rates, work.step, 32 * ceil_div(work.threads, 32)
    arithmetic = step.products * rates.multiply + step.reads * rates.read
    instructions = overlapped(arithmetic, step.read_words * rates.word)
    instructions += step.loaded_words * rates.stage + step.loads * rates.load + rates.step
    instructions *= rates.second_buffer if work.double_buffer else 1
    instructions *= 1 + max(work.registers - 255, 0) * MACHINE.spill
    instructions *= 1 + max(step.loaded_words - _ROOMY_WORDS, 0) * MACHINE.crowding * work.prefetches
    closing = rates.opening + work.outputs * rates.output + work.exchanged * rates.join

    fitting = (_REGISTERS // (threads * min(work.registers, 255)), _SHARED_BYTES // max(work.shared_bytes, 1))
    each_unit = ceil_div(work.groups, device.units)
    resident = max(min(*fitting, 2048 // threads, 32, each_unit), 1)
    issuing = each_unit * threads / _LANES * (work.steps * instructions + closing)
    # A lone thread cannot issue in every cycle, and waits for its loads unless it has prefetched them.
    alone = rates.alone * instructions
    step_cycles = overlapped(alone, rates.latency) if work.prefetches else alone + rates.latency
    waiting = ceil_div(each_unit, resident) * (
        work.steps * step_cycles + rates.latency + rates.alone * closing
    )
    loading = each_unit * work.steps * work.loaded_bytes / rates.cache_bytes
    busy_us = overlapped(issuing, waiting, loading) / _CYCLES_PER_US
    total_us = MACHINE.launch_us + overlapped(busy_us, memory_us(product.bytes_moved, device))
    if parts > 1:
        partials = MACHINE.reduce_traffic * parts * product.batches * product.m * product.n
        total_us += MACHINE.reduce_us + MACHINE.part_us * parts + memory_us(partials, device)
    return total_us


def splitting_us(product: Gemm, device: Device) -> float:
    elements = product.batches * (product.m + product.n) * product.k
    return MACHINE.split_us + memory_us(MACHINE.split_traffic * elements, device)


def split_counts(tiles: int, steps: int, wanted: tuple[int, ...]) -> list[int]:
    """1, and the numbers of parts that bring the workgroups near to each of `wanted`, with none empty."""
    counts = {min(total // tiles, steps // 2, 1024) for total in wanted}
    return sorted({1, *(ceil_div(steps, ceil_div(steps, count)) for count in counts if count > 1)})
