"""The outcome of timing a case's leaders beside its peer."""

from dataclasses import dataclass

from tilewright.kernel.trial import Timing, Trial


@dataclass(frozen=True, slots=True)
class PeerResult:
    name: str
    timing: Timing
    error: float | None = None  # Relative Frobenius error against the reference, for floats.
    caveat: str | None = None


@dataclass(frozen=True, slots=True)
class Comparison:
    trials: tuple[Trial, ...]  # In the order of the candidates.
    peer: PeerResult | None
    fits_cache: bool
    notes: tuple[str, ...] = ()  # Such as a peer that was left out for a wrong result.
    clock_caveat: str | None = None  # Set when the times are not from the timer's usual clock.
