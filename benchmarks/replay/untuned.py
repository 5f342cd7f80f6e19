"""How close an untuned call comes to its tuned speed, on seeded shapes that no library has seen.

    python benchmarks/replay/untuned.py cuda [--browser]

Dispatch may use the shipped winners and those of your library, which is copied and left as it is. With
`--browser`, the shapes are layers in floats and with 4-bit weights.
"""

import argparse
import tempfile
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import geometric_mean

from record import MOST_FLOPS, SEEDS, browser_cases, varied_cases

from tilewright.backends import backend_named, find_device
from tilewright.dispatch.choice import choose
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
    parser.add_argument("--browser", action="store_true")
    arguments = parser.parse_args()
    backend = arguments.backend
    drawn = browser_cases if arguments.browser else partial(varied_cases, MOST_FLOPS[backend])
    cases = list(islice(drawn(SEEDS["untuned"]), arguments.problems))
    with tempfile.TemporaryDirectory() as folder:
        options = RunOptions(backend=backend, library=Path(folder, "library.sqlite"))
        known = library_winners(Library())
        merge(Library(options.library), [Contents(known, [])])
        device, library = find_device(backend), Library(options.library)
        chosen = [choose(backend_named(backend), case.problem, device, library) for case in cases]
        # An asked kernel runs in the final, so dispatch's choice and the winner are timed in turns.
        asked = [AskedKernel(backend, own.family, own.settings) for own in chosen]
        run = run_cases("tune", [replace(c, asked=a) for c, a in zip(cases, asked, strict=True)], options)
    if unfinished := [row.name for row in run.cases if row.status != "ok"]:
        raise SystemExit(f"these problems have no kernel: {', '.join(unfinished)}")
    shares = {row.name: row.time_us / row.space_us for row in run.cases}
    worst = min(shares, key=shares.get)
    print(f"{run.device.name}, with {len(known)} winners in the library: {len(shares)} problems")
    print(f"Of the tuned speed: {geometric_mean(shares.values()):.1%}; worst {shares[worst]:.1%} ({worst})")
    print(*(f"{name} {share:.0%}" for name, share in shares.items()), sep="\n")


if __name__ == "__main__":
    main()
