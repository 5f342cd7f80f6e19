"""A Tensile config on every back end, from an empty library, beside the vendor's BLAS.

    python benchmarks/tensile_speed.py CONFIG [--backend NAME]... [--keep DIR]

cuda and cpu search their own spaces, and webgpu times every kernel of the file. All ratios to cuBLAS use the
times that this run took of it on cuda. Prints Markdown, each back end's as soon as it ends.
"""

import argparse
import tempfile
from collections.abc import Mapping
from pathlib import Path

import tilewright as tw

BACKENDS = ("cuda", "cpu", "webgpu")
LEAST_RATIO = {"cuda": 2.0, "webgpu": 0.7}  # To cuBLAS, for every size.
MOST_EXTRA_COST = 0.10  # On cuda: per FLOP, of any size over the cheapest.
MOST_EXHAUSTIVE_S = 8 * 60


def report(result: tw.RunResult, blas_us: Mapping[str, float]) -> list[bool]:
    """Prints one back end's table, and gives whether each of its targets was met."""
    backend, timed = result.device.backend, [case for case in result.cases if case.time_us]
    costs = {case.name: case.time_us / case.flops for case in timed}
    ratios = {case.name: blas_us[case.name] / case.time_us for case in timed if case.name in blas_us}
    print(f"\n## {backend}: {result.device.name}, {result.device.compiler}, {result.seconds:.0f} s\n")
    print(
        "| Case | Trials | µs | TFLOP/s | Peer | To cuBLAS | Useful | Last wave | Kernel |",
        "|---" * 9 + "|",
        sep="\n",
    )
    for case in timed:
        cells = (
            *(case.name, case.trials, f"{case.time_us:.1f}", f"{case.flops / case.time_us / 1e6:.3g}"),
            f"{case.peer} {case.peer_us:.1f} µs" if case.peer else "",
            f"{ratios[case.name]:.2f}×" if case.name in ratios else "",
            *("" if share is None else f"{share:.0%}" for share in (case.tile_useful, case.last_wave_full)),
            f"{case.kernel} {case.solution or case.config}",
        )
        print("|", " | ".join(map(str, cells)), "|")
    notes = [*result.notices, *(note for case in result.cases for note in (*case.notes, case.reason) if note)]
    print("", *(f"- {note}" for note in dict.fromkeys(notes)), sep="\n")

    rejected = any(notice.startswith("candidates recorded as") for notice in result.notices)
    targets = {
        "every size is tuned, and no kernel fails its check": len(timed) == len(result.cases) and not rejected
    }
    if backend in LEAST_RATIO and ratios:
        worst = min(ratios.values())
        targets[f"at least {LEAST_RATIO[backend]}× cuBLAS ({worst:.2f}×)"] = worst >= LEAST_RATIO[backend]
    if backend == "cuda" and costs:
        extra = max(costs.values()) / min(costs.values()) - 1
        targets[f"at most {MOST_EXTRA_COST:.0%} more per FLOP ({extra:.0%})"] = extra <= MOST_EXTRA_COST
    if backend == "webgpu":
        targets[f"exhaustive in {MOST_EXHAUSTIVE_S} s ({result.seconds:.0f} s)"] = (
            result.seconds <= MOST_EXHAUSTIVE_S
        )
    print(
        *(f"- {'met' if met else 'MISSED'}: {target}" for target, met in targets.items()),
        sep="\n",
        flush=True,
    )
    return list(targets.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("config")
    parser.add_argument("--backend", action="append", choices=BACKENDS, help="Only this one. Repeatable.")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="An existing folder for each run's JSON.")
    arguments = parser.parse_args()

    blas_us: dict[str, float] = {}
    met = []
    with tempfile.TemporaryDirectory() as folder:
        for backend in (name for name in BACKENDS if name in (arguments.backend or BACKENDS)):
            try:
                result = tw.tune(
                    arguments.config,
                    backend=backend,
                    exhaustive=backend == "webgpu",
                    library=Path(folder, "library.sqlite"),
                    json=arguments.keep and arguments.keep / f"tensile-{backend}.json",
                )
            except tw.UnsupportedError as error:
                print(f"\n## {backend}: not measured: {error}")
                met.append(False)
                continue
            if backend == "cuda":
                blas_us = {case.name: case.peer_us for case in result.cases if case.peer_us}
            met += report(result, {} if backend == "cpu" else blas_us)
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
