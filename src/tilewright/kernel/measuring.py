"""What differs between back ends when measuring: the clock, the cache and the peers."""

import gc
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from tilewright.kernel.calling import Array
from tilewright.kernel.device import Device
from tilewright.kernel.sizes import ceil_div
from tilewright.kernel.trial import Timing
from tilewright.problem.case import Case
from tilewright.problem.dtypes import DType
from tilewright.problem.signature import Precision, Role, Signature

Call = Callable[[], object]
MOST_SETS = 64


@dataclass(frozen=True)
class OperandSet:
    """One copy of a case's tensors, in the shapes and strides of its signature. B is never packed here."""

    inputs: Mapping[Role, Array]
    out: Array

    def factors(self, signature: Signature) -> tuple[Array, Array]:
        """A and B, with their transposes applied."""
        pairs = ((self.inputs["a"], signature.trans_a), (self.inputs["b"], signature.trans_b))
        a, b = (x.swapaxes(-1, -2) if transposed and x.ndim > 1 else x for x, transposed in pairs)
        return a, b


@dataclass(frozen=True)
class Peer:
    name: str
    # Does the untimed preparation for one set, and gives the call to time. That call returns its result.
    bind: Callable[[OperandSet], Call]
    # Set when the peer does less than the operator, and says what. Its result is then not checked.
    caveat: str | None = None


class Probe(NamedTuple):
    """A call that does nothing but one kind of work, so that its rate is the device's peak."""

    call: Call
    work: float  # The FLOPs of a product that it stands for, or the bytes that it moves.


class Probes(Protocol):
    """Each gives every way in which the device can do that work. The fastest counts."""

    def arithmetic(self, device: Device, dtype: DType, precision: Precision) -> Iterable[Probe]: ...

    def memory(self, device: Device, size: int) -> Iterable[Probe]:
        """Over about `size` bytes."""


class Entrant(NamedTuple):
    calls: Sequence[Call]  # One for each set.
    # Single calls that were just made for a look or a check. A timer may count long ones as turns.
    earlier_us: Sequence[float] = ()


class Timer(ABC):
    cache_bytes: int
    long_call_us = math.inf  # One call that takes longer says as much as a trial, even if it is the first.

    def sets_needed(self, set_bytes: int) -> int:
        """Timed calls rotate through so many operand sets that twice the cache passes between two uses."""
        return min(ceil_div(2 * self.cache_bytes, max(set_bytes, 1)) + 1, MOST_SETS)

    def fits_cache(self, set_bytes: int) -> bool:
        """Whether all of those sets together stay in the cache, so that the times are warm ones."""
        return self.sets_needed(set_bytes) * set_bytes <= self.cache_bytes

    @abstractmethod
    def peers(self, case: Case) -> list[Peer]:
        """The libraries that can run this case. The fastest correct one is reported."""

    @abstractmethod
    def time_trial(self, calls: Sequence[Call], leader_us: float | None) -> Timing:
        """Time one candidate, given one call per set; briefly if it is far behind the leader."""

    @abstractmethod
    def time_interleaved(self, contenders: Sequence[Sequence[Call]]) -> list[Timing]:
        """Time several contenders in turns, carefully enough to report."""

    def time_final(self, ours: Sequence[Entrant], peers: Sequence[Entrant]) -> list[Timing]:
        """The same, where the fastest of each side matters most."""
        return self.time_interleaved([entrant.calls for entrant in (*ours, *peers)])

    def run_once(self, call: Call, times_us: list[float]) -> Any:
        """The call's result. Its time is appended, by a timer that can tell it from one call."""
        return call()

    def rough_us(self, calls: Sequence[Call], patient: bool) -> float:
        """A look at a peer, where timing slow ones with care is dear. With 0, none is dropped.

        A patient look outlasts a library's start.
        """
        return 0.0

    def clock_caveat(self, contenders: Sequence[Sequence[Call]]) -> str | None:
        """Says so if these contenders are not timed by the usual clock."""
        return None


def in_turns(count: int, round_number: int) -> list[int]:
    """Each round starts with another contender, so none always inherits the same one's clocks and cache."""
    return [(round_number + offset) % count for offset in range(count)]


@contextmanager
def collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
