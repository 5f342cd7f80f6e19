"""The outcome of timing a case's leaders beside its peer."""

from dataclasses import dataclass

from tilewright.kernel.trial import Timing, Trial

# Our kernel shows what the machine can do. A library so far behind was disturbed, or has no fast path.
MOST_CREDIBLE_LEAD = 20


def peer_lags(ours_us: float | None, peer_us: float | None) -> bool:
    return bool(ours_us and peer_us and peer_us > MOST_CREDIBLE_LEAD * ours_us)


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

    @property
    def peer_lags(self) -> bool:
        times = [trial.timing.median_us for trial in self.trials if trial.timing]
        return self.peer is not None and peer_lags(min(times, default=None), self.peer.timing.median_us)
