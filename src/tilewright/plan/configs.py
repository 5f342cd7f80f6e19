"""Giving each operator of a model the kernel that a SHARK config, or a saved plan, asks for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tilewright.formats.plan_file import SavedPlan, is_plan, read_plan
from tilewright.formats.shark import Entry, SharkConfig, Sizes, is_shark, read_shark
from tilewright.formats.text import read_text
from tilewright.plan.model import is_batched
from tilewright.problem.asked import Asked
from tilewright.problem.case import Case
from tilewright.problem.errors import InputError
from tilewright.problem.problem import Gemm

Config = SharkConfig | SavedPlan

_MOST_LISTED = 3


@dataclass(frozen=True, slots=True)
class Assignment:
    entry: int
    asked: Asked | None


def read_config(path: str) -> Config:
    try:
        text = read_text(Path(path))
        if is_plan(text):
            return read_plan(text, path)
        if not is_shark(text):
            raise InputError('is neither a SHARK config, which has a list of "options", nor a saved plan')
        return read_shark(text, path)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def assign(config: Config, operators: Sequence[Case], source: str) -> tuple[dict[int, Assignment], list[str]]:
    """The assignments by each operator's place in the plan, and notices."""
    if isinstance(config, SavedPlan):
        assignments, notices = _by_problem(config, operators)
    else:
        assignments, notices = (_by_sizes if config.keyed else _by_position)(
            config.entries, operators, source
        )
    if not assignments:
        raise InputError(f"{source}: no entry fits an operator of this model at this shape; {notices[0]}")
    own = config.notices if isinstance(config, SharkConfig) else ()
    return assignments, [*own, *(f"{source}: {notice}" for notice in notices)]


def described(case: Case) -> str:
    return f"{case.name} ({case.sizes})"


def listed(items: Sequence[str]) -> str:
    more = f"; and {len(items) - _MOST_LISTED} more" if len(items) > _MOST_LISTED else ""
    return "; ".join(items[:_MOST_LISTED]) + more


def _products(operators: Sequence[Case]) -> dict[int, Case]:
    return {place: case for place, case in enumerate(operators) if case.signature.op != "Trilu"}


def _by_position(
    entries: Sequence[Entry], operators: Sequence[Case], source: str
) -> tuple[dict[int, Assignment], list[str]]:
    """One entry out of step puts all later ones on the wrong operators, so nothing runs."""
    products = _products(operators)
    cases, faults = list(products.values()), []
    pairs = list(zip(entries, cases, strict=False))
    counts = f"{len(entries)} for the model's {len(cases)} matmuls"
    if len(entries) < len(cases):
        plain = sum(not is_batched(case) for case in cases)
        guess = " (that is one for each matmul that is not batched)" if plain == len(entries) else ""
        first = described(cases[len(entries)])
        faults.append(f"too few entries, {counts}{guess}: entry {len(entries)} is missing, for {first}")
    elif len(entries) > len(cases):
        last = f", after {described(cases[-1])}" if cases else ""
        faults.append(f"too many entries, {counts}: entry {len(cases)} has no operator{last}")
    faults += [
        f"entry {entry.number} is batched, but {described(case)} is a plain matmul"
        for entry, case in pairs
        if entry.batched and not is_batched(case)
    ]
    if faults:
        raise InputError(f"{source}: {listed(faults)}")
    widened = [
        f"entry {entry.number} for {described(case)}"
        for entry, case in pairs
        if entry.batched is False and is_batched(case)
    ]
    notices = [f"plain entries on batched operators tile each matrix: {listed(widened)}"] if widened else []
    return {
        place: Assignment(e.number, e.tiling) for place, e in zip(products, entries, strict=True)
    }, notices


def _by_sizes(
    entries: Sequence[Entry], operators: Sequence[Case], source: str
) -> tuple[dict[int, Assignment], list[str]]:
    first: dict[Sizes | None, Entry] = {}
    for entry in entries:
        first.setdefault(entry.sizes, entry)
    assignments, products = {}, _products(operators)
    for place, case in products.items():
        if match := next((first[sizes] for sizes in _spellings(case) if sizes in first), None):
            assignments[place] = Assignment(match.number, match.tiling)
    used = {assignment.entry for assignment in assignments.values()}
    spare = [
        f"entry {entry.number} ({'×'.join(map(str, (entry.sizes or ())[not entry.batched :]))})"
        for entry in entries
        if entry.number not in used
    ]
    notices = [f"no operator takes {listed(spare)}"] if spare else []
    return assignments, [*notices, *_without_entry(products, assignments)]


def _spellings(case: Case) -> list[Sizes]:
    """Rows that share one B may be counted as batches, or as one tall matrix."""
    named, problem = case.lowered, case.problem
    assert isinstance(problem, Gemm)
    return [(named.batch, named.m, named.n, problem.k), (problem.batches, problem.m, problem.n, problem.k)]


def _by_problem(plan: SavedPlan, operators: Sequence[Case]) -> tuple[dict[int, Assignment], list[str]]:
    assignments = {}
    for place, case in enumerate(operators):
        numbers = [number for number, saved in enumerate(plan.operators) if saved.problem == case.problem]
        if numbers:
            number = place if place in numbers else numbers[0]
            assignments[place] = Assignment(number, plan.operators[number].asked)
    return assignments, _without_entry(dict(enumerate(operators)), assignments)


def _without_entry(cases: dict[int, Case], assignments: dict[int, Assignment]) -> list[str]:
    bare = [described(case) for place, case in cases.items() if place not in assignments]
    return [f"no entry for {listed(bare)}"] if bare else []
