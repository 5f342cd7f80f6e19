"""The probes of a processor's peaks: multiply-adds that never leave the registers, and streams of memory."""

import ctypes
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from tilewright.backends.cpu.codegen.ir import I64, POINTER, Function, Variable
from tilewright.backends.cpu.codegen.isa import isa_of
from tilewright.backends.cpu.codegen.jit import address_of
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.gemm.arithmetic import Arithmetic
from tilewright.kernel.device import Device
from tilewright.kernel.measuring import Probe
from tilewright.problem.dtypes import DType
from tilewright.problem.signature import Precision

_MULTIPLY_ADDS = 1 << 25  # For each thread: long beside the time that it takes to wake.


@dataclass(frozen=True)
class Chains(Routine):
    """So many independent sums that no multiply-add waits for the one before it."""

    dtype: str

    @property
    def count(self) -> int:
        return self.isa.registers * 3 // 4

    def write(self, f: Function) -> None:
        words, steps = f.parameters(words=POINTER, steps=I64)
        unit = Arithmetic(self.isa, self.dtype)
        places = [words + number * self.isa.vector_bytes for number in range(self.count + 1)]
        factor, *starts = (place.load(unit.vector) for place in places)
        totals = [Variable("total", start) for start in starts]
        with f.loop("step", 0, steps):
            for total in totals:
                total.set(unit.multiply_add(total.get(), total.get(), factor))
        for place, total in zip(places[1:], totals, strict=True):
            place.store(total.get())


def arithmetic(device: Device, dtype: DType, precision: Precision) -> Iterator[Probe]:
    chains = Chains(isa_of(device), dtype.name)
    unit, steps = Arithmetic(chains.isa, dtype.name), _MULTIPLY_ADDS // chains.count
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(address_of(chains))
    words = np.zeros((chains.count + 1) * chains.isa.vector_bytes, np.uint8)
    flops = 2 * steps * chains.count * unit.lanes * unit.group * device.units
    yield from _on_every_thread(device, flops, lambda _: run(words.ctypes.data, steps))


def memory(device: Device, size: int) -> Iterator[Probe]:
    parts = np.ones((device.units, 2, size // device.units // 8), np.int32)
    yield from _on_every_thread(device, parts.nbytes, lambda thread: parts[thread].max())
    yield from _on_every_thread(device, parts.nbytes, lambda thread: np.copyto(*parts[thread]))


def _on_every_thread(device: Device, work: float, task: Callable[[int], object]) -> Iterator[Probe]:
    with ThreadPoolExecutor(device.units) as threads:
        yield Probe(lambda: list(threads.map(task, range(device.units))), work)
