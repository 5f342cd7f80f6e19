"""How long a large suite takes to load, and what it costs to refuse a file that is past a limit.

    python benchmarks/input_limits.py

Each refusal is a whole `tilewright show`, with its start. Exits with 1 if a target is missed.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

MOST_SECONDS, MOST_MEGABYTES, MOST_SECONDS_TO_LOAD = 2, 200, 3
TENSILE = "BenchmarkProblems:\n  - - {OperationType: GEMM, DataType: s}\n"
LOAD = """
import sys, time
from tilewright.formats.loading import load_cases
from tilewright.formats.selection import Selection
start = time.perf_counter()
assert len(load_cases([sys.argv[1]], Selection()).cases) == 10_000
print(time.perf_counter() - start)
"""


def case(number: int, metric: str = "2 * args.M * args.N * dim(shapes.a, 1)") -> dict[str, object]:
    data = {"dtype": "float16", "dist": "normal", "scale": 0.2, "seed": number}
    return {
        "name": f"case-{number}",
        "preset": "model",
        "args": {"M": number + 1, "N": 256},
        "attrs": {"transB": 1},
        "inputs": {"a": {"shape": [number + 1, 512], **data}, "b": {"shape": [256, 512], **data}},
        "outputs": {"y": {"shape": [number + 1, 256], "dtype": "float16"}},
        "bench": {"metrics": [{"type": "gflops", "value": metric}]},
    }


def past_a_limit() -> Iterator[tuple[str, Iterator[str] | list[str]]]:
    """Each file in parts, since a child's peak memory starts from its parent's."""
    deep = "[" * 100 + "]" * 100
    yield "file size", (" " * 2**20 for _ in range(100))
    yield "lines", ["{", *["\n" * 2**20] * 30]
    for name, key in (("bench.json", "cases"), ("SHARK", "options")):
        yield f"{name}: values", [f'{{"{key}": [', *["{}," * 2**18] * 40]
        yield f"{name}: nesting", [f'{{"{key}": ', "[" * 10**6]
        yield f"{name}: nesting, late", [f'{{"{key}": [', "{}," * 700_000, deep, "]}"]
        yield (
            f"{name}: nesting, late, in a fence",
            [f'```\n{{"{key}": [', "{},\n" * 700_000, deep, ",]}\n```"],
        )
    yield "expression length", [json.dumps({"cases": [case(0, "1+" * 10**6 + "1")]})]
    yield "expression depth", [json.dumps({"cases": [case(0, "-" * 1900 + "1")]})]
    yield "YAML: size", [TENSILE, *[f"# {'x' * 1000}\n" * 1000] * 30]
    yield "YAML: lines", [TENSILE, "  - 1\n" * 600_000]
    yield "YAML: values", [TENSILE, "  - [1, 2, 3, 4, 5, 6, 7, 8, 9]\n" * 49_000]
    yield "YAML: nesting", [TENSILE, "  - ", "[" * 10**6]
    laughs = (f"  - &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(60))
    yield "YAML: aliases", [TENSILE, "  - &a0 [x]\n", *laughs]


def refusal(path: Path) -> tuple[float, float, str]:
    start, command = time.perf_counter(), [sys.executable, "-m", "tilewright", "show", str(path)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr is not None
        message = process.stderr.read()
        _, _, usage = os.wait4(process.pid, 0)
    return time.perf_counter() - start, usage.ru_maxrss / 1000, message.removeprefix(f"error: {path}: ")


def main() -> int:
    misses = 0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input")
        for name, parts in past_a_limit():
            with path.open("w") as file:
                file.writelines(parts)
            seconds, megabytes, message = refusal(path)
            missed = seconds > MOST_SECONDS or megabytes > MOST_MEGABYTES or "limit" not in message
            misses += missed
            print(
                f"{name:38} {seconds:4.1f} s {megabytes:4.0f} MB {'MISSED ' * missed} {message.strip()[:70]}"
            )
        path.write_text(json.dumps({"cases": list(map(case, range(10_000)))}, indent=2))
        seconds = float(subprocess.check_output([sys.executable, "-c", LOAD, str(path)]))
        print(f"10,000 cases ({path.stat().st_size / 1e6:.1f} MB) load in {seconds:.1f} s")
    return 1 if misses or seconds > MOST_SECONDS_TO_LOAD else 0


if __name__ == "__main__":
    sys.exit(main())
