"""Shapes near those of the suites but in none of them, tuned on `cuda` beside the peer.

    python benchmarks/cuda_nearby.py

Prints Markdown.
"""

from tilewright.formats.shorthand import gemm, matmul_integer, trilu
from tilewright.tuning.options import RunOptions
from tilewright.tuning.run import run_cases

CASES = [
    gemm("f32", 3000, 3000, 3000),
    gemm("f32", 1536, 5120, 2560, "nt", bias=True),
    gemm("f32", 777, 1111, 901),
    gemm("f32", 96, 2304, 768, "nt", bias=True),
    gemm("f32", 3, 6144, 3072, "nt"),
    gemm("f16", 384, 3584, 1792, "nt", bias=True),
    gemm("f16", 1501, 1283, 1027),
    gemm("f16", 12, 5120, 2560, "nt"),
    matmul_integer("u8s8", 768, 3072, 2304, "zp"),
    matmul_integer("s8s8", 48, 5120, 2560, "zp-columns"),
    trilu("f32", (6, 1537, 1537), "lower"),
    trilu("f16", (3000, 5000), "upper", 7),
]


def main() -> None:
    run = run_cases("tune", CASES, RunOptions(backend="cuda"))
    print(f"{run.device.name}\n\n| Case | Kernel | µs | Against the peer |\n|---|---|--:|--:|")
    for case in run.cases:
        if not (case.time_us and case.peer_us):
            raise SystemExit(f"{case.name} is {case.status} and has no figure: {case.reason}")
        print(f"| `{case.name}` | {case.kernel} | {case.time_us:.2f} | {case.peer_us / case.time_us:.2f}× |")


if __name__ == "__main__":
    main()
