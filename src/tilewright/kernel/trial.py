"""What is learned from running one candidate."""

from dataclasses import dataclass
from statistics import median, quantiles
from typing import Literal, Self

from tilewright.kernel.candidate import Candidate

# `failed` could not be built or raised an error; `crashed` and `hung` took the worker with them.
Outcome = Literal["ok", "wrong", "failed", "crashed", "hung"]


@dataclass(frozen=True, slots=True)
class Timing:
    median_us: float
    spread_us: float  # The interquartile range.
    samples: int

    @classmethod
    def of(cls, samples_us: list[float]) -> Self:
        if len(samples_us) == 1:
            return cls(samples_us[0], 0.0, 1)
        low, _, high = quantiles(samples_us, n=4, method="inclusive")
        return cls(median(samples_us), high - low, len(samples_us))


@dataclass(frozen=True, slots=True)
class Trial:
    candidate: Candidate
    outcome: Outcome
    reason: str | None = None
    timing: Timing | None = None  # Only a candidate that passed the check has one.
    error: float | None = None  # Relative Frobenius error against the reference, for floats.
    # Why the case is wrong although the kernel is sound: the file expects another result, or the device
    # flushes subnormals. It holds for one case's data, so the library never stores it.
    objection: str | None = None
