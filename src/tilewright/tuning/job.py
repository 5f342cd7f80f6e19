"""A job is the work on one problem, written as steps that pause wherever kernels must be compiled."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tilewright.kernel.backend import Backend
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.space import InputSpace
from tilewright.kernel.trial import Trial
from tilewright.library.store import Library
from tilewright.measure.comparison import Comparison
from tilewright.measure.compile_pool import Compilation
from tilewright.measure.worker import CaseRefused, Worker
from tilewright.problem.case import Case
from tilewright.problem.errors import UnsupportedError
from tilewright.tuning.budget import Effort, TimeShares
from tilewright.tuning.results import Status
from tilewright.tuning.scoreboard import Scoreboard


@dataclass(frozen=True)
class Station:
    """What the jobs of one run share."""

    backend: Backend
    device: Device
    library: Library
    worker: Worker
    shares: TimeShares
    scoreboard: Scoreboard


@dataclass(frozen=True)
class Needs:
    """Kernels to compile. The optional ones are waited for only while the job has time to search."""

    required: Sequence[Candidate]
    optional: Sequence[Candidate] = field(default=())


Compiled = Mapping[Candidate, Compilation]
Steps = Generator[Needs, Compiled, None]


class Job(ABC):
    def __init__(self, station: Station, cases: Mapping[int, Case], effort: Effort) -> None:
        """`cases` share one problem and its tunables, and are keyed by their place in the run."""
        self.station = station
        self.cases = dict(cases)  # Those that have no result yet.
        self.effort = effort
        self.problem = self.first_case.problem
        self.name = self.first_case.name

    @property
    def first_case(self) -> Case:
        return next(iter(self.cases.values()))

    @cached_property
    def space(self) -> InputSpace:
        return self.station.backend.input_space(self.first_case, self.station.device)

    def steps(self) -> Steps:
        while self.cases:
            try:
                self.station.worker.require_memory(self.first_case)
                yield from self.work()
            except CaseRefused as refusal:
                for place in [place for place, case in self.cases.items() if case is refusal.case]:
                    self.refuse(place, refusal.status, str(refusal))

    @abstractmethod
    def work(self) -> Steps:
        """Settle every case. If one is refused, this is called again for the others."""

    def ranked(self) -> list[Candidate]:
        """The candidates that the cases' pins allow."""
        ranked = self.space.restricted(self.station.backend.ranked(self.problem, self.station.device))
        if not ranked:
            raise UnsupportedError(f"no kernel for this problem runs on {self.station.device.name}")
        return ranked

    def compare(self, case: Case, candidates: Sequence[Candidate], compiled: Compiled) -> Comparison:
        """Like the worker's, but candidates that did not compile get a trial too."""
        failed = [Trial(c, "failed", compiled[c].failure) for c in candidates if compiled[c].failure]
        built = [candidate for candidate in candidates if not compiled[candidate].failure]
        comparison = self.station.worker.compare(case, built) if built else Comparison((), None, False)
        for note in comparison.notes:
            self.station.scoreboard.notice(f"{case.name}: {note}")
        return replace(comparison, trials=(*comparison.trials, *failed))

    def settle(
        self, place: int, trial: Trial, comparison: Comparison | None = None, default: Trial | None = None
    ) -> None:
        space = self.space  # It is worked out from a case that has no result yet.
        case = self.cases.pop(place)
        self.station.scoreboard.settle(place, trial, comparison, default)
        if comparison is not None:
            self.station.scoreboard.compare_with_space(place, space, comparison)
        if trial.outcome == "ok" and default is not None and default.outcome != "ok":
            self.station.scoreboard.notice(
                f"{case.name}: the default kernel, {default.candidate}, is unusable "
                f"({default.outcome}: {default.reason})"
            )

    def refuse(self, place: int, status: Status, reason: str) -> None:
        del self.cases[place]
        self.station.scoreboard.refuse(place, status, reason)

    def abandon(self, status: Status, reason: str) -> None:
        for place in list(self.cases):
            self.refuse(place, status, reason)
