"""What the `library` commands print, as tables and as JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path

from tilewright.backends import unit_of
from tilewright.library.merge import Merged
from tilewright.library.prune import Pruning
from tilewright.library.rows import DeviceModel
from tilewright.library.text import in_order, winner_object
from tilewright.library.winners import Winner
from tilewright.problem.epilogue import activations_in
from tilewright.problem.keys import problem_from_key
from tilewright.problem.problem import Gemm, Trilu
from tilewright.report.documents import document
from tilewright.report.layout import Row, paragraph, printable, table_with_long_last_column
from tilewright.report.units import counted, duration


def list_lines(path: Path, winners: Mapping[Winner, str], width: int | None) -> list[str]:
    return [*_tables(winners, "state", width), printable(f"{counted(len(winners), 'winner')} in {path}")]


def list_document(winners: Mapping[Winner, str]) -> str:
    return document("library list", {"winners": _objects(winners, "state")})


def merge_lines(path: Path, merged: Merged, width: int | None) -> list[str]:
    counts = (
        f"{path}: added {counted(merged.new_trials, 'trial')} and {counted(len(merged.added), 'winner')}, "
        f"and replaced {counted(len(merged.replaced), 'winner')}."
    )
    if merged.new_verdicts:
        counts += f" It also took {counted(merged.new_verdicts, 'verdict')}."
    if losers := _losers(merged):
        counts += f" The {counted(len(losers), 'kernel')} above gave way, and can be found among the trials."
    return [*_tables(losers, "gave way", width), *paragraph(counts, width)]


def merge_document(merged: Merged) -> str:
    counts = {"trials": merged.new_trials, "winners": len(merged.added)}
    members = {
        "added": counts,
        "verdicts": merged.new_verdicts,
        "replaced": len(merged.replaced),
        "gave_way": _objects(_losers(merged), "why"),
    }
    return document("library merge", members)


def prune_lines(path: Path, pruning: Pruning, done: bool, width: int | None) -> list[str]:
    lines = _tables(pruning.winners, "why", width)
    for (device, why), count in pruning.trial_counts().items():
        lines += paragraph(f"{counted(count, 'trial')} on {device_label(device)}: {why}", width)
    if pruning.verdicts:
        lines += paragraph(f"{counted(len(pruning.verdicts), 'verdict')} of races against PyTorch", width)
    counts = (
        f"{path}: {'removed' if done else 'would remove'} {counted(len(pruning.winners), 'winner')} and "
        f"{counted(len(pruning.trials), 'trial')}, leaving {counted(pruning.kept_winners, 'winner')} and "
        f"{counted(pruning.kept_trials, 'trial')}."
    )
    return [*lines, *paragraph(counts, width)]


def prune_document(pruning: Pruning, done: bool) -> str:
    trials = [
        {"device": asdict(device), "why": why, "count": count}
        for (device, why), count in pruning.trial_counts().items()
    ]
    kept = {"winners": pruning.kept_winners, "trials": pruning.kept_trials}
    members = {
        "dry_run": not done,
        "winners": _objects(pruning.winners, "why"),
        "trials": trials,
        "verdicts": len(pruning.verdicts),
        "kept": kept,
    }
    return document("library prune", members)


def device_label(device: DeviceModel) -> str:
    units = counted(device.units, "thread" if unit_of(device.backend) == "thread" else "unit")
    return f"{device.backend}, {device.name} ({device.architecture}, {units})"


def _losers(merged: Merged) -> dict[Winner, str]:
    return (
        dict.fromkeys(merged.replaced, "to a later winner")
        | dict.fromkeys(merged.outdated, "is older")
        | dict.fromkeys(merged.unsound, "is wrong, crashes or hangs")
    )


def _objects(winners: Mapping[Winner, str], name: str) -> list[dict[str, object]]:
    return [winner_object(winner) | {name: winners[winner]} for winner in sorted(winners, key=in_order)]


def _tables(winners: Mapping[Winner, str], heading: str, width: int | None) -> list[str]:
    lines = []
    for device, group in groupby(sorted(winners, key=in_order), lambda winner: winner.device):
        rows = [
            Row(*_problem_cells(w.key), duration(w.time_us), w.recorded_at[:10], winners[w], str(w.candidate))
            for w in group
        ]
        headings = ("problem", "type", "form", ">time", "tuned", heading, "kernel")
        lines += [printable(device_label(device)), *table_with_long_last_column(headings, rows, width), ""]
    return lines


def _problem_cells(key: str) -> Sequence[str]:
    problem = problem_from_key(key)
    if problem is None:
        return "unknown", "", ""
    batch = f"{problem.batches} of " if problem.batch else ""
    if isinstance(problem, Trilu):
        side = "upper" if problem.upper else "lower"
        return f"{batch}{problem.rows}×{problem.columns}", problem.dtype.name, f"{side} triangle"
    weights = f"int{blocks.bits}" if (blocks := problem.b.blocks) else problem.b.dtype.name
    operands = ",".join(dict.fromkeys([problem.a.dtype.name, weights]))
    return f"{batch}{problem.m}×{problem.n}×{problem.k}", operands, " ".join(_traits(problem))


def _traits(problem: Gemm) -> list[str]:
    """What most often tells two products of one size apart."""
    block = problem.b.blocks.size if problem.b.blocks else 0
    traits = {
        "trans_a": problem.a.column_stride > problem.a.row_stride > 0,
        "trans_b": problem.b.column_stride > problem.b.row_stride > 0 and not block,
        f"block_{block}": block,
        **dict(problem.addends),
        "zero_points": problem.a.zero_point or problem.b.zero_point,
        "packed": problem.packed,
        problem.precision: problem.precision != "full",
        **dict.fromkeys(activations_in(problem.epilogue), True),
        f"to_{problem.out.dtype}": not problem.is_integer and problem.out.dtype != problem.dtype,
    }
    return [name for name, present in traits.items() if present]
