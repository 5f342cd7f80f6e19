"""The time of one call, from batches of calls that are long enough for their clock."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, inf

_LONG_US = 5000.0


@dataclass(frozen=True, slots=True)
class Clock:
    batch_us: float  # As long as a batch should be.
    most_calls: int  # In a batch, since encoding them takes time.
    empty_batches: int  # Timed before each sample, if the clock also counts submitting and waking.


TIMESTAMPS = Clock(100.0, 256, 0)
# A thread that waits for the device can wake hundreds of microseconds late, and many times in a row.
HOST_CLOCK = Clock(10_000.0, 1024, 2)


class Stopwatch:
    """`batch_us` times so many passes over `sets` calls. `warm` readies the device for a sample."""

    def __init__(
        self, batch_us: Callable[[int], float], sets: int, clock: Clock, warm: Callable[[], None]
    ) -> None:
        self._batch_us, self._sets, self._clock, self._warm = batch_us, sets, clock, warm
        self._passes, self._empty_us = 1, inf if clock.empty_batches else 0.0
        self._prepare()
        self.first_us = self._time_batch()  # It may include a first use of the buffers.

    @property
    def is_long(self) -> bool:
        return self.first_us * self._sets > _LONG_US

    def sample(self) -> float:
        """A batch that turns out to be under half as long as it should be does not count."""
        self._prepare()
        while True:
            passes, call_us = self._passes, self._time_batch()
            if self._passes < 2 * passes:
                return call_us

    def _prepare(self) -> None:
        self._warm()
        # The least so far, since one that woke late would flatter the calls.
        for _ in range(self._clock.empty_batches):
            self._empty_us = min(self._empty_us, self._batch_us(0))

    def _time_batch(self) -> float:
        """Also lengthens the next one, if this was too short."""
        passes, batch_us = self._passes, self._batch_us(self._passes)
        if batch_us <= 0:
            raise RuntimeError("the adapter's timestamps did not advance")
        wanted = ceil(passes * self._clock.batch_us / batch_us)
        self._passes = max(min(wanted, self._clock.most_calls // self._sets), passes)
        # Should jitter swallow the whole batch, its own time still bounds the calls' from above.
        net_us = batch_us - self._empty_us if batch_us > self._empty_us else batch_us
        return net_us / (passes * self._sets)
