"""Takes jobs through their steps, so that the compilers and the device both stay busy."""

import logging
import math
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from tilewright.kernel.candidate import Candidate
from tilewright.measure.compile_pool import Compilation, CompilePool
from tilewright.measure.worker import OutOfTime
from tilewright.measure.worker_process import describe_error
from tilewright.problem.errors import LibraryError, UnsupportedError
from tilewright.tuning.budget import TimeLimit
from tilewright.tuning.job import Job, Station, Steps

_log = logging.getLogger(__name__)

_MOST_IN_FLIGHT = 64
_RECHECK_S = 0.1  # How soon a waiting run notices that some share of the time has run out.
_OUT_OF_TIME = "the time limit was reached"


@dataclass(eq=False)
class _Flight:
    job: Job
    order: int
    steps: Steps
    required: list[Compilation] = field(default_factory=list)
    compilations: dict[Candidate, Compilation] = field(default_factory=dict)
    begun: bool = False  # It has had a turn on the device.


class Scheduler:
    """Earlier jobs come first, at the compilers and on the device; later ones fill the gaps."""

    def __init__(self, station: Station, pool: CompilePool, limit: TimeLimit, *, overlap: bool) -> None:
        """Without `overlap`, there is one job at a time, and nothing compiles during its steps."""
        self.waited_s = 0.0
        self._station = station
        self._pool = pool
        self._limit = limit
        self._overlap = overlap
        self._flights: list[_Flight] = []
        self._under_way = False

    def run(self, jobs: Sequence[Job]) -> None:
        queue = deque(enumerate(jobs))
        window = _MOST_IN_FLIGHT if self._overlap else 1
        current: _Flight | None = None
        while queue or self._flights:
            ready = [flight for flight in self._flights if self._is_ready(flight)]
            compilers_hungry = self._pool.backlog < 2 * self._pool.size
            if queue and len(self._flights) < window and (compilers_hungry or not ready):
                order, job = queue.popleft()
                self._flights.append(_Flight(job, order, job.steps()))
                self._step(self._flights[-1], first=True)
            elif ready:
                # Staying with the job that the worker has set up saves setting it up again.
                current = current if current is not None and current in ready else ready[0]
                self._step(current, first=False)
            else:
                self._wait()

    def _is_ready(self, flight: _Flight) -> bool:
        if all(compilation.done for compilation in flight.compilations.values()) or self._is_late(flight):
            return True
        out_of_search_time = self._station.shares.search_left_s(flight.job.effort) <= 0
        return out_of_search_time and all(compilation.done for compilation in flight.required)

    def _is_late(self, flight: _Flight) -> bool:
        return time.monotonic() >= (self._limit.cutoff if flight.begun else self._limit.deadline)

    def _wait(self) -> None:
        with suppress(OutOfTime):
            self._station.worker.wait_until_started()
        start = time.monotonic()
        self._pool.wait_for(lambda: any(map(self._is_ready, self._flights)), _RECHECK_S)
        seconds = time.monotonic() - start
        self.waited_s += seconds
        if self._under_way:  # No job's share pays for starting the compilers.
            self._station.shares.charge(self._flights[0].job.effort, seconds)

    def _step(self, flight: _Flight, *, first: bool) -> None:
        job = flight.job
        self._pool.withdraw(flight.compilations.values())
        self._station.scoreboard.advance(job.effort, 0.0, job.name)
        try:
            if self._is_late(flight):
                raise OutOfTime
            if first:
                needs = next(flight.steps)
            else:
                flight.begun = self._under_way = True
                self._await_quiet()
                needs = flight.steps.send(flight.compilations)
        except StopIteration:
            pass
        except OutOfTime:
            job.abandon("skipped", _OUT_OF_TIME)
        except UnsupportedError as error:
            job.abandon("unsupported", str(error))
        except LibraryError:
            raise
        except Exception as error:
            # A fault in one family's estimates or source costs the cases that meet it, and not the run.
            _log.debug("%s failed", job.name, exc_info=True)
            job.abandon("failed", describe_error(error))
        else:
            required = {c: self._pool.submit(job.problem, c, -math.inf) for c in needs.required}
            optional = {c: self._pool.submit(job.problem, c, flight.order) for c in needs.optional}
            flight.required, flight.compilations = list(required.values()), required | optional
            return
        self._flights.remove(flight)
        self._station.shares.finish(job.effort, ran=flight.begun)
        self._station.scoreboard.advance(job.effort, math.inf, job.name)

    def _await_quiet(self) -> None:
        start = time.monotonic()
        while not (self._overlap or self._pool.idle):
            if time.monotonic() >= self._limit.cutoff:
                raise OutOfTime
            self._pool.wait_for(lambda: self._pool.idle, _RECHECK_S)
        self.waited_s += time.monotonic() - start
