"""Times the likelier `webgpu` kernels of many drawn layers, for `fit_corrections.py`.

    python benchmarks/replay/sweep_webgpu.py FILE [--problems 120] [--seed 4]

No result is checked and no winner is stored, which makes it several times as fast as `record.py`. The file
is written after each group of problems.
"""

import argparse
import multiprocessing
import random
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from record import browser_cases
from recordings import Recording, Times

from tilewright.backends.webgpu.backend import BACKEND
from tilewright.backends.webgpu.measure.timer import WebGpuTimer, clock_of
from tilewright.backends.webgpu.runtime.gpu import Gpu, gpu_of
from tilewright.backends.webgpu.runtime.pieces import pieces_of
from tilewright.backends.webgpu.runtime.program import Program
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.problem.problem import Problem

LEADERS, FOLLOWERS, FOLLOWERS_FROM = 32, 16, 150
HOPELESS = 2.0  # Times the best estimate.
AT_ONCE, MOST_SETS, BATCH_US = 9, 16, 150
FAR_BEHIND = 1.25


def programs(problem: Problem, device: Device) -> dict[Candidate, Program]:
    ranked = BACKEND.ranked(problem, device)
    limit_us = HOPELESS * BACKEND.estimate_us(problem, ranked[0], device)
    ranked = [candidate for candidate in ranked if BACKEND.estimate_us(problem, candidate, device) < limit_us]
    rest = ranked[LEADERS:FOLLOWERS_FROM]
    chosen = ranked[:LEADERS] + random.Random(len(ranked)).sample(rest, min(FOLLOWERS, len(rest)))
    return {candidate: BACKEND.program(problem, candidate, device) for candidate in chosen}


def operand_sets(problem: Problem, device: Device) -> list[dict[str, Any]]:
    """Each 16 bits of the data are a float of ordinary size, whatever the operand's type."""
    sizes = {role: x.span_bytes for role, x in pieces_of(problem, device.binding_bytes)[0].on_device.items()}
    gpu, count = gpu_of(device), min(WebGpuTimer(device).sets_needed(sum(sizes.values())), MOST_SETS)
    noise = np.random.default_rng(0).integers(0, 1 << 16, 100_003, np.uint16) & 0x83FF | 0x3C00
    data = np.resize(noise.view(np.uint8), max(sizes.values()))
    sets = [{role: gpu.buffer(size) for role, size in sizes.items()} for _ in range(count)]
    for buffers in sets:
        for role in sizes.keys() - {"out"}:
            gpu.write(buffers[role], data[: sizes[role]])
    return sets


def call_us(gpu: Gpu, program: Program, sets: list[dict[str, Any]], leader_us: float) -> float:
    workspace = {name: gpu.workspace(name, size) for name, size in program.workspace.items()}
    scalars = {"alpha": 1.0, "beta": 1.0}
    calls = [gpu.bind(launch, own | workspace, scalars) for own in sets for launch in program.launches]

    def sample(passes: int) -> float:
        gpu.submit(gpu.encode(calls * passes, stamped=True))
        return gpu.stamped_us() / (passes * len(sets))

    first_us = sample(1)
    passes = max(round(BATCH_US / (first_us * len(sets))), 1)
    return min(first_us, *(sample(passes) for _ in range(2 if first_us < FAR_BEHIND * leader_us else 1)))


def timed(problem: Problem, own: Mapping[Candidate, Program], device: Device) -> Times:
    """The leaders are timed again, since the clock may have been low at their turn."""
    gpu, sets, times = gpu_of(device), operand_sets(problem, device), dict[Candidate, float]()
    clock_of(gpu).raise_to_full()
    for candidate, program in own.items():
        times[candidate] = call_us(gpu, program, sets, min(times.values(), default=np.inf))
    clock_of(gpu).raise_to_full()
    for candidate in sorted(times, key=times.get)[:12]:
        times[candidate] = min(times[candidate], call_us(gpu, own[candidate], sets, np.inf))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--problems", type=int, default=120)
    parser.add_argument("--seed", type=int, default=4)
    asked, device, start = parser.parse_args(), BACKEND.devices()[0], time.monotonic()
    problems = [case.problem for case in islice(browser_cases(asked.seed), asked.problems)]
    times: dict[Problem, Times] = {}
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        waiting = zip(problems, pool.map(partial(programs, device=device), problems), strict=True)
        while group := list(islice(waiting, AT_ONCE)):
            launches = [x for _, own in group for program in own.values() for x in program.launches]
            gpu_of(device).pipelines.compile_together(launches)
            times |= {problem: timed(problem, own, device) for problem, own in group}
            Recording(device, times, exhaustive=False).save(asked.output)
            print(f"{len(times)} problems on {device.name}, {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
