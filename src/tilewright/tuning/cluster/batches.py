"""Cutting a run into tasks. All cases of a problem are in one, so one device times all its leaders."""

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.kernel.backend import Backend
from tilewright.kernel.device import Device
from tilewright.problem.case import Case
from tilewright.problem.problem import Problem
from tilewright.tuning.budget import expected_effort
from tilewright.tuning.options import RunOptions

# In expected seconds. A task starts its own worker and compilers, and one that is lost waits for a device.
_SHORTEST_S = 30.0
_LONGEST_S = 600.0


@dataclass(frozen=True, slots=True)
class Batch:
    cases: Mapping[int, Case]  # By their place in the run.
    expected_s: float


def cut_into_batches(
    cases: Mapping[int, Case], device: Device, backend: Backend, devices: int, options: RunOptions
) -> list[Batch]:
    """Neighbours in the input stay together, as they share compiled kernels and learn from each other."""
    by_problem: dict[Problem, dict[int, Case]] = {}
    for place, case in cases.items():
        by_problem.setdefault(case.problem, {})[place] = case
    problems = [
        Batch(group, expected_effort(list(group.values()), device, backend, options.trials).total_s)
        for group in by_problem.values()
    ]
    # A task shares out all the time that is left, so under a limit none may have to wait for another.
    one_round = devices == 1 or options.time_limit_s is not None
    left_s, batches = sum(problem.expected_s for problem in problems), list[Batch]()
    problems.reverse()
    while problems:
        # Each round takes half of what is left, so the last tasks are short, and devices finish together.
        last = one_round or left_s / devices < 2 * _SHORTEST_S
        round_s = left_s if last else min(left_s / 2, devices * _LONGEST_S)
        for free in range(devices, 0, -1):
            if problems:
                everything = last and free == 1
                batch = _take(problems, float("inf") if everything else round_s / free, spare=free - 1)
                batches.append(batch)
                round_s, left_s = round_s - batch.expected_s, left_s - batch.expected_s
    return sorted(batches, key=lambda batch: -batch.expected_s)


def _take(problems: list[Batch], target_s: float, spare: int) -> Batch:
    """From the end: at least one, and no more than leaves `spare`."""
    taken = [problems.pop()]
    seconds = taken[0].expected_s
    while len(problems) > spare and seconds + problems[-1].expected_s / 2 < target_s:
        taken.append(problems.pop())
        seconds += taken[-1].expected_s
    return Batch({place: case for problem in taken for place, case in problem.cases.items()}, seconds)
