"""Tuning the products that a program has met. The winners go to the library, as those of `plan` do."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod

import torch

from tilewright.kernel.device import Device
from tilewright.plan.run import importance_of
from tilewright.problem.case import Case
from tilewright.problem.errors import InputError
from tilewright.torch.contests import Contest
from tilewright.torch.fused import device_at
from tilewright.torch.overrides import MODES, RACED
from tilewright.torch.records import RECORDS
from tilewright.tuning.options import RunOptions, parse_duration
from tilewright.tuning.results import CaseResult
from tilewright.tuning.run import run_cases

_MOST_TUNED_APART = 4  # Row counts of one product. Of more, only the range counts.


def tune_met(trials: int | None, time_limit: str | float | None) -> list[CaseResult]:
    limit_s = parse_duration(time_limit) if isinstance(time_limit, str) else time_limit
    options = RunOptions(trials=trials, time_limit_s=limit_s)
    met = [entry for record in list(RECORDS.values()) for entry in record.rows_met()]
    # The first length that a model meets has a graph of its own, and belongs to the range all the same.
    by_weight = defaultdict(set)
    for contest, rows in met:
        own = contest.variants[0].case.signature
        by_weight[own.b].update(rows or [prod(own.a.shape[:-1])])
    wanted = [
        (contest, _covering(by_weight[contest.variants[0].case.signature.b]) if rows else [None])
        for contest, rows in met
    ]
    wanted += [(cohort.contest, [None]) for mode in MODES for cohort in mode.cohorts.values()]
    if not wanted:
        raise InputError(
            "there is nothing to tune: neither a compiled graph nor enable() has met a product that we could "
            "run; call the model first, and see tilewright.torch.explain()"
        )
    results = tune_contests(wanted, options)
    # The old graphs leave to PyTorch what we may now win, and their CUDA graphs hold the old kernels.
    torch.compiler.reset()
    RACED.forget()
    return results


def tune_contests(
    wanted: Iterable[tuple[Contest, Sequence[int | None]]], options: RunOptions | None = None
) -> list[CaseResult]:
    """Each variant of each contest, at those row counts. None is the traced call's."""
    by_place: dict[torch.device, list[Case]] = {}
    for contest, counts in wanted:
        cases = by_place.setdefault(contest.device, [])
        cases += [variant.case_at(rows) for rows in counts for variant in contest.variants]
    options, results = options or RunOptions(), list[CaseResult]()
    if options.time_limit_s and by_place:
        options = replace(options, time_limit_s=options.time_limit_s / len(by_place))
    for place, cases in by_place.items():
        results += _tuned(cases, device_at(place), options)
    return results


def _tuned(cases: Sequence[Case], device: Device, options: RunOptions) -> Sequence[CaseResult]:
    importance = importance_of(Counter(case.problem for case in cases), device)
    distinct = {case.problem: replace(case, importance=importance[case.problem]) for case in cases}
    run = run_cases(
        "tune", list(distinct.values()), replace(options, backend=device.backend, device=device.index)
    )
    if run.interrupted:
        raise KeyboardInterrupt
    return run.cases


def _covering(met: set[int]) -> Sequence[int | None]:
    """The ends of their range and the powers of two between, whose winners guide the sizes near them."""
    fewest, most = min(met), max(met)
    powers = (1 << n for n in range(fewest.bit_length(), most.bit_length()))
    return sorted({fewest, *powers, most, *(met if len(met) <= _MOST_TUNED_APART else ())})
