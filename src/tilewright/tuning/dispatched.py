"""The jobs of `check` and `bench`, which run what dispatch picks today."""

from contextlib import closing

from tilewright.dispatch.choice import choose
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.trial import Trial
from tilewright.library.ledger import DISQUALIFYING, Ledger
from tilewright.problem.errors import LibraryError
from tilewright.tuning.job import Job, Needs, Steps


class _DispatchedJob(Job):
    def chosen(self) -> Candidate:
        station = self.station
        # Dispatch may carry on without a library that it cannot read; a command says so.
        station.library.winner(self.problem, station.device)
        chosen = choose(station.backend, self.problem, station.device, station.library)
        return chosen if self.space.allows(chosen) else self.ranked()[0]

    def depose_if_unsound(self, trial: Trial) -> None:
        station = self.station
        if trial.outcome not in DISQUALIFYING:
            return
        if trial.candidate != station.library.winner(self.problem, station.device):
            return
        source_hash = station.backend.source_hash(self.problem, trial.candidate, station.device)
        try:
            with closing(Ledger(station.library, station.device)) as ledger:
                ledger.record(self.problem, trial, source_hash)
            station.scoreboard.notice(f"{self.name}: the stored winner was removed; run `tune` for a new one")
        except LibraryError as error:
            station.scoreboard.notice(f"{self.name}: the stored winner could not be removed: {error}")


class CheckJob(_DispatchedJob):
    def work(self) -> Steps:
        chosen = self.chosen()
        failure = (yield Needs([chosen]))[chosen].failure
        for place, case in list(self.cases.items()):
            trial = Trial(chosen, "failed", failure) if failure else self.station.worker.check(case, chosen)
            self.depose_if_unsound(trial)
            self.settle(place, trial)


class BenchJob(_DispatchedJob):
    def work(self) -> Steps:
        default, chosen = self.ranked()[0], self.chosen()
        candidates = list(dict.fromkeys([chosen, default]))
        compiled = yield Needs(candidates)
        for place, case in list(self.cases.items()):
            comparison = self.compare(case, candidates, compiled)
            trials = {trial.candidate: trial for trial in comparison.trials}
            self.depose_if_unsound(trials[chosen])
            self.settle(place, trials[chosen], comparison, trials[default])
