"""How long a large suite and a long log take to load, and what it costs to refuse a file past a limit.

    python benchmarks/input_limits.py

Each log and each refusal is a whole `tilewright show`, with its start. Exits with 1 if a target is missed.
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
MOST_SECONDS_FOR_A_LOG, LOG_LINES, LOG_SHAPES = 10, 10**6, 500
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


def log_lines(number: int) -> dict[str, str]:
    """One line of each kind of log. As in real ones, times and addresses make each line differ."""
    m, address = number % LOG_SHAPES + 1, f"0X7F{number:08X}"
    layouts = {"A": (64, m), "B": (64, 32), "C": (m, 32), "D": (m, 32)}
    return {
        "cuBLASLt": f"[2025-01-01 10:00:{number % 60:02}][cublasLt][7][Trace][cublasLtMatmul] "
        + "".join(
            f"{x}={address} {x}desc=[type=R_16F rows={r} cols={c} ld={r}] " for x, (r, c) in layouts.items()
        )
        + "computeDesc=[computeType=COMPUTE_32F scaleType=R_32F transa=OP_T] algo=[algoId=21] beta=0",
        "rocblas-bench": f"[{number}] ./rocblas-bench -f gemm -r f32_r --transposeA T --transposeB N -m {m} "
        f"-n 32 -k 64 --alpha 1 --lda 64 --ldb 64 --beta 0 --ldc {m}",
        "oneDNN": "onednn_verbose,v1,primitive,exec,cpu,matmul,gemm:jit,undef,src:f32::blocked:ab::f0 "
        f"wei:f32::blocked:ba::f0 dst:f32::blocked:ab::f0,,,{m}x64:64x96,0.{number}",
        "TunableOp": f"GemmTunableOp_float_TN,tn_{m}_32_64_ld_64_64_{m}",
        "benchdnn": f"--reset --wtag=ba {m}x64:64x96",
        "table": f"{m},96,64",
    }


def read_logs(path: Path) -> int:
    """Returns how many miss a target."""
    misses, result = 0, path.with_name("result.json")
    stretch = list(map(log_lines, range(20_000)))
    for kind in stretch[0]:
        with path.open("w") as file:
            file.write("M,N,K\n" * (kind == "table"))
            file.writelines(f"{stretch[n % len(stretch)][kind]}\n" for n in range(LOG_LINES))
        seconds, megabytes, _ = shown(path, "--json", str(result))
        calls = [case["calls"] for case in json.loads(result.read_text())["cases"]]
        is_right = calls == [LOG_LINES // LOG_SHAPES] * LOG_SHAPES
        missed = seconds > MOST_SECONDS_FOR_A_LOG or megabytes > MOST_MEGABYTES or not is_right
        misses += missed
        name = f"{kind}: {LOG_LINES:,} lines, {path.stat().st_size / 1e6:.0f} MB"
        print(f"{name:38} {seconds:4.1f} s {megabytes:4.0f} MB {'MISSED' * missed}")
    return misses


def shown(path: Path, *options: str) -> tuple[float, float, str]:
    start, command = time.perf_counter(), [sys.executable, "-m", "tilewright", "show", str(path), *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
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
            seconds, megabytes, message = shown(path)
            missed = seconds > MOST_SECONDS or megabytes > MOST_MEGABYTES or "limit" not in message
            misses += missed
            print(
                f"{name:38} {seconds:4.1f} s {megabytes:4.0f} MB {'MISSED ' * missed} {message.strip()[:70]}"
            )
        misses += read_logs(path)
        path.write_text(json.dumps({"cases": list(map(case, range(10_000)))}, indent=2))
        seconds = float(subprocess.check_output([sys.executable, "-c", LOAD, str(path)]))
        print(f"10,000 cases ({path.stat().st_size / 1e6:.1f} MB) load in {seconds:.1f} s")
    return 1 if misses or seconds > MOST_SECONDS_TO_LOAD else 0


if __name__ == "__main__":
    sys.exit(main())
