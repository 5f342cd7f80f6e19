"""The share of the speed of kernels tuned for one row count that an export for 1 to 512 rows reaches.

    python benchmarks/ranged_kernels.py BACKEND [NxK...] [--dtype f32]

No sampled count is one that the range was tuned at. On `cpu`, both sides are exported and called in C. On a
GPU, the kernel that the export has for a count runs in the final of that count's tuning.
"""

import argparse
import ctypes
import subprocess
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

from tilewright.backends import backend_named
from tilewright.export.request import Request
from tilewright.export.run import export, format_named
from tilewright.formats.gemm_option import case_from_sizes, cases_from_sizes
from tilewright.formats.loaded import Loaded
from tilewright.formats.selection import Selection
from tilewright.kernel.device import Device
from tilewright.library.store import Library
from tilewright.problem.asked import AskedKernel
from tilewright.problem.case import Case
from tilewright.tuning.options import RunOptions
from tilewright.tuning.run import run_cases

MOST_ROWS, SAMPLED_ROWS = 512, (3, 6, 11, 19, 37, 50, 70, 100, 140, 200, 300, 440)
ROUNDS, CALLS = 41, 10


def request_for(cases: list[Case], device: Device, options: RunOptions) -> Request:
    backend, library = backend_named(device.backend), Library(options.library)
    return Request([], Selection(), Loaded(tuple(cases)), backend, device, library)


def shares_in_finals(ranged: Request, singles: list[Case], options: RunOptions) -> list[float]:
    kernels = {x.case.lowered.m: x.candidate for x in ranged.counts_of(ranged.entries()[0])}
    cases = [
        replace(case, asked=AskedKernel(options.backend, own.family, own.settings))
        for case in singles
        for own in [kernels[case.lowered.m]]
    ]
    return [row.time_us / row.space_us for row in run_cases("tune", cases, options).cases]


def seconds(call) -> float:
    start = time.perf_counter()
    for _ in range(CALLS):
        assert call() == 0
    return time.perf_counter() - start


def shares_in_c(ranged: Request, singles: list[Case], options: RunOptions) -> list[float]:
    run_cases("tune", singles, options)
    request = request_for([*ranged.loaded.cases, *singles], ranged.device, options)
    export(request, format_named("kernels"), folder := options.library.parent)
    subprocess.run("cc -shared tuned.o -pthread -o tuned.so", shell=True, cwd=folder, check=True)
    library, shares = ctypes.CDLL(str(folder / "tuned.so")), []
    any_rows, *fixed = (library[f"tuned_run_{entry.identifier}"] for entry in request.entries())
    for case, own in zip(singles, fixed, strict=True):
        layouts = case.signature.a, case.signature.b, case.lowered.out
        a, b, out = (np.random.default_rng(0).standard_normal(x.shape).astype(x.dtype.name) for x in layouts)
        given = a.ctypes, b.ctypes, None, out.ctypes, ctypes.c_double(1), ctypes.c_double(1)
        calls = partial(own, *given), partial(any_rows, ctypes.c_int64(len(a)), *given)
        shares.append(median(seconds(calls[0]) / seconds(calls[1]) for _ in range(ROUNDS)))
    return shares


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend")
    parser.add_argument("weights", nargs="*", default=["384x384", "1536x384"])
    parser.add_argument("--dtype", default="f32")
    asked = parser.parse_args()
    for weight in asked.weights:
        with tempfile.TemporaryDirectory() as folder:
            options = RunOptions(asked.backend, library=Path(folder, "library.sqlite"))
            cases = cases_from_sizes(f"1..{MOST_ROWS}x{weight}", asked.dtype, None, None)
            ranged = request_for(cases, run_cases("tune", cases, options).device, options)
            singles = [case_from_sizes(f"{rows}x{weight}", asked.dtype) for rows in SAMPLED_ROWS]
            shares = (shares_in_c if asked.backend == "cpu" else shares_in_finals)(ranged, singles, options)
        summary = f"{geometric_mean(shares):.0%}, worst {min(shares):.0%}"
        print(f"{weight} on {ranged.device.name}: {summary};", *(f"{x:.0%}" for x in shares), flush=True)


if __name__ == "__main__":
    main()
