"""A run's speed against the peer, in one figure for each operator and type, and for a whole log."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from tilewright.tuning.results import CaseResult


@dataclass(frozen=True, slots=True)
class Summary:
    op: str
    dtype: str | None  # None stands for all of the operator's types together.
    packed: bool
    cases: int
    compared: int  # The cases that have both a time and a peer's time. The figures cover only these.
    geometric_mean: float
    worst: float
    worst_case: str


@dataclass(frozen=True, slots=True)
class Workload:
    """Each case's time, times its calls. Both sums cover the same calls."""

    calls: int
    calls_left_out: int  # Their cases lack a time, or lack the peer's where others have it.
    time_us: float | None
    peer_us: float | None


def workload_of(cases: Sequence[CaseResult]) -> Workload | None:
    if not (listed := [case for case in cases if case.calls is not None]):
        return None
    timed = [(case.calls or 0, case.time_us, case.peer_us or 0.0) for case in listed if case.time_us]
    covered = [entry for entry in timed if entry[2]] or timed
    calls = sum(case.calls or 0 for case in listed)
    return Workload(
        calls,
        calls - sum(count for count, _, _ in covered),
        sum(count * ours for count, ours, _ in covered) or None,
        sum(count * peers for count, _, peers in covered) or None,
    )


def speedup(ours_us: float | None, other_us: float | None) -> float | None:
    return other_us / ours_us if ours_us and other_us else None


def summarize(cases: Sequence[CaseResult]) -> list[Summary]:
    summaries = []
    for op, packed in dict.fromkeys((case.op, case.packed) for case in cases):
        group = [case for case in cases if (case.op, case.packed) == (op, packed)]
        dtypes: list[str | None] = list(dict.fromkeys(case.dtype for case in group))
        for dtype in dtypes if len(dtypes) == 1 else [*dtypes, None]:
            members = [case for case in group if dtype in (None, case.dtype)]
            speeds = [(speed, c.name) for c in members if (speed := speedup(c.time_us, c.peer_us))]
            if speeds:
                mean = geometric_mean(speed for speed, _ in speeds)
                summaries.append(Summary(op, dtype, packed, len(members), len(speeds), mean, *min(speeds)))
    return summaries
