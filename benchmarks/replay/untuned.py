"""How close an untuned call comes to its tuned speed, on seeded shapes that no library has seen.

    python benchmarks/replay/untuned.py cuda

Dispatch may use the shipped winners and those of your library, which is copied and left as it is.
"""

import argparse
import tempfile
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import geometric_mean

from record import MOST_FLOPS, SEEDS, varied_cases

from tilewright.library.contents import Contents, library_winners
from tilewright.library.merge import merge
from tilewright.library.store import Library
from tilewright.problem.asked import AskedKernel
from tilewright.tuning.options import RunOptions
from tilewright.tuning.run import run_cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=MOST_FLOPS)
    parser.add_argument("--problems", type=int, default=30)
    arguments = parser.parse_args()
    backend = arguments.backend
    cases = list(islice(varied_cases(MOST_FLOPS[backend], SEEDS["untuned"]), arguments.problems))
    with tempfile.TemporaryDirectory() as folder:
        options = RunOptions(backend=backend, library=Path(folder, "library.sqlite"))
        known = library_winners(Library())
        merge(Library(options.library), [Contents(known, [])])
        chosen = run_cases("check", cases, options).cases
        if unfinished := [row.name for row in chosen if row.status != "ok"]:
            raise SystemExit(f"these problems have no kernel: {', '.join(unfinished)}")
        # An asked kernel runs in the final, so dispatch's choice and the winner are timed in turns.
        asked = [AskedKernel(backend, row.kernel, tuple(sorted(row.config.items()))) for row in chosen]
        run = run_cases("tune", [replace(c, asked=a) for c, a in zip(cases, asked, strict=True)], options)
    shares = {row.name: row.time_us / row.space_us for row in run.cases}
    worst = min(shares, key=shares.get)
    print(f"{run.device.name}, with {len(known)} winners in the library: {len(shares)} problems")
    print(f"Of the tuned speed: {geometric_mean(shares.values()):.1%}; worst {shares[worst]:.1%} ({worst})")


if __name__ == "__main__":
    main()
