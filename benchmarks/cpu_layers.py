"""Transformer layers with 1 to 4,096 rows on `cpu`, beside the fastest correct peer.

python benchmarks/cpu_layers.py [f32|bf16|int8]... [--tuned] [--packed] [--each]
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

from tilewright.formats.shorthand import gemm, matmul_integer
from tilewright.problem.case import Case
from tilewright.tuning.options import RunOptions
from tilewright.tuning.run import run_cases

# N and K, in BERT-base and in a language model with a billion parameters.
LAYERS = ((768, 768), (3072, 768), (2048, 8192))
ROWS = (1, 8, 32, 128, 512, 4096)
MOST_FLOPS = 25e9


def cases_of(dtype: str, packed: bool) -> list[Case]:
    sizes = [(m, n, k) for n, k in LAYERS for m in ROWS if 2 * m * n * k <= MOST_FLOPS]
    cases = [matmul_integer("s8s8", *x) if dtype == "int8" else gemm(dtype, *x, "nt") for x in sizes]
    return [replace(case, signature=replace(case.signature, packed=packed)) for case in cases]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dtypes", nargs="*", default=["f32", "bf16", "int8"])
    for flag in ("--tuned", "--packed", "--each"):
        parser.add_argument(flag, action="store_true")
    asked = parser.parse_args()
    for dtype in asked.dtypes:
        with tempfile.TemporaryDirectory() as folder:
            options = RunOptions(backend="cpu", library=Path(folder) / "empty.sqlite")
            run = run_cases("tune" if asked.tuned else "bench", cases_of(dtype, asked.packed), options)
        if lacking := [case for case in run.cases if not (case.time_us and case.peer_us)]:
            raise SystemExit(
                f"{lacking[0].name} is {lacking[0].status} and has no figure: {lacking[0].reason}"
            )
        gains = [case.peer_us / case.time_us for case in run.cases]
        untuned = [case.peer_us / (case.default_us or case.time_us) for case in run.cases]
        for case, gain, default in zip(run.cases, gains, untuned, strict=True) if asked.each else ():
            print(
                f"  {case.name}: {case.kernel} {case.time_us:.0f} µs, {gain:.2f}× {case.peer}; {default:.2f}×"
            )
        shown = [f"{geometric_mean(own):.2f}×, worst {min(own):.2f}×" for own in (gains, untuned)]
        print(f"{dtype} on {run.device.name}: {shown[0]}" + f"; untuned {shown[1]}" * asked.tuned, flush=True)


if __name__ == "__main__":
    main()
