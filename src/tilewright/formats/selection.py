"""The options that choose cases and shape their problems."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from tilewright.formats.spelling import hint
from tilewright.problem.case import Case
from tilewright.problem.dtypes import FLOAT32
from tilewright.problem.errors import InputError


@dataclass(frozen=True, slots=True)
class Selection:
    gemm: str | None = None  # MxNxK: one more case, which needs no file.
    dtype: str | None = None  # The type of that case.
    case: tuple[str, ...] = ()
    preset: tuple[str, ...] = ()
    primary: bool = False
    precision: str = "full"
    packed: bool = False


def select(cases: Sequence[Case], selection: Selection) -> tuple[Case, ...]:
    """The cases that pass every kind of filter. Several values of one filter are alternatives."""
    if selection.precision not in ("full", "tf32"):
        raise InputError(f"--precision is 'full' or 'tf32', not {selection.precision!r}")
    for pattern in selection.case:
        if not any(_matches(case, pattern) for case in cases):
            raise InputError(f"--case {pattern!r} matches no case{_case_hint(pattern, cases)}")
    presets = sorted({case.preset.lower() for case in cases if case.preset})
    for preset in selection.preset:
        if preset.lower() not in presets:
            advice = hint(preset, presets) if presets else "; no case has a preset"
            raise InputError(f"--preset {preset!r} matches no case{advice}")
    if selection.primary and not any(case.primary for case in cases):
        raise InputError("--primary matches no case: none is marked as primary")
    chosen = tuple(_shaped(case, selection) for case in cases if _is_chosen(case, selection))
    if not chosen:
        given = [f"--{option}" for option in ("case", "preset", "primary") if getattr(selection, option)]
        raise InputError(f"no case matches {' and '.join(given)} together")
    return chosen


def _is_chosen(case: Case, selection: Selection) -> bool:
    return (
        (not selection.case or any(_matches(case, pattern) for pattern in selection.case))
        and (not selection.preset or (case.preset or "").lower() in map(str.lower, selection.preset))
        and (not selection.primary or case.primary)
    )


def _matches(case: Case, pattern: str) -> bool:
    # A name with brackets in it is not a glob that matches itself.
    return case.name == pattern or fnmatchcase(case.name, pattern)


def _case_hint(pattern: str, cases: Sequence[Case]) -> str:
    if any(_matches(case, f"*{pattern}*") for case in cases):
        return f"; a glob covers the whole name, as in '*{pattern.strip('*')}*'"
    return hint(pattern, [case.name for case in cases]) or "; `tilewright show` lists the names"


def _shaped(case: Case, selection: Selection) -> Case:
    signature = case.signature
    if signature.op == "Trilu":
        return case
    if selection.precision == "tf32" and signature.a.dtype == FLOAT32:
        signature = replace(signature, precision="tf32")
    if selection.packed:
        signature = replace(signature, packed=True)
    return case if signature is case.signature else replace(case, signature=signature)
