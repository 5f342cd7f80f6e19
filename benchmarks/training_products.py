"""The products that training and simulation ask for, untuned, beside the peer.

python benchmarks/training_products.py [cpu|cuda] [GROUP...]

On `cpu`, the large sizes are quartered.
"""

import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from tilewright.formats.shorthand import gemm
from tilewright.problem.case import Case
from tilewright.problem.dtypes import FLOAT32
from tilewright.problem.signature import Layout, Signature
from tilewright.tuning.options import RunOptions
from tilewright.tuning.run import run_cases

BACKEND = sys.argv[1] if sys.argv[1:] else "cpu"
SHARE = 4 if BACKEND == "cpu" else 1
LARGE = ((8192, 1024, 4096), (8192, 4096, 1024), (1024, 4096, 8192), (4096, 4096, 4096))
LAYOUTS = ("nn", "nt", "tn")


def batch(count: int, side: int) -> Case:
    layout = Layout.dense(FLOAT32, (count, side, side))
    return Case(f"{count}x{side}x{side}", Signature("MatMul", layout, layout))


GROUPS = {
    **{x: [gemm("f32", *(size // SHARE for size in sizes), x) for sizes in LARGE] for x in LAYOUTS},
    "narrow": [
        gemm("f32", width, width, rows // SHARE, "tn")
        for width, rows in ((32, 200_000), (64, 200_000), (128, 50_000), (256, 100_000))
    ],
    "batches": [
        batch(count // SHARE, side) for count, side in ((100_000, 3), (50_000, 9), (20_000, 16), (8000, 32))
    ],
    **{
        dtype: [gemm(dtype, *[side // SHARE] * 3, x) for side in (2048, 4096) for x in LAYOUTS]
        for dtype in ("complex64", "complex128")
    },
}


def main() -> None:
    names = sys.argv[2:] or list(GROUPS)
    with tempfile.TemporaryDirectory() as folder:
        options = RunOptions(backend=BACKEND, library=Path(folder) / "empty.sqlite")
        run = run_cases("bench", [case for name in names for case in GROUPS[name]], options)
    print(f"{run.device.name}\n\n| Group | Geometric mean | Each |\n|---|--:|---|")
    results = {case.name: case for case in run.cases}
    for name in names:
        own = [results[case.name] for case in GROUPS[name]]
        if lacking := [case for case in own if not (case.time_us and case.peer_us)]:
            raise SystemExit(
                f"{lacking[0].name} is {lacking[0].status} and has no figure: {lacking[0].reason}"
            )
        gains = [case.peer_us / case.time_us for case in own]
        print(f"| {name} | {geometric_mean(gains):.2f}× | {', '.join(f'{gain:.2f}' for gain in gains)} |")


if __name__ == "__main__":
    main()
