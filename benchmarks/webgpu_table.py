"""The webgpu back end's speed tables, from the results of `tune`. Prints Markdown.

    TILEWRIGHT_WEBGPU=wgpu tilewright tune SUITE... --backend webgpu --json result.json
    python benchmarks/webgpu_table.py result.json...

The gain over the upstream defaults needs suites that name their tunables.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean

from tilewright.library.rows import DeviceModel
from tilewright.report.saved import read_result
from tilewright.report.summary import speedup
from tilewright.tuning.results import CaseResult

GROUPS: dict[str, Callable[[CaseResult], bool]] = {
    "Gemm above 1 GFLOP": lambda case: case.op == "Gemm" and case.flops > 1e9,
    "Smaller Gemm": lambda case: case.op == "Gemm" and case.flops <= 1e9,
    "MatMulInteger": lambda case: case.op == "MatMulInteger",
    "Trilu": lambda case: case.op == "Trilu",
}
LARGE_FLOPS = 20e9
ROUND, NEAR = 256, 2  # A cliff's sizes are this near to those of a case whose sizes are all round.


def figures(ratios: Sequence[float | None]) -> str:
    known = [ratio for ratio in ratios if ratio]
    if not known:
        return " | "
    count = f" ({len(known)} cases)" * (len(known) < len(ratios))
    return f"{geometric_mean(known):.2f}×{count} | {min(known):.2f}×"


def summary(cases: Sequence[CaseResult]) -> Iterator[str]:
    yield "| Cases | Count | Against the peer | Worst | Over upstream's defaults | Worst | Over our default |"
    yield "|---|" + "--:|" * 6
    for title, belongs in GROUPS.items():
        if members := list(filter(belongs, cases)):
            peer = figures([speedup(case.time_us, case.peer_us) for case in members])
            upstream = figures([speedup(case.time_us, case.upstream_default_us) for case in members])
            default = geometric_mean(case.default_us / case.time_us for case in members)
            yield f"| {title} | {len(members)} | {peer} | {upstream} | {default:.2f}× |"


def sizes(case: CaseResult) -> tuple[int, ...]:
    return (case.m, case.n) if case.op == "Trilu" else (case.m, case.n, case.k)


def is_cliff(case: CaseResult, aligned: CaseResult) -> bool:
    gaps = [abs(own - other) for own, other in zip(sizes(case), sizes(aligned), strict=False)]
    alike = (case.op, case.dtype, case.batch) == (aligned.op, aligned.dtype, aligned.batch)
    return alike and 0 < max(gaps) <= NEAR and not any(size % ROUND for size in sizes(aligned))


def cliffs(cases: Sequence[CaseResult]) -> Iterator[str]:
    def cost(case: CaseResult) -> float:
        return case.time_us / (case.flops or case.batch * case.m * case.n)

    yield "| Case | Sizes | µs | Aligned | µs | More per element |"
    yield "|---|---|--:|---|--:|--:|"
    for case in cases:
        if twins := [other for other in cases if is_cliff(case, other)]:
            best = min(twins, key=cost)
            own, aligned = (f"{'×'.join(map(str, sizes(x)))} | {x.time_us:.1f}" for x in (case, best))
            yield f"| {case.op} {case.dtype} | {own} | {aligned} | {cost(case) / cost(best) - 1:.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    runs = list(map(read_result, parser.parse_args().results))
    cases, device = [case for run in runs for case in run.cases], runs[0].device
    if len({(DeviceModel.of(run.device), run.device.driver, run.device.compiler) for run in runs}) > 1:
        raise SystemExit("these results are from different devices or engines")
    if missing := [case.name for case in cases if not (case.time_us and case.default_us)]:
        raise SystemExit(f"these cases have no figure: {', '.join(missing)}")
    print(f"{device.name}, driver {device.driver}, {device.compiler}.\n", *summary(cases), sep="\n")
    if rates := [c.flops / c.time_us / 1e6 for c in cases if c.dtype == "float32" and c.flops > LARGE_FLOPS]:
        print(
            f"\nThe {len(rates)} float32 cases above 20 GFLOP: {geometric_mean(rates):.1f} TFLOP/s by "
            f"geometric mean, from {min(rates):.1f} to {max(rates):.1f}."
        )
    print("", *cliffs(cases), sep="\n")


if __name__ == "__main__":
    main()
