"""The products that serve language models of 0.5 to 70 billion parameters, on a GPU, beside PyTorch's.

python benchmarks/serving_layers.py [GROUP...] [--trials N] [--seconds S] [--each] [--other-models]

The cost model has seen none of these. Untuned is what a fresh install picks, timed beside the winner.
"""

import argparse
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

from tilewright.backends import backend_named, find_device
from tilewright.dispatch.choice import choose
from tilewright.formats.shorthand import gemm, scaled_float8
from tilewright.formats.suites import SUITES
from tilewright.library.store import Library
from tilewright.problem.asked import AskedKernel
from tilewright.problem.case import Case
from tilewright.problem.signature import Precision
from tilewright.tuning.options import RunOptions
from tilewright.tuning.run import run_cases

# N and K of attention's joined inputs and of feed-forward layers, in Qwen2.5-0.5B, and Llama 3 8B and 70B.
LAYERS = ((1152, 896), (9728, 896), (896, 4864), (6144, 4096), (4096, 14336), (10240, 8192), (8192, 28672))
# The same in Qwen3-0.6B, Qwen2.5-7B and Gemma 2 27B.
OTHER_LAYERS = (
    (4096, 1024),
    (6144, 1024),
    (1024, 3072),
    (4608, 3584),
    (3584, 18944),
    (8192, 4608),
    (4608, 36864),
)


def asking(precision: Precision, cases: list[Case]) -> list[Case]:
    return [
        replace(x, name=f"{x.name}-{precision}", signature=replace(x.signature, precision=precision))
        for x in cases
    ]


def four_bits(*rows: int) -> list[Case]:
    return [x for x in SUITES["matmul-nbits"]() if x.preset == "server" and x.lowered.m in rows]


def groups_of(weights: Sequence[tuple[int, int]]) -> dict[str, list[Case]]:
    def layers(rows: Iterable[int]) -> list[Case]:
        return [gemm("bf16", m, n, k, "nt") for m in rows for n, k in weights]

    def float8(rows: Iterable[int]) -> list[Case]:
        return [
            scaled_float8("e4m3", m, *x, block) for m in rows for x in weights[1::2] for block in (None, 128)
        ]

    return {
        "few": layers((1, 8, 32)),
        "many": layers((128, 512, 2048, 8192)),
        "float64": [
            gemm("f64", side, side, side, x) for side in (512, 1024, 2048, 4096) for x in ("nn", "nt")
        ],
        "fp8-few": float8((4, 16, 64)),
        "fp8-few-coarse": asking("fp8", float8((4, 16, 64))),
        "fp8-many": float8((256, 4096)),
        "fp8-many-coarse": asking("fp8", float8((256, 4096))),
        "grouped": SUITES["grouped"](),
        "invariant": asking("invariant", layers((1, 32, 512, 2048))),
        **{f"int4-{rows[0]}": four_bits(*rows) for rows in ((1,), (16,), (64,), (256, 4096))},
    }


def with_untuned_kernel(case: Case, empty: Library) -> Case:
    """An asked kernel runs in the final, so it and the winner are timed in turns."""
    chosen = choose(backend_named("cuda"), case.problem, find_device("cuda"), empty)
    return replace(case, asked=AskedKernel("cuda", chosen.family, chosen.settings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(groups_of(LAYERS)))
    parser.add_argument("--trials", type=int)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--each", action="store_true")
    parser.add_argument("--other-models", action="store_true")
    asked = parser.parse_args()
    groups = groups_of(OTHER_LAYERS if asked.other_models else LAYERS)
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "library.sqlite")
        options = RunOptions("cuda", trials=asked.trials, time_limit_s=asked.seconds, library=library)
        empty = Library(library)
        cases = [with_untuned_kernel(case, empty) for name in asked.groups for case in groups[name]]
        run = run_cases("tune", cases, options)
    results = {case.name: case for case in run.cases}
    for x in run.cases if asked.each else ():
        times = " ".join(f"{us or 0:.2f}" for us in (x.space_us, x.time_us, x.peer_us))
        print(x.name, x.status, times, x.peer, x.trials, x.kernel, x.config)
    print(f"{run.device.name}\n\n| Group | Untuned | Tuned | Peers |\n|---|--:|--:|---|")
    for name in asked.groups:
        own = [results[case.name] for case in groups[name]]
        if lacking := [x.name for x in own if not (x.time_us and x.space_us and x.peer_us)]:
            print(f"| {name} | no figure for {', '.join(lacking)} |")
            continue
        columns = [x.peer_us / x.space_us for x in own], [x.peer_us / x.time_us for x in own]
        cells = " | ".join(f"{geometric_mean(gains):.2f}×, {min(gains):.2f}×" for gains in columns)
        print(f"| {name} | {cells} | {', '.join(sorted({x.peer for x in own}))} |")


if __name__ == "__main__":
    main()
