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


MACHINE = Machine(3.3, 14, 2.4, 0.034, 2.8, 6.1, 14, 0.02, 0.03)
TILED = Rates(1, 0.86, 2.2, 18, 0.34, 24, 57, 32, 20, 1.2, 0.63, 1300, 34)
TILED_INT8 = Rates(2.3, 1.2, 2.8, 2.8, 4.4, 38, 98, 6.4, 26, 1.1, 1.5, 1300, 12)
MATRIX = Rates(0.099, 4.4, 5, 2.8, 7.5, 18, 77, 82, 0, 2.7, 1.3, 970, 34)
MATRIX_INT8 = Rates(0.051, 14, 3.9, 2.9, 7.6, 110, 82, 32, 0, 6, 0.95, 1900, 16)
MATRIX_SPLIT = Rates(0.35, 4.4, 5, 2.8, 7.5, 60, 77, 100, 0, 2.7, 1.3, 970, 34)
STREAMING = Rates(4.2, 0, 0, 0.99, 2.3, 12, 34, 2.2, 6.1, 0, 1.4, 330, 36)
STREAMING_INT8 = Rates(3.4, 0, 0, 2.2, 3.8, 19, 64, 2.4, 9.1, 0, 3.1, 520, 11)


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
