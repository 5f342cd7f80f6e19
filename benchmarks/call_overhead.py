"""The host's time for one call, warm and at a new shape, with an empty library and with a large one.

python benchmarks/call_overhead.py [cpu|cuda]
"""

import os
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np

import tilewright as tw
from tilewright.backends import backend_named, find_device
from tilewright.dispatch.dispatcher import forget_choices
from tilewright.kernel.trial import Timing, Trial
from tilewright.library.ledger import Ledger
from tilewright.library.store import Library
from tilewright.problem.dtypes import FLOAT32
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Layout, Signature

PROBLEMS, TRIALS_EACH = 3125, 32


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


def main():
    device = find_device(sys.argv[1] if sys.argv[1:] else "cpu")
    place, wait = np.asarray, lambda: None
    if device.backend == "cuda":
        import torch

        place, wait = lambda x: torch.from_numpy(x).cuda(), torch.cuda.synchronize
    a, b, out = (place(np.ones((16, 16), np.float32)) for _ in range(3))
    small, sums = place(np.ones((16, 16), np.int8)), place(np.ones((16, 16), np.int32))
    calls = {
        "gemm": lambda: tw.gemm(a, b, out=out),
        "gemm, allocating": lambda: tw.gemm(a, b),
        "matmul_integer": lambda: tw.matmul_integer(small, small, out=sums),
        "trilu": lambda: tw.trilu(a, out=out),
    }
    print(f"{device.name}; 16×16 operands. On cpu the kernel is in the time.")
    for trials in (0, PROBLEMS * TRIALS_EACH):
        if trials:
            fill_library(device)
        warm = ", ".join(f"{name} {host_us(call, wait):.1f} µs" for name, call in calls.items())
        cold = []
        for _ in range(5):
            forget_choices()
            start = time.perf_counter()
            calls["gemm"]()
            cold.append((time.perf_counter() - start) * 1e3)
        print(f"{trials} trials: {warm}; a new shape whose kernel is compiled {median(cold):.1f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TILEWRIGHT_LIBRARY"] = str(Path(folder) / "library.sqlite")
        main()
