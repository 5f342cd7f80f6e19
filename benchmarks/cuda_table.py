"""The cuda back end's speed table: tunes the suites, and sets each case beside its peer and its roofline.

    python benchmarks/cuda_table.py [INPUT...]

Trials that the library already holds are not repeated. Prints Markdown.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import geometric_mean

import torch

import tilewright as tw
from tilewright.backends import find_device
from tilewright.backends.cuda.measure.timer import CudaTimer
from tilewright.tuning.results import CaseResult

LARGE_FLOPS = 20e9
SQUARES = [(f"{side}x{side}x{side}", dtype) for dtype in ("f16", "bf16") for side in (4096, 8192)]
# The 16-bit tensor-core products that one product of each type costs.
PASSES = {"float32": 3, "float16": 1, "bfloat16": 1, "int8": 0.5, "uint8": 0.5}

GROUPS: dict[str, Callable[[CaseResult], bool]] = {
    "f32 Gemm": lambda case: case.op == "Gemm" and case.dtype == "float32",
    "f16 Gemm": lambda case: case.op == "Gemm" and case.dtype == "float16",
    "MatMulInteger": lambda case: case.op == "MatMulInteger" and not case.packed,
    "MatMulInteger, packed B": lambda case: case.op == "MatMulInteger" and case.packed,
    "Trilu": lambda case: case.op == "Trilu",
}


@dataclass(frozen=True)
class Peaks:
    bytes_per_us: float
    flops_per_us: float

    @classmethod
    def measure(cls) -> "Peaks":
        """A large copy, and a large bfloat16 product in cuBLAS."""
        timer, side = CudaTimer(find_device("cuda")), 8192
        source, target = torch.empty(2, 1 << 30, dtype=torch.uint8, device="cuda").random_()
        a, b, out = torch.randn(3, side, side, dtype=torch.bfloat16, device="cuda")
        copy = timer.time_trial([lambda: target.copy_(source)], None)
        product = timer.time_trial([lambda: torch.mm(a, b.T, out=out)], None)
        return cls(2 * len(source) / copy.median_us, 2 * side**3 / product.median_us)

    def floor_us(self, case: CaseResult) -> float:
        return max(case.bytes / self.bytes_per_us, PASSES.get(case.dtype, 0) * case.flops / self.flops_per_us)


def speed(case: CaseResult) -> float:
    if not (case.time_us and case.peer_us):
        raise SystemExit(f"{case.name} is {case.status} and has no figure: {case.reason or 'no peer ran'}")
    return case.peer_us / case.time_us


def summary(groups: dict[str, list[CaseResult]]) -> Iterator[str]:
    yield "| Cases | Count | Geometric mean | Worst | Default: geometric mean | Worst |"
    yield "|---|" + "--:|" * 5
    for title, cases in groups.items():
        tuned = [speed(case) for case in cases]
        default = [case.peer_us / case.default_us for case in cases if case.peer_us and case.default_us]
        figures = " | ".join(f"{geometric_mean(x):.2f}× | {min(x):.2f}×" for x in (tuned, default))
        yield f"| {title} | {len(cases)} | {figures} |"


def details(cases: list[CaseResult], peaks: Peaks) -> Iterator[str]:
    errors = all(case.dtype == "float32" and case.flops for case in cases)
    yield (
        "| Case | Kernel | µs | Rate | Against the peer | Of the roofline |"
        + " Error | Peer's error |" * errors
    )
    yield "|---|---|" + "--:|" * (4 + 2 * errors)
    for case in cases:
        time = case.time_us or 0
        rate = (
            f"{case.flops / time / 1e6:.3g} TFLOP/s" if case.flops else f"{case.bytes / time / 1e3:.0f} GB/s"
        )
        cells = [f"`{case.name}`" + " (warm)" * case.fits_cache, case.kernel, f"{time:.2f}", rate]
        cells += [f"{speed(case):.2f}×", f"{peaks.floor_us(case) / time:.0%}"]
        cells += [f"{case.error:.1e}", f"{case.peer_error:.1e}"] if errors else []
        yield f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="*", default=["gemm", "matmul-integer", "trilu"])
    inputs = parser.parse_args().inputs
    run = tw.tune(*inputs, backend="cuda")
    integer = [case.name for case in run.cases if case.op == "MatMulInteger"]
    cases = [
        *run.cases,
        *(tw.tune(*inputs, backend="cuda", case=integer, packed=True).cases if integer else ()),
    ]
    groups = {title: list(filter(belongs, cases)) for title, belongs in GROUPS.items()}
    groups["16-bit squares"] = [
        tw.tune(gemm=s, dtype=d, backend="cuda", trials=8).cases[0] for s, d in SQUARES
    ]
    groups = {title: members for title, members in groups.items() if members}
    large = [case for case in groups.get("f32 Gemm", ()) if case.flops > LARGE_FLOPS]
    peaks, device = Peaks.measure(), run.device

    print(f"{device.name}, driver {device.driver}, {device.compiler}, torch {torch.__version__}.")
    print(f"Tuning {len(run.cases)} cases took {run.seconds:.0f} s.")
    print(f"Roofline: {peaks.bytes_per_us / 1e6:.2f} TB/s; {peaks.flops_per_us / 1e6:.0f} 16-bit TFLOP/s.\n")
    print(*summary(groups | ({"f32 Gemm above 20 GFLOP": large} if large else {})), sep="\n")
    for title, members in groups.items():
        print(f"\n## {title}\n", *details(members, peaks), sep="\n")


if __name__ == "__main__":
    main()
