"""What `plan` prints, and its JSON, which is also the saved plan."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from tilewright.formats.saved_call import call_members
from tilewright.plan.results import ModelCheck, Operator, PlanResult
from tilewright.report.columns import notes_of
from tilewright.report.documents import document
from tilewright.report.evidence import with_evidence
from tilewright.report.layout import Row, paragraph, table
from tilewright.report.summary import speedup, summarize
from tilewright.report.units import counted, duration, joined, threads_of
from tilewright.tuning.results import CaseResult

_TOTALS = ("time_us", "default_us", "space_us", "peer_us")
_NUMBER = r"(?<=[./#_])(\d+)"  # Of a layer, or of a node.

Group = list[tuple[Operator, CaseResult]]


def plan_document(result: PlanResult, library: Path | None) -> str:
    run, spent_us = result.run, _spent_us(result)
    cases = [
        {
            **asdict(row),
            "count": operator.count,
            "share": row.time_us / spent_us if row.time_us and spent_us else None,
            "entry": operator.entry,
            "call": call_members(operator.case),
            **({"rows": [own.rows[0], own.rows[-1]]} if (own := operator.case.ranged) else {}),
        }
        for operator, row in zip(result.operators, run.cases, strict=True)
    ]
    members = {
        "model": result.model,
        "shape": dict(result.shape),
        "config": result.config,
        "totals": {column: result.total_us(column) for column in _TOTALS},
        "checks": list(map(asdict, result.checks)),
        **asdict(run),
        "cases": cases,
        "summary": list(map(asdict, summarize(run.cases))),
    }
    operators = [operator.case for operator in result.operators]
    return document("plan", with_evidence(members, "plan", run, operators, library))


def plan_lines(result: PlanResult, width: int | None) -> list[str]:
    device, groups = result.run.device, _groups(result)
    shape = ", ".join(f"{name}={size}" for name, size in result.shape.items())
    place = f"{device.name} ({joined(device.backend, threads_of(device))})"
    heading = f"{result.model}{f' at {shape}' * bool(shape)} on {place}"
    notes = list(dict.fromkeys(note for group in groups for note in _notes(*group[0])))
    marks = {note: chr(ord("a") + index) for index, note in enumerate(notes)}
    rows = [_row(group, result, marks) for group in groups]
    totals = [result.total_us(column) for column in ("space_us", "time_us", "peer_us")]
    rows.append(Row("total", "", "", str(len(result.operators)), "", *_times(*totals, share=""), ""))
    headings = ["operator", "batch×M×N×K", "type", ">count", "kernel"]
    headings += [">file", ">tuned", ">share", ">peer", ">vs file", ">vs peer", ""]
    sentences = [_legend(result), *(f"{mark}: {note}" for note, mark in marks.items())]
    endings = [*map(_check_sentence, result.checks), *_ranges(result), _counts(result)]
    return [
        *paragraph(heading, width),
        "",
        *table(headings, rows, width),
        "",
        *(line for sentence in sentences for line in paragraph(sentence, width)),
        "",
        *(line for sentence in endings for line in paragraph(sentence, width)),
    ]


def _spent_us(result: PlanResult) -> float:
    return sum(row.time_us or 0 for row in result.run.cases)


def _groups(result: PlanResult) -> list[Group]:
    """Operators that differ only in their layer's number share a row."""
    groups: dict[object, Group] = {}
    for operator, row in zip(result.operators, result.run.cases, strict=True):
        key = (re.sub(_NUMBER, "", row.name), operator.case.problem, operator.case.asked, row.status)
        groups.setdefault((*key, row.time_us), []).append((operator, row))
    return list(groups.values())


def _row(group: Group, result: PlanResult, marks: dict[str, str]) -> Row:
    (operator, row), count = group[0], len(group)
    signature = operator.case.signature
    share = f"{count * row.time_us / _spent_us(result):.1%}" if row.time_us else ""
    return Row(
        _common_name([member.name for _, member in group]),
        operator.case.sizes,
        signature.factor_types,
        str(count),
        (row.kernel or "") if row.status == "ok" else row.status.upper(),
        *_times(row.space_us, row.time_us, row.peer_us, share=share),
        "".join(sorted(marks[note] for note in _notes(operator, row))),
        remark=row.reason,
    )


def _common_name(names: Sequence[str]) -> str:
    pieces = zip(*(re.split(_NUMBER, name) for name in names), strict=False)
    return "".join(piece[0] if len(set(piece)) == 1 else "*" for piece in pieces)


def _times(file_us: float | None, time_us: float | None, peer_us: float | None, *, share: str) -> list[str]:
    file, tuned, peer = (duration(t) if t else "" for t in (file_us, time_us, peer_us))
    ratios = [speedup(time_us, other) for other in (file_us, peer_us)]
    return [file, tuned, share, peer, *("" if ratio is None else f"{ratio:.2f}×" for ratio in ratios)]


def _notes(operator: Operator, row: CaseResult) -> list[str]:
    activation = operator.case.signature.activation
    fused = f"every time includes the {activation} that follows, which ours fuse"
    return [fused] * bool(activation and row.time_us) + notes_of(row)


def _legend(result: PlanResult) -> str:
    file = f" The file is {result.config}." if result.config else ""
    return f"Times are of one call, and totals of all calls. Above 1×, the tuned plan is faster.{file}"


def _check_sentence(check: ModelCheck) -> str:
    plan = "tuned" if check.plan == "tuned" else "file's"
    verdict = f"{check.wrong} wrong" if check.wrong else "all correct"
    return (
        f"The {plan} plan ran the model in ONNX's reference evaluator: {counted(check.checked, 'operator')}, "
        f"{verdict}. The outputs differ from the evaluator's own by {check.difference:.1e}, "
        f"{_expectation(check)}."
    )


def _expectation(check: ModelCheck) -> str:
    limit = f"{check.expected_difference:.1e}"
    if not check.difference <= check.expected_difference:
        return f"which is more than expected: in this model, rounding explains only {limit}"
    if check.wrong:
        return "which is too little to show the wrong results"
    return f"which is to be expected: in this model, rounding explains up to {limit}"


def _ranges(result: PlanResult) -> list[str]:
    counts = Counter(own.rows for operator in result.operators if (own := operator.case.ranged))
    if not counts:
        return []
    spans = ", ".join(f"{rows[0]} to {rows[-1]} in {counted(n, 'operator')}" for rows, n in counts.items())
    tuned = counted(sum(row.status == "ok" for row in result.shorter), "problem")
    return [f"Rows go from {spans}. The table has the most; for fewer, {tuned} more got a kernel."]


def _counts(result: PlanResult) -> str:
    run = result.run
    problems = len({operator.case.problem for operator in result.operators})
    unwell = sum(row.status != "ok" for row in run.cases)
    timed = counted(sum(row.trials for row in (*run.cases, *result.shorter)), "candidate")
    return (
        f"{counted(len(run.cases), 'operator')}{f' ({unwell} not ok)' * bool(unwell)}, "
        f"{counted(problems, 'distinct problem')}; {timed} timed. "
        f"{'Interrupted after' if run.interrupted else 'Took'} {run.seconds:.1f} s."
    )
