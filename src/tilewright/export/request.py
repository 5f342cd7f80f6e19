"""What an export is asked for, and the kernels that answer it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tilewright.dispatch.choice import fastest_choice
from tilewright.export.rendering import render
from tilewright.formats.loaded import Loaded
from tilewright.formats.selection import Selection
from tilewright.kernel.backend import Backend
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.exporting import Entry, Span
from tilewright.kernel.pins import pinned_space
from tilewright.kernel.space import InputSpace
from tilewright.library.store import Library
from tilewright.problem.case import Case, Ranged
from tilewright.problem.errors import UnsupportedError
from tilewright.problem.problem import Gemm, Problem

_LONGEST_IDENTIFIER = 48


@dataclass(frozen=True)
class Request:
    inputs: Sequence[str]
    selection: Selection
    loaded: Loaded
    backend: Backend
    device: Device
    library: Library
    name: str = "tuned"  # Of the module, and the prefix of C symbols.
    notices: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # Cases that have no kernel.
    _leaders_fallbacks: dict[tuple[Problem, Device], Candidate] = field(default_factory=dict)

    def notice(self, text: str) -> None:
        self.notices.append(text)

    def entries(self) -> list[Entry]:
        """One for each distinct call."""
        entries: dict[object, Entry] = {}
        taken: set[str] = set()
        for refused in self.loaded.refused:
            self.leave_out(refused.name, refused.reason)
        for case in self.loaded.cases:
            if (key := case.ranged or case.signature) in entries:
                continue
            if case.problem.is_empty:
                self.notice(f"{case.name}: the result is empty, so it needs no kernel")
            elif (choice := self.choice(case)) is None:
                continue
            elif case.ranged:
                entries[key] = _joined(case, *choice, entries, taken)
            else:
                entries[key] = Entry(case, _identifier(case.name, taken), *choice)
        if not entries:
            raise self.nothing_to_export()
        untuned = [entry.case.name for entry in entries.values() if not entry.tuned]
        self.notice_untuned(untuned, len(entries), "they get the kernel that an untuned call would")
        return list(entries.values())

    def choice(self, case: Case) -> tuple[Candidate, bool] | None:
        """The kernel that `bench` would run, and whether it is a winner or a pin."""
        backend, device = self.backend, self.device
        try:
            space = InputSpace()
            if case.pins:
                space = pinned_space(backend, case, device) or backend.input_space(case, device)
            if (winner := self._winner(case.problem, device)) is not None and space.allows(winner):
                return winner, True
            if space.pinned:
                return space.pinned[0], True
            choice = fastest_choice(backend, case.problem, device, self.library)
            return choice.candidate, choice.tuned
        except UnsupportedError as error:
            self.leave_out(case.name, str(error))
            return None

    def leave_out(self, name: str, reason: str) -> None:
        self.left_out.append(name)
        self.notice(f"{name} is left out: {reason}")

    def nothing_to_export(self) -> UnsupportedError:
        reasons = self.notices or self.loaded.notices
        return UnsupportedError("; ".join(["there is no kernel to export", *reasons[-1:]]))

    def notice_untuned(self, names: Sequence[str], total: int, consequence: str) -> None:
        if names:
            self.notice(
                f"{len(names)} of {total} cases are not tuned for {self.device.name}, so {consequence}; "
                f"the first is {names[0]!r}. Run `tilewright tune` with the same input and options first"
            )

    def fallback(self, entry: Entry, plain: Device) -> Candidate:
        """The kernel for a device that offers less than the one that was tuned."""
        if entry.leader:
            if (key := (entry.leader.problem, plain)) not in self._leaders_fallbacks:
                self._leaders_fallbacks[key] = self.fallback(entry.leader, plain)
            return self._legal(self._leaders_fallbacks[key], entry.problem, plain)
        return self._winner(entry.problem, plain) or self._legal(entry.candidate, entry.problem, plain)

    def parts_of(self, entry: Entry) -> list[Entry]:
        return [
            replace(entry, case=entry.case.with_rows(span.rows[-1]), candidate=span.candidate, spans=(span,))
            for span in entry.spans
        ]

    def counts_of(self, entry: Entry) -> Iterator[Entry]:
        for leader in self.parts_of(entry):
            for case in map(entry.case.with_rows, leader.rows):
                candidate = self._legal(leader.candidate, case.problem, self.device)
                yield replace(leader, case=case, candidate=candidate, spans=(), leader=leader)

    def _legal(self, candidate: Candidate, problem: Problem, device: Device) -> Candidate:
        if self.backend.why_illegal(problem, candidate, device) is None:
            return candidate
        return fastest_choice(self.backend, problem, device, self.library).candidate

    def render(self, template: Path, entries: Sequence[Entry], **variables: object) -> str:
        return render(template, self.name, self.device, entries, variables)

    def _winner(self, problem: Problem, device: Device) -> Candidate | None:
        winner = self.library.winner(problem, device)
        return winner if winner and self.backend.why_illegal(problem, winner, device) is None else None


def _joined(
    case: Case, candidate: Candidate, tuned: bool, entries: dict[object, Entry], taken: set[str]
) -> Entry:
    """With the entry for the counts just below its own, which it takes out of `entries`."""
    assert case.ranged is not None
    assert isinstance(case.problem, Gemm)
    (name, rows), span = case.ranged, Span(case.ranged.rows, case.problem, candidate)
    for key, lower in entries.items():
        if isinstance(key, Ranged) and (key.name, key.rows.stop) == (name, rows.start):
            del entries[key]
            return Entry(
                replace(case, name=name),
                lower.identifier,
                candidate,
                tuned and lower.tuned,
                (*lower.spans, span),
            )
    return Entry(replace(case, name=name), _identifier(name, taken), candidate, tuned, (span,))


def _identifier(name: str, taken: set[str]) -> str:
    stem = "_".join(re.findall(r"[a-z0-9]+", name.lower()))[:_LONGEST_IDENTIFIER].rstrip("_") or "case"
    identifier, number = stem, 1
    while identifier in taken:
        number += 1
        identifier = f"{stem}_{number}"
    taken.add(identifier)
    return identifier
