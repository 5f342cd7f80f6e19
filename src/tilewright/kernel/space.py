"""The kernels that an input asks for, by its tunables."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.kernel.candidate import Candidate


@dataclass(frozen=True, slots=True)
class InputSpace:
    """All of its candidates are legal, and distinct within each field."""

    swept: tuple[Candidate, ...] = ()  # One for each setting of the tunables. All are measured.
    defaults: tuple[Candidate, ...] = ()  # One for each family that the tunables' own defaults describe.
    pinned: tuple[Candidate, ...] = ()  # If there are any, no other kernel may be used.
    notes: tuple[str, ...] = ()

    def allows(self, candidate: Candidate) -> bool:
        return not self.pinned or candidate in self.pinned

    def restricted(self, ranked: Sequence[Candidate]) -> list[Candidate]:
        return list(self.pinned or ranked)
