"""The probes of a processor's peaks: multiply-adds that never leave the registers, and streams of memory."""

import ctypes
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from tilewright.backends.cpu.codegen.ir import I8, I64, POINTER, VOID, Function, Variable
from tilewright.backends.cpu.codegen.isa import isa_of, matrix_isas, runs
from tilewright.backends.cpu.codegen.jit import address_of
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.gemm.arithmetic import Arithmetic
from tilewright.backends.cpu.gemm.matrix_tiles import AMX_PRODUCTS, AMX_SIDE, mmla, unit_in_use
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

    @property
    def vectors_per_step(self) -> int:
        """The multiply-adds of vectors that one step stands for."""
        return self.count * self.isa.words_at_once

    def write(self, f: Function) -> None:
        words, steps = f.parameters(words=POINTER, steps=I64)
        unit = Arithmetic(self.isa, self.dtype)
        places = [words + number * self.isa.vector_bytes for number in range(self.count + 1)]
        factor, *starts = (place.load(unit.vector) for place in places)
        totals = [Variable("total", start) for start in starts]
        multiply_add = partial(mmla, self.dtype) if self.isa.matrix_unit == "mmla" else unit.multiply_add
        with f.loop("step", 0, steps):
            for total in totals:
                total.set(multiply_add(total.get(), total.get(), factor))
        for place, total in zip(places[1:], totals, strict=True):
            place.store(total.get())


@dataclass(frozen=True)
class AmxChains(Chains):
    @property
    def count(self) -> int:
        return 6

    @property
    def vectors_per_step(self) -> int:
        return self.count * AMX_SIDE**2

    def write(self, f: Function) -> None:
        _, steps = f.parameters(words=POINTER, steps=I64)
        *totals, x, y = (f.constant(I8, number) for number in range(self.count + 2))
        with unit_in_use(f, self.isa), f.loop("step", 0, steps):
            for total in totals:
                f.call(f"llvm.x86.{AMX_PRODUCTS[self.dtype]}", VOID, total, x, y)


def arithmetic(device: Device, dtype: DType, precision: Precision) -> Iterator[Probe]:
    for isa in (isa_of(device), *(isa for isa in matrix_isas(dtype) if runs(device, isa))):
        yield from _probes_of((AmxChains if isa.matrix_unit == "amx" else Chains)(isa, dtype.name), device)


def _probes_of(chains: Chains, device: Device) -> Iterator[Probe]:
    unit = Arithmetic(chains.isa, chains.dtype)
    steps = _MULTIPLY_ADDS * chains.isa.words_at_once // chains.vectors_per_step
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(address_of(chains))
    words = np.zeros((chains.count + 1) * chains.isa.vector_bytes, np.uint8)
    flops = 2 * steps * chains.vectors_per_step * unit.lanes * unit.group * device.units
    yield from _on_every_thread(device, flops, lambda _: run(words.ctypes.data, steps))


def memory(device: Device, size: int) -> Iterator[Probe]:
    parts = np.ones((device.units, 2, size // device.units // 8), np.int32)
    yield from _on_every_thread(device, parts.nbytes, lambda thread: parts[thread].max())
    yield from _on_every_thread(device, parts.nbytes, lambda thread: np.copyto(*parts[thread]))


def _on_every_thread(device: Device, work: float, task: Callable[[int], object]) -> Iterator[Probe]:
    with ThreadPoolExecutor(device.units) as threads:
        yield Probe(lambda: list(threads.map(task, range(device.units))), work)
