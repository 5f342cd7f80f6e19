"""How often each product was called, and what share of a run's budget that earns it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tilewright.formats.loaded import Refused
from tilewright.problem.case import Case
from tilewright.problem.problem import Problem

# Cases are loaded before there is a device, and only ratios matter: a call's cost is counted in bytes moved.
_FLOPS_PER_BYTE, _LAUNCH_BYTES = 50, 100_000


def calls_in(cases: Sequence[Case | Refused]) -> int:
    return sum(case.calls or 0 for case in cases)


def merged(cases: Sequence[Case | Refused]) -> list[Case | Refused]:
    """Equal calls are one case, also where each process of a program wrote its own file."""
    firsts: dict[object, Case | Refused] = {}
    for place, case in enumerate(cases):
        what = (case.signature, case.origin) if isinstance(case, Case) else replace(case, source="", calls=0)
        key = place if case.calls is None else (case.name, what)
        first = firsts.setdefault(key, case)
        if first is not case:
            firsts[key] = replace(first, calls=calls_in([first, case]))
    return list(firsts.values())


def weighed(cases: Sequence[Case], most: int | None) -> list[Case]:
    """Of the counted cases, the `most` that cost most. A search's gains fall off, hence the root."""
    costs = {case.name: _cost(case) for case in cases if case.calls is not None}
    lighter = set(sorted(costs, key=lambda name: -costs[name])[most:] if most else ())
    cases = [case for case in cases if case.name not in lighter]
    if all(case.calls in (None, 1) for case in cases):
        return cases  # A list with no repeats does not tell where the time is.
    totals: dict[Problem, float] = defaultdict(float)
    for case in cases:
        totals[case.problem] += costs.get(case.name, 0.0)
    largest = max(totals.values()) or 1.0
    return [
        case if case.calls is None else replace(case, importance=math.sqrt(totals[case.problem] / largest))
        for case in cases
    ]


def _cost(case: Case) -> float:
    return (case.calls or 0) * (max(case.problem.flops / _FLOPS_PER_BYTE, case.bytes_moved) + _LAUNCH_BYTES)
