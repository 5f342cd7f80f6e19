"""How long the three suites take to tune on `cpu` from empty caches, and what a longer search would add.

python benchmarks/tuning_time.py [--longer]
"""

import argparse
import os
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

from tilewright.formats.suites import SUITES
from tilewright.kernel.candidate import Candidate
from tilewright.problem.asked import AskedKernel
from tilewright.tuning.options import RunOptions
from tilewright.tuning.run import run_cases

LARGE_FLOPS = 10e9
LONGER_TRIALS = {False: 32, True: 4}  # By whether a case is large.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--longer", action="store_true")
    longer = parser.parse_args().longer
    cases = [case for name in ("gemm", "matmul-integer", "trilu") for case in SUITES[name]()]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TILEWRIGHT_CACHE"], start = folder, time.perf_counter()
        run = run_cases("tune", cases, RunOptions("cpu", library=Path(folder, "usual.sqlite")))
        print(f"{run.device.name}, {run.device.units} threads: {time.perf_counter() - start:.0f} s")
        gains = defaultdict(list)
        for x in run.cases:
            gains[f"{x.op} {x.dtype}" if x.op == "Gemm" else x.op].append(x.peer_us / x.time_us)
        for name, own in gains.items():
            print(f"{name}, {len(own)} cases: {geometric_mean(own):.2f}×, worst {min(own):.2f}×", flush=True)
        if not longer:
            return
        # An asked kernel runs in the final, so the two winners are timed in turns.
        winners = {x.name: Candidate.of(x.kernel, x.config) for x in run.cases}
        asking = [
            replace(x, asked=AskedKernel("cpu", winners[x.name].family, winners[x.name].settings))
            for x in cases
        ]
        shares = {}
        for is_large, trials in LONGER_TRIALS.items():
            own = [x for x in asking if (x.problem.flops > LARGE_FLOPS) == is_large]
            options = RunOptions("cpu", trials=trials, library=Path(folder, "longer.sqlite"))
            shares |= {x.name: x.time_us / x.space_us for x in run_cases("tune", own, options).cases}
    print(f"Of the longer search's speed: {geometric_mean(shares.values()):.1%}. The worst:")
    for name in sorted(shares, key=shares.get)[:3]:
        print(f"  {name}: {shares[name]:.1%}")


if __name__ == "__main__":
    main()
