"""The jobs of `check` and `bench`, which run what dispatch picks today."""

from contextlib import closing
from dataclasses import replace

from tilewright.dispatch.choice import Choice, explained_choice
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.trial import Trial
from tilewright.library.ledger import Ledger
from tilewright.library.trials import DISQUALIFYING
from tilewright.problem.errors import LibraryError
from tilewright.search.strategy import fastest_first
from tilewright.tuning.job import Job, Needs, Steps


class _DispatchedJob(Job):
    def chosen(self) -> Candidate:
        choice = self._choice()
        for place in self.cases:
            self.station.scoreboard.amend(place, lambda row: replace(row, choice=choice.reason))
        return choice.candidate

    def _choice(self) -> Choice:
        station = self.station
        # Dispatch may carry on without a library that it cannot read; a command says so.
        station.library.winner(self.problem, station.device)
        choice = explained_choice(station.backend, self.problem, station.device, station.library)
        if self.space.allows(choice.candidate):
            return choice
        trials = {trial.candidate: trial for trial in station.library.trials(self.problem, station.device)}
        allowed = (candidate for candidate, _ in fastest_first(trials) if self._is_usable(candidate))
        return Choice(next(allowed, self.ranked()[0]), "the best that the input allows")

    def _is_usable(self, candidate: Candidate) -> bool:
        backend, device = self.station.backend, self.station.device
        return backend.why_illegal(self.problem, candidate, device) is None and self.space.allows(candidate)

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
        ((place, case),) = self.cases.items()
        trial = self._check(chosen, (yield Needs([chosen]))[chosen].failure)
        if self.station.options.exhaustive:
            count = 1
            for batch in self.every_batch(skipped={chosen}):
                compiled = yield Needs(batch)
                self.preload(batch)
                others = [self._check(candidate, compiled[candidate].failure) for candidate in batch]
                trial = min(trial, *others, key=lambda each: (each.outcome == "ok", not each.objection))
                count += len(batch)
            self.station.scoreboard.notice(f"{case.name}: kernels checked: {count}")
        self.settle(place, trial)

    def _check(self, candidate: Candidate, compile_failure: str | None) -> Trial:
        if compile_failure:
            return Trial(candidate, "failed", compile_failure)
        trial = self.station.worker.check(self.first_case, candidate)
        self.depose_if_unsound(trial)
        return trial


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
