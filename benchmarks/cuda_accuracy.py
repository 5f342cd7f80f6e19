"""float32 on a GPU beside cuBLAS: the error on hard data, and the speed on data that tests the guard.

    python benchmarks/cuda_accuracy.py [INPUT...]

Runs what dispatch picks, so tune first. Exits with 1 if an error is over its limit.
"""

import argparse
from collections.abc import Callable
from statistics import geometric_mean

import torch

import tilewright as tw
from tilewright.backends import find_device
from tilewright.backends.cuda.measure.timer import CudaTimer
from tilewright.formats.loading import load_cases
from tilewright.formats.selection import Selection
from tilewright.problem.case import Case

Pair = tuple[torch.Tensor, torch.Tensor]  # M×K and K×N.
ERROR_FLOOR = 3e-7
LARGE_FLOPS = 20e9


def normal(m: int, n: int, k: int) -> Pair:
    return torch.randn(m, k, device="cuda"), torch.randn(k, n, device="cuda")


def positive(m: int, n: int, k: int) -> Pair:
    return torch.rand(m, k, device="cuda"), torch.rand(k, n, device="cuda")


def wide_range(m: int, n: int, k: int) -> Pair:
    a, b = (x * torch.exp2(torch.randint_like(x, -40, 41)) for x in normal(m, n, k))
    return a, b


def cancelling(m: int, n: int, k: int) -> Pair:
    """The second half of K undoes the first to one part in 1,000."""
    (a, b), half = normal(m, n, k), k // 2
    a[:, half : 2 * half] = a[:, :half]
    b[half : 2 * half] = -b[:half] * (1 + 1e-3 * torch.randn_like(b[:half]))
    return a, b


def activations(m: int, n: int, k: int) -> Pair:
    """In both factors: half zeros, 0.1% of the values times 1,000, and 0.01% near 1e-12."""

    def spiked(x: torch.Tensor) -> torch.Tensor:
        draw = torch.rand_like(x)
        return x * torch.where(draw < 1e-4, 1e-12, torch.where(draw < 1.1e-3, 1e3, (draw < 0.5).float()))

    a, b = map(spiked, normal(m, n, k))
    return a, b


def full_range(m: int, n: int, k: int) -> Pair:
    """Large values meet only small ones, so every output depends on what an f16 split would lose."""
    a, b = normal(m, n, k)
    scales = torch.where(torch.arange(k, device="cuda") % 2 == 0, 1e10, 1e-10)
    return a * scales, b / scales[:, None]


def non_finite(m: int, n: int, k: int) -> Pair:
    """An Inf in every row of A."""
    a, b = normal(m, n, k)
    a[:, k // 2] = torch.inf
    return a, b


def calls(case: Case, pair: Pair) -> tuple[Callable[[], torch.Tensor], Callable[[], torch.Tensor]]:
    """Ours and cuBLAS's, on the same tensors in the case's layout. Both add a bias of zeros if it has one."""
    signature = case.signature
    a, b = (
        x.T.contiguous() if transposed else x.contiguous()
        for x, transposed in zip(pair, (signature.trans_a, signature.trans_b), strict=True)
    )
    left, right = a.T if signature.trans_a else a, b.T if signature.trans_b else b
    bias = signature.bias and torch.zeros(signature.bias.shape, device="cuda")
    ours, theirs = (torch.empty(len(left), right.shape[1], device="cuda") for _ in range(2))

    def peer() -> torch.Tensor:
        return (
            torch.mm(left, right, out=theirs) if bias is None else torch.addmm(bias, left, right, out=theirs)
        )

    return lambda: tw.gemm(a, b, bias, trans_a=signature.trans_a, trans_b=signature.trans_b, out=ours), peer


def errors(case: Case, pair: Pair) -> list[float]:
    exact = pair[0].double() @ pair[1].double()
    return [float((call() - exact).norm() / exact.norm()) for call in calls(case, pair)]


def biases(case: Case, pair: Pair) -> list[float]:
    """The share by which results are too large on average."""
    exact = pair[0].double() @ pair[1].double()
    return [float(((call() - exact) * exact).sum() / exact.square().sum()) for call in calls(case, pair)]


def sizes(case: Case) -> tuple[int, int, int]:
    return case.lowered.m, case.lowered.n, case.lowered.k or 0


def report_errors(cases: list[Case]) -> bool:
    kinds = (normal, positive, wide_range, cancelling, activations, full_range)
    print("Relative Frobenius error against float64, ours / cuBLAS's\n")
    print("| M×N×K |", " | ".join(kind.__name__ for kind in kinds), "|\n" + "|---" * (len(kinds) + 1) + "|")
    shares: dict[str, list[float]] = {kind.__name__: [] for kind in kinds}
    for case in cases:
        row = [errors(case, kind(*sizes(case))) for kind in kinds]
        print(
            "|", "×".join(map(str, sizes(case))), "|", " | ".join(f"{o:.1e} / {t:.1e}" for o, t in row), "|"
        )
        for kind, (ours, theirs) in zip(kinds, row, strict=True):
            shares[kind.__name__].append(ours / max(2 * theirs, ERROR_FLOOR))
    print(f"\nLargest share of the limit, which is twice cuBLAS's error or {ERROR_FLOOR}:")
    print(", ".join(f"{name} {max(values):.2f}" for name, values in shares.items()))
    largest = max(cases, key=lambda case: case.problem.flops)
    ours, theirs = biases(largest, normal(*sizes(largest)))
    print(f"Bias of the largest case on normal data: {ours:.1e} / {theirs:.1e}")
    return all(share <= 1 for values in shares.values() for share in values)


def report_speeds(cases: list[Case]) -> None:
    timer = CudaTimer(find_device("cuda"))
    names = ("activations / normal", "full range / cuBLAS", "Inf in every row / cuBLAS")
    print("\nSpeed\n\n| M×N×K |", " | ".join(names), "|\n|---|---|---|---|")
    rows = []
    for case in cases:
        m, n, k = sizes(case)
        sets = range(timer.sets_needed(4 * (m * k + k * n + m * n)))
        made = [
            [calls(case, pair if index == 0 else (pair[0].clone(), pair[1].clone())) for index in sets]
            for pair in (kind(m, n, k) for kind in (normal, activations, full_range, non_finite))
        ]
        contenders = [[ours for ours, _ in kind] for kind in made] + [[peer for _, peer in made[2]]]
        plain, spiked, full, infinite, peer = (t.median_us for t in timer.time_interleaved(contenders))
        rows.append((plain / spiked, peer / full, peer / infinite))
        print(f"| {m}×{n}×{k} |", " | ".join(f"{ratio:.2f}" for ratio in rows[-1]), "|")
    large = [row for case, row in zip(cases, rows, strict=True) if case.problem.flops > LARGE_FLOPS]
    print("\nGeometric mean and worst case:")
    for label, chosen in (("all", rows), ("above 20 GFLOP", large)):
        for name, ratios in zip(names, zip(*chosen, strict=True), strict=False):
            print(f"{label}, {name}: {geometric_mean(ratios):.2f}, {min(ratios):.2f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="*", default=["gemm"])
    loaded = load_cases(parser.parse_args().inputs, Selection()).cases
    cases = [c for c in loaded if c.problem.dtype.name == "float32" and len(c.lowered.out.shape) == 2]
    cases = [case for case in cases if case.problem.flops]
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.manual_seed(0)
    print(torch.cuda.get_device_name(), end="\n\n")
    accurate = report_errors(cases)
    report_speeds(cases)
    return 0 if accurate else 1


if __name__ == "__main__":
    raise SystemExit(main())
