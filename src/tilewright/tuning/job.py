"""A job is the work on one problem, written as steps that pause wherever kernels must be compiled."""

from abc import ABC, abstractmethod
from collections.abc import Container, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, islice

import psutil

from tilewright.kernel.asked import asked_space
from tilewright.kernel.backend import Backend
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.pins import pinned_space
from tilewright.kernel.space import InputSpace
from tilewright.kernel.trial import Trial
from tilewright.library.store import Library
from tilewright.measure.comparison import Comparison
from tilewright.measure.compile_pool import Compilation
from tilewright.measure.worker import CaseRefused, Worker
from tilewright.problem.case import Case
from tilewright.problem.errors import UnsupportedError
from tilewright.problem.problem import Gemm
from tilewright.tuning.budget import Effort, TimeShares
from tilewright.tuning.granularity import with_granularity
from tilewright.tuning.options import RunOptions
from tilewright.tuning.results import CaseResult, Status
from tilewright.tuning.scoreboard import Scoreboard

_BATCH_PER_CORE = 4


@dataclass(frozen=True)
class Station:
    """What the jobs of one run share."""

    backend: Backend
    device: Device
    library: Library
    worker: Worker
    shares: TimeShares
    scoreboard: Scoreboard
    options: RunOptions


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
        backend, device, case = self.station.backend, self.station.device, self.first_case
        space = pinned_space(backend, case, device) or asked_space(backend, case, device)
        space, chosen = space or backend.input_space(case, device), self.station.options.space
        has_tilings = case.tilings is not None and backend.takes_tilings
        if has_tilings and space.offer is None:
            if chosen == "file":
                raise UnsupportedError(space.notes[0])
            return replace(space, notes=(f"{space.notes[0]}; the back end's own space was used",))
        if chosen == "file" and not (space.offer or space.swept or space.pinned or case.tilings):
            self.station.scoreboard.notice("where an input names no kernel, the back end's own space is used")
        return space.alone() if chosen == "file" or (chosen is None and has_tilings) else space

    def steps(self) -> Steps:
        try:
            while self.cases:
                try:
                    self.station.worker.require_memory(self.first_case)
                    yield from self.work()
                except CaseRefused as refusal:
                    for place in [place for place, case in self.cases.items() if case is refusal.case]:
                        self.refuse(place, refusal.status, str(refusal))
        finally:
            self.release()

    def release(self) -> None:
        """A run may have thousands of jobs, each with thousands of candidates."""
        vars(self).pop("space", None)

    @abstractmethod
    def work(self) -> Steps:
        """Settle every case. If one is refused, this is called again for the others."""

    def ranked(self) -> list[Candidate]:
        """The candidates that the cases' pins allow."""
        ranked = self.space.restricted(self.station.backend.ranked(self.problem, self.station.device))
        if not ranked:
            raise UnsupportedError(f"no kernel for this problem runs on {self.station.device.name}")
        return ranked

    def every_batch(self, skipped: Container[Candidate] = ()) -> Iterator[list[Candidate]]:
        """Each allowed candidate once, in batches that keep all the compilers busy."""
        space = self.space
        own = [] if space.offer and space.pinned else [c for c in self.ranked() if not space.offers(c)]
        every = chain(dict.fromkeys([*own, *space.swept]), space.offer.every() if space.offer else ())
        left = (candidate for candidate in every if candidate not in skipped)
        while batch := list(islice(left, _BATCH_PER_CORE * (psutil.cpu_count() or 1))):
            yield batch

    def preload(self, candidates: Sequence[Candidate]) -> None:
        if not self.station.backend.compiles_ahead:
            self.station.worker.preload(self.first_case, candidates)

    def compare(self, case: Case, candidates: Sequence[Candidate], compiled: Compiled) -> Comparison:
        """Like the worker's, but candidates that did not compile get a trial too."""
        failed = [Trial(c, "failed", compiled[c].failure) for c in candidates if compiled[c].failure]
        built = [candidate for candidate in candidates if not compiled[candidate].failure]
        comparison = self.station.worker.compare(case, built) if built else Comparison((), None, False)
        for note in comparison.notes:
            self.station.scoreboard.notice_of_peer(case.name, note)
        return replace(comparison, trials=(*comparison.trials, *failed))

    def settle(
        self, place: int, trial: Trial, comparison: Comparison | None = None, default: Trial | None = None
    ) -> None:
        space = self.space  # It is worked out from a case that has no result yet.
        case = self.cases.pop(place)
        if trial.outcome == "ok" and trial.objection:
            trial = replace(trial, outcome="wrong", reason=trial.objection)
        self.station.scoreboard.settle(place, trial, comparison, default)
        if comparison is not None:
            self.station.scoreboard.compare_with_space(place, space, comparison)
        self.station.scoreboard.amend(place, partial(self._explained, case, trial.candidate, space))
        if trial.outcome == "ok" and default is not None and default.outcome != "ok":
            self.station.scoreboard.notice(
                f"{case.name}: the default kernel, {default.candidate}, is unusable "
                f"({default.outcome}: {default.reason})"
            )

    def _explained(self, case: Case, candidate: Candidate, space: InputSpace, row: CaseResult) -> CaseResult:
        row = replace(row, notes=(*row.notes, *space.notes))
        if case.tilings is not None and space.offers(candidate):
            row = replace(row, solution=case.tilings.spelled(candidate.config))
        family, config = self.station.backend.resolve(candidate)
        if isinstance(self.problem, Gemm) and (tile := family.tile(self.problem, config)):
            row = with_granularity(row, self.problem, tile, self.station.device)
        return row

    def refuse(self, place: int, status: Status, reason: str) -> None:
        del self.cases[place]
        self.station.scoreboard.refuse(place, status, reason)

    def abandon(self, status: Status, reason: str) -> None:
        for place in list(self.cases):
            self.refuse(place, status, reason)
