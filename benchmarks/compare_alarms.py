"""How often `compare` raises a false alarm, and how many planted slowdowns it catches.

    for run in 1 2 3; do tilewright bench gemm matmul-integer trilu --json $run.json; done
    python benchmarks/compare_alarms.py 1.json 2.json 3.json

Every ordered pair of results is compared. Then each case in turn is made slower in the second result, alone.
"""

import argparse
from collections import Counter
from dataclasses import replace
from itertools import permutations
from pathlib import Path

from tilewright.report.changes import changes
from tilewright.report.saved import SavedRun, read_result


def planted_verdicts(old: SavedRun, new: SavedRun, threshold: float, slowdown: float) -> Counter[str]:
    verdicts = Counter[str]()
    for place, case in enumerate(new.cases):
        if case.time_us:
            slowed = replace(case, time_us=case.time_us * (1 + slowdown))
            planted = replace(new, cases=(*new.cases[:place], slowed, *new.cases[place + 1 :]))
            verdicts[changes(old, planted, threshold).cases[place].verdict] += 1
    return verdicts


def shares(verdicts: Counter[str]) -> str:
    return ", ".join(f"{n} {name} ({n / verdicts.total():.1%})" for name, n in verdicts.most_common())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--threshold", type=float, default=5, help="percent, as for compare")
    parser.add_argument("--slowdown", type=float, default=10, help="percent")
    given = parser.parse_args()
    runs, threshold = [read_result(path) for path in given.results], given.threshold / 100
    if len(runs) < 2:
        parser.error("give at least two results")
    pairs = list(permutations(runs, 2))
    found = [changes(old, new, threshold) for old, new in pairs]
    planted = [planted_verdicts(old, new, threshold, given.slowdown / 100) for old, new in pairs]
    print(f"{runs[0].device.name}: an alarm in {sum(x.regressions > 0 for x in found)} of {len(pairs)} pairs")
    print("as measured:", shares(Counter(case.verdict for x in found for case in x.cases)))
    print(f"{given.slowdown:g}% slower:", shares(sum(planted, Counter())))


if __name__ == "__main__":
    main()
