"""The kernels that an input asks for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from tilewright.kernel.candidate import Candidate


@dataclass(frozen=True)
class Offer:
    """Kernels to search among, which may be too many to list."""

    ranked: tuple[Candidate, ...]  # All of them or a sample, the most promising first. Never empty.
    every: Callable[[], Iterator[Candidate]]
    has: Callable[[Candidate], bool]


@dataclass(frozen=True, slots=True)
class InputSpace:
    """All of its candidates are legal, and distinct within each field."""

    swept: tuple[Candidate, ...] = ()  # One for each setting of the tunables. All are measured.
    defaults: tuple[Candidate, ...] = ()  # One for each family that the tunables' own defaults describe.
    pinned: tuple[Candidate, ...] = ()  # If there are any, no kernel may be used but these and the offer's.
    notes: tuple[str, ...] = ()
    offer: Offer | None = None

    def offers(self, candidate: Candidate) -> bool:
        return self.offer is not None and self.offer.has(candidate)

    def names(self, candidate: Candidate) -> bool:
        return candidate in self.swept or self.offers(candidate)

    def allows(self, candidate: Candidate) -> bool:
        return not self.pinned or self.offers(candidate) or candidate in self.pinned

    def restricted(self, ranked: Sequence[Candidate]) -> list[Candidate]:
        return list(self.pinned or ranked)

    def alone(self) -> "InputSpace":
        """With the back end's own kernels ruled out, if the input names any."""
        named = self.offer.ranked if self.offer else self.swept
        defaults = tuple(candidate for candidate in self.defaults if candidate in named)
        return replace(self, pinned=named, defaults=defaults) if named else self
