"""The host's time for one call, warm and at a new shape, with an empty library and with a large one.

python benchmarks/call_overhead.py [cpu|cuda]
"""

import os
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np

import tilewright as tw
from tilewright.backends import backend_named, find_device
from tilewright.dispatch.arrays import view_of
from tilewright.dispatch.choice import choose
from tilewright.dispatch.dispatcher import forget_choices
from tilewright.kernel.trial import Timing, Trial
from tilewright.library.ledger import Ledger
from tilewright.library.store import Library
from tilewright.problem.dtypes import FLOAT32
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Layout, Signature

PROBLEMS, TRIALS_EACH = 3125, 32
OPERATORS = {tw.gemm: "Gemm", tw.matmul_integer: "MatMulInteger", tw.trilu: "Trilu"}
CALLS = ((tw.gemm, "float32"), (tw.gemm, "float16"), (tw.matmul_integer, "int8"), (tw.trilu, "float32"))


def fill_library(device):
    """The times are placeholders: only the number of rows matters."""

    def problem(m):
        return lower(
            Signature("Gemm", Layout.dense(FLOAT32, (m, 512)), Layout.dense(FLOAT32, (512, 512)))
        ).problem

    candidates = backend_named(device.backend).ranked(problem(512), device)
    with closing(Ledger(Library(), device)) as ledger:
        for each in map(problem, range(1000, 1000 + PROBLEMS)):
            for number in range(TRIALS_EACH):
                ledger.record(
                    each, Trial(candidates[number % len(candidates)], "ok", None, Timing(1, 0, 1)), ""
                )
            ledger.store_winner(each, candidates[0], "", 1)


def host_us(call, wait):
    """In bursts that a GPU's queue takes without making the host wait."""
    samples = []
    for _ in range(50):
        wait()
        start = time.perf_counter()
        for _ in range(100):
            call()
        samples.append((time.perf_counter() - start) * 1e4)
    return median(samples)


def first_call_ms(call):
    samples = []
    for _ in range(5):
        forget_choices()
        start = time.perf_counter()
        call()
        samples.append((time.perf_counter() - start) * 1e3)
    return median(samples)


def launches(operator, x, device):
    if device.backend != "cuda":
        return 1
    op, layout = OPERATORS[operator], view_of(x).layout
    problem = lower(Signature(op, layout, None if op == "Trilu" else layout)).problem
    backend = backend_named("cuda")
    return len(backend.program(problem, choose(backend, problem, device, Library()), device).launches)


def main():
    device = find_device(sys.argv[1] if sys.argv[1:] else "cpu")
    place, wait, sizes = np.asarray, lambda: None, (16,)
    if device.backend == "cuda":
        import torch

        # Larger products get kernels with tensor maps, a workspace and several launches.
        place, wait, sizes = lambda x: torch.from_numpy(x).cuda(), torch.cuda.synchronize, (16, 1024)
    print(f"{device.name}. On cpu the kernel is in the time.\n")
    print("| Trials in the library | Call | Launches | With `out`, µs | Without, µs | First call, ms |")
    print("|--:|---|--:|--:|--:|--:|")
    for trials in (0, PROBLEMS * TRIALS_EACH):
        if trials:
            fill_library(device)
            forget_choices()
        for size, (operator, dtype) in product(sizes, CALLS):
            x = place(np.ones((size, size), dtype))
            call = partial(operator, x) if operator is tw.trilu else partial(operator, x, x)
            given, allocating = host_us(partial(call, out=call()), wait), host_us(call, wait)
            name = f"`{operator.__name__}`, {dtype}, {size}×{size}"
            times = f"{given:.1f} | {allocating:.1f} | {first_call_ms(call):.1f}"
            print(f"| {trials} | {name} | {launches(operator, x, device)} | {times} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TILEWRIGHT_LIBRARY"] = str(Path(folder) / "library.sqlite")
        main()
