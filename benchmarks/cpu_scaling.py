"""What `tilewright tune` does not report for `cpu`: the share of the multiply-add peak, the scaling with
threads, and time and memory at ten times the size. Kernels are the untuned defaults.

    python benchmarks/cpu_scaling.py
"""

import ctypes
import os
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median

import numpy as np

from tilewright.backends.cpu.backend import BACKEND
from tilewright.backends.cpu.codegen import jit
from tilewright.backends.cpu.codegen.ir import I64, POINTER, Variable
from tilewright.backends.cpu.codegen.isa import isa_of
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.gemm.arithmetic import Arithmetic
from tilewright.dispatch.dispatcher import Dispatcher
from tilewright.problem.dtypes import DTYPES
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Layout, Signature

ALL = BACKEND.devices()[0]
FORM = isa_of(ALL)
CHAINS = FORM.registers * 3 // 4


@dataclass(frozen=True)
class MultiplyAdds(Routine):
    """Independent chains of the form's float32 multiply-add, on registers alone."""

    def write(self, f):
        memory, turns = f.parameters(memory=POINTER, turns=I64)
        math = Arithmetic(self.isa, "float32")
        x, y, *starts = ((memory + i * math.vector.bytes).load(math.vector) for i in range(2 + CHAINS))
        chains = [Variable("sum", start) for start in starts]
        with f.loop("turn", 0, turns):
            for chain in chains:
                chain.set(math.multiply_add(chain.get(), x, y))
        memory.store(sum((chain.get() for chain in chains), x))


def peak_gflops(threads):
    """The sum of the rates of threads that run at the same time."""
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(jit.address_of(MultiplyAdds(FORM)))
    turns, together = 20_000_000, threading.Barrier(threads)

    def rate(number):
        if threads > 1 and hasattr(os, "sched_setaffinity"):  # Two on one processor would halve the peak.
            os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[number]])
        memory = np.random.default_rng(0).standard_normal(1024, np.float32)
        together.wait()
        start = time.perf_counter()
        run(memory.ctypes.data, turns)
        return turns * CHAINS * FORM.vector_bytes / 2 / (time.perf_counter() - start) / 1e9

    time.sleep(0.01)  # The pool's threads go to sleep.
    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(rate, range(threads)))


class Product:
    """A·Bᵀ for floats, as models have it, and A·B for integers."""

    def __init__(self, m, n, k, dtype="float32", trans_b=True):
        def data(*shape):
            values = np.random.default_rng(0).standard_normal(100_003, np.float32)
            return np.resize((values * 20 if dtype == "int8" else values).astype(dtype), shape)

        self.name, self.flops, self.trans_b = f"{dtype} {m}×{n}×{k}", 2 * m * n * k, trans_b
        self.a, self.b = data(m, k), data(n, k) if trans_b else data(k, n)
        self.out = np.ones((m, n), np.int32 if dtype == "int8" else dtype)

    def on(self, threads):
        device, integer = BACKEND.devices(threads)[0], self.a.dtype == np.int8
        layouts = (Layout.dense(DTYPES[x.dtype.name], x.shape) for x in (self.a, self.b))
        problem = lower(
            Signature("MatMulInteger" if integer else "Gemm", *layouts, trans_b=self.trans_b)
        ).problem
        dispatcher = Dispatcher(BACKEND.ranked(problem, device)[0], device)
        if integer:
            return lambda: dispatcher.matmul_integer(self.a, self.b, out=self.out)
        return lambda: dispatcher.gemm(self.a, self.b, trans_b=self.trans_b, out=self.out)


def seconds(call, at_least=0.1):
    """The median of the calls that fit in the time, and of three at least."""
    samples = []
    while len(samples) < 3 or sum(samples) < at_least:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return median(samples)


def report_size():
    """Runs first, while no workspace exists, so that the allocation shows."""
    print("\nTen times the size, on all threads\nproblem                        time   GFLOP/s  extra memory")
    for m, n, k in ((1024, 1024, 1024), (10240, 1024, 1024), (1024, 10240, 1024), (1024, 1024, 10240)):
        product = Product(m, n, k)
        call = product.on(ALL.units)
        if not tracemalloc.is_tracing():
            tracemalloc.start(1)
        call()
        elapsed = seconds(call)
        traces = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, 0)]).traces
        extra = sum(trace.size for trace in traces if trace.size >= 1 << 20)  # NumPy has another domain.
        rate = product.flops / elapsed / 1e9
        print(f"{product.name:26}{elapsed * 1e3:7.2f} ms {rate:8.0f} {extra / 2**20:9.0f} MiB")
    tracemalloc.stop()


def report_peak():
    print("\nThe median speed against the best multiply-add peak, measured in turns")
    print("problem                   threads  peak  GFLOP/s  share")
    for threads in dict.fromkeys((1, ALL.units)):
        product = Product(*[2048 if threads == 1 else 4096] * 3)
        call = product.on(threads)
        call()
        turns = [(peak_gflops(threads), product.flops / seconds(call) / 1e9) for _ in range(3)]
        peak, rate = max(peak for peak, _ in turns), median(rate for _, rate in turns)
        print(f"{product.name:26}{threads:7} {peak:5.0f} {rate:8.0f} {rate / peak:6.0%}")


def report_scaling():
    counts = sorted({ALL.units, *(1 << power for power in range(ALL.units.bit_length()))})
    print("\nGFLOP/s by threads, and the speed of all against one")
    print(f"{'problem':26}{''.join(f'{count:8}' for count in counts)}")
    for product in (
        Product(2048, 2048, 2048),
        Product(256, 1024, 1024, "float16"),
        Product(32, 4096, 512),
        Product(1, 4096, 4096),
        Product(512, 4096, 4096, "int8", trans_b=False),
    ):
        rates = []
        for count in counts:
            call = product.on(count)
            call()
            rates.append(product.flops / seconds(call) / 1e9)
        print(f"{product.name:26}{''.join(f'{rate:8.0f}' for rate in rates)}{rates[-1] / rates[0]:8.2f}×")


if __name__ == "__main__":
    print(f"{ALL.name} ({ALL.architecture}), {ALL.units} threads, form {FORM.name}, {ALL.compiler}")
    report_size()
    report_peak()
    report_scaling()
