"""What an export is asked for, and the kernels that answer it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tilewright.dispatch.choice import fastest_choice
from tilewright.export.rendering import render
from tilewright.formats.loaded import Loaded
from tilewright.formats.selection import Selection
from tilewright.kernel.backend import Backend
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.exporting import Entry
from tilewright.kernel.pins import pinned_space
from tilewright.kernel.space import InputSpace
from tilewright.library.store import Library
from tilewright.problem.case import Case
from tilewright.problem.errors import UnsupportedError
from tilewright.problem.problem import Problem
from tilewright.problem.signature import Signature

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

    def notice(self, text: str) -> None:
        self.notices.append(text)

    def entries(self) -> list[Entry]:
        """One for each distinct call."""
        entries: dict[Signature, Entry] = {}
        taken: set[str] = set()
        for refused in self.loaded.refused:
            self.leave_out(refused.name, refused.reason)
        for case in self.loaded.cases:
            if case.signature in entries:
                continue
            if case.problem.is_empty:
                self.notice(f"{case.name}: the result is empty, so it needs no kernel")
            elif (choice := self.choice(case)) is not None:
                entries[case.signature] = Entry(case, _identifier(case.name, taken), *choice)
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
        if (winner := self._winner(entry.problem, plain)) is not None:
            return winner
        if self.backend.why_illegal(entry.problem, entry.candidate, plain) is None:
            return entry.candidate
        return fastest_choice(self.backend, entry.problem, plain, self.library).candidate

    def render(self, template: Path, entries: Sequence[Entry], **variables: object) -> str:
        return render(template, self.name, self.device, entries, variables)

    def _winner(self, problem: Problem, device: Device) -> Candidate | None:
        winner = self.library.winner(problem, device)
        return winner if winner and self.backend.why_illegal(problem, winner, device) is None else None


def _identifier(name: str, taken: set[str]) -> str:
    stem = "_".join(re.findall(r"[a-z0-9]+", name.lower()))[:_LONGEST_IDENTIFIER].rstrip("_") or "case"
    identifier, number = stem, 1
    while identifier in taken:
        number += 1
        identifier = f"{stem}_{number}"
    taken.add(identifier)
    return identifier
