"""One run of `plan`: tune each distinct problem of a model once, and give every operator its result."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from tilewright.backends import backend_named, find_device
from tilewright.kernel.asked import asked_candidate
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.row_counts import covering
from tilewright.plan.configs import Assignment, described, listed
from tilewright.plan.model import Model
from tilewright.plan.results import ModelCheck, Operator, PlanResult
from tilewright.problem.case import Case
from tilewright.problem.errors import UnsupportedError
from tilewright.problem.problem import Problem
from tilewright.tuning.options import RunOptions
from tilewright.tuning.results import CaseResult, describe
from tilewright.tuning.run import run_cases
from tilewright.tuning.site import Progress


def tune_model(
    model: Model,
    assignments: Mapping[int, Assignment],
    config: str | None,
    options: RunOptions,
    progress: Progress | None = None,
) -> PlanResult:
    device = find_device(options.backend, options.device, options.threads)
    counts = Counter(case.problem for case in model.operators)
    shorter = [part for case in model.operators for part in covering(case)[:-1]]
    importance = importance_of(counts + Counter(part.problem for part in shorter), device)
    cases = [
        replace(case, importance=importance[case.problem], asked=own.asked if own else None)
        for place, case in enumerate(model.operators)
        for own in [assignments.get(place)]
    ]
    firsts: dict[object, Case] = {}
    for case in (*cases, *(replace(part, importance=importance[part.problem]) for part in shorter)):
        firsts.setdefault(_kind(case), case)
    run = run_cases("tune", list(firsts.values()), options, progress)
    measured = dict(zip(firsts, run.cases, strict=True))
    rows = [_row(case, measured[_kind(case)], first=firsts[_kind(case)] is case) for case in cases]
    operators = tuple(
        Operator(case, counts[case.problem], assignments[place].entry if place in assignments else None)
        for place, case in enumerate(cases)
    )
    notices = (
        *(f"{config}: {fault}" for fault in _unusable_entries(operators, rows, run.device)),
        *run.notices,
    )
    others = [measured[kind] for kind in firsts.keys() - map(_kind, cases)]
    notices += tuple(
        sorted(f"{row.name} is {row.status}: {row.reason}" for row in others if row.status != "ok")
    )
    run = replace(run, cases=tuple(rows), notices=notices)
    return PlanResult(model.name, model.shape, config, operators, run, shorter=tuple(others))


def importance_of(counts: Mapping[Problem, int], device: Device) -> dict[Problem, float]:
    """1 where the model is expected to spend most. A search's gains fall off, hence the root."""
    backend, expected_us = backend_named(device.backend), dict.fromkeys(counts, 0.0)
    for problem, count in counts.items():
        with suppress(UnsupportedError):  # The run reports it.
            for default in [] if problem.is_empty else backend.ranked(problem, device)[:1]:
                expected_us[problem] = count * backend.estimate_us(problem, default, device)
    most = max(expected_us.values()) or 1.0
    return {problem: math.sqrt(time_us / most) for problem, time_us in expected_us.items()}


def with_model_check(model: Model, result: PlanResult) -> PlanResult:
    """Runs an ONNX model with the plan's kernels. An operator that then gives a wrong result is `wrong`."""
    from tilewright.plan.onnx import check

    assert model.onnx is not None
    run, start, rows = result.run, time.monotonic(), list(result.run.cases)
    notices, checks = list(run.notices), []
    try:
        feeds = check.seeded_inputs(model.onnx.inputs)
        reference = check.reference_outputs(model.onnx, feeds)
        expected = check.expected_difference(model.onnx, model.operators, feeds, reference)
    except Exception as error:  # No kernel of ours has run yet.
        reason = " ".join(str(error).split())[:300] or type(error).__name__
        notice = f"no end-to-end check, since the model does not run: {reason}"
        return replace(result, run=replace(run, notices=(*notices, notice)))
    choices: dict[str, Callable[[CaseResult], Candidate | None]] = {
        "tuned": lambda row: (
            Candidate.of(row.kernel, row.config) if row.kernel and row.status == "ok" else None
        ),
        "file": lambda row: Candidate.of(row.space_kernel, row.space_config) if row.space_kernel else None,
    }
    for plan, choose in choices.items():
        if not any(kernels := [choose(row) for row in run.cases]):
            continue
        ours = check.run_with_kernels(model.onnx, model.operators, kernels, run.device, feeds)
        difference = check.largest_difference(ours.outputs, reference)
        checks.append(ModelCheck(plan, ours.checked, len(ours.faults), difference, expected))
        for place, fault in ours.faults.items():
            if plan == "tuned":
                rows[place] = replace(rows[place], status="wrong", reason=f"on the model's own data: {fault}")
            else:
                notices.append(f"{result.config}: the kernel for {rows[place].name} is wrong there: {fault}")
    seconds = run.seconds + time.monotonic() - start
    run = replace(run, cases=tuple(rows), notices=tuple(notices), seconds=seconds)
    return replace(result, run=run, checks=tuple(checks))


def _kind(case: Case) -> object:
    """Equal for operators that one measurement serves. Trilu's time depends on its diagonal."""
    return case.problem, case.asked, case.diagonal


def _row(case: Case, measured: CaseResult, *, first: bool) -> CaseResult:
    own = describe(case)
    named = {name: getattr(own, name) for name in ("name", "op", "batch", "m", "n", "k")}
    return replace(measured, **named, trials=measured.trials if first else 0)


def _unusable_entries(operators: Sequence[Operator], rows: Sequence[CaseResult], device: Device) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for operator, row in zip(operators, rows, strict=True):
        case = operator.case
        if case.asked is None or row.space_us is not None or row.time_us is None:
            continue
        try:
            asked_candidate(backend_named(device.backend), case.problem, case.asked, device)
            reason = "its kernel did not compile, or did not pass the check"
        except UnsupportedError as error:
            reason = f"illegal here: {error}"
        by_reason.setdefault(reason, []).append(f"entry {operator.entry} for {described(case)}")
    return [f"{listed(entries)}: {reason}" for reason, entries in by_reason.items()]
