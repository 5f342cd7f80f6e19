"""The job of `tune`: search, time the leaders again, and store the winner."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice

from tilewright.dispatch.choice import suggested
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.trial import Trial
from tilewright.library.ledger import Ledger
from tilewright.problem.case import Case
from tilewright.search.strategy import Search, Strategy, fastest_first
from tilewright.tuning.budget import Effort
from tilewright.tuning.job import Job, Needs, Station, Steps

_log = logging.getLogger(__name__)

_FINALISTS = 3
_LONG_US = 100_000  # A trial of such a call says as much as a turn of the final does.
_LONG_LEAD = 1.03  # Over the default, for which a long call is worth a place in the final.
_FINALIST_MARGIN = 1.15  # Times the best time of the search.


class TuneJob(Job):
    def __init__(
        self, station: Station, cases: Mapping[int, Case], effort: Effort, ledger: Ledger, strategy: Strategy
    ) -> None:
        super().__init__(station, cases, effort)
        self._ledger = ledger
        self._strategy = strategy
        self._trials: dict[Candidate, Trial] = {}
        self._stores_winner = True

    def work(self) -> Steps:
        backend, device = self.station.backend, self.station.device
        ranked = self.ranked()
        stored = self.station.library.winner(self.problem, device)
        hints = [stored] if stored and backend.why_illegal(self.problem, stored, device) is None else []
        # A pin's winner says nothing against a stored one that the pin rules out.
        self._stores_winner = all(map(self.space.allows, hints))
        hints = hints if self._stores_winner else []
        known = self._ledger.trials(self.problem, self._source_hash)
        self._trials = {
            candidate: trial for candidate, trial in known.items() if self.space.allows(candidate)
        }
        if all(trial.outcome == "failed" for trial in self._trials.values()):
            # When nothing at all could be built, the machine was at fault, and may have been mended.
            self._trials = {}
        asked = list(dict.fromkeys([*self.space.swept, *self.space.defaults]))
        if self.station.options.exhaustive:
            yield from self._exhaust()
        else:
            yield from self._search_each(ranked, hints, asked)
        yield from self._measure_all(asked)
        yield from self._decide(ranked[0], hints)

    def release(self) -> None:
        super().release()
        self._trials = {}

    def _search_each(
        self, ranked: Sequence[Candidate], hints: Sequence[Candidate], asked: Sequence[Candidate]
    ) -> Steps:
        """The input's offer and the back end's own kernels share the budget. What is asked comes on top."""
        space, budget = self.space, self.effort.trials

        def is_own(candidate: Candidate) -> bool:
            return candidate not in asked and not space.offers(candidate)

        own = [] if space.offer and space.pinned else list(filter(is_own, ranked))
        if space.offer:
            share = math.ceil(budget / 2) if own else budget
            budget -= min(share, len(space.offer.ranked))
            yield from self._search(space.offer.ranked, share, hints, space.offers)
        if own:
            yield from self._search(own, budget, hints, is_own)

    def _search(
        self,
        ranked: Sequence[Candidate],
        budget: int,
        hints: Sequence[Candidate],
        belongs: Callable[[Candidate], bool],
    ) -> Steps:
        backend, device = self.station.backend, self.station.device
        similar = suggested(backend, self.problem, device, self.station.library, ranked)
        starts = [*filter(belongs, hints), *(suggestion.candidate for suggestion in similar)]
        search = Search(ranked, partial(backend.estimate_us, self.problem, device=device), budget, starts)

        def next_batch() -> list[Candidate]:
            return self._strategy(search, {c: trial for c, trial in self._trials.items() if belongs(c)})

        while self._may_search() and (batch := next_batch()):
            yield from self._try_in_time(batch)

    def _exhaust(self) -> Steps:
        for batch in self.every_batch(skipped=self._trials):
            if self._may_search():
                yield from self._try_in_time(batch)
            if not all(candidate in self._trials for candidate in batch):
                self.station.scoreboard.notice(
                    f"{self.name}: the time limit ended the exhaustive search; the next run continues it"
                )
                return

    def _try_in_time(self, batch: Sequence[Candidate]) -> Steps:
        required = 0 if self._leader_us() else 1
        compiled = yield Needs(batch[:required], batch[required:])
        self.preload(batch)
        for candidate in batch:
            if compiled[candidate].done and self._may_search():
                self._try(candidate, compiled[candidate].failure)

    def _measure_all(self, candidates: Sequence[Candidate]) -> Steps:
        if untried := [candidate for candidate in candidates if candidate not in self._trials]:
            compiled = yield Needs(untried)
            self.preload(untried)
            for candidate in untried:
                self._try(candidate, compiled[candidate].failure)

    def _may_search(self) -> bool:
        return self._leader_us() is None or self.station.shares.search_left_s(self.effort) > 0

    def _try(self, candidate: Candidate, compile_failure: str | None) -> None:
        station = self.station
        place, case = next(iter(self.cases.items()))
        if compile_failure is None:
            station.worker.open(case)
            start = time.monotonic()
            trial = station.worker.trial(case, candidate, self._leader_us())
            seconds = time.monotonic() - start
            station.shares.charge(self.effort, seconds)
        else:
            trial, seconds = Trial(candidate, "failed", compile_failure), 0.0
        self._record(trial)
        if trial.timing is not None:
            station.scoreboard.count_trial(place)
            _log.debug("%s: %s: %.2f us (in %.3f s)", case.name, candidate, trial.timing.median_us, seconds)
        station.scoreboard.advance(self.effort, self.effort.trial_s, case.name)

    def _decide(self, default: Candidate, hints: Sequence[Candidate]) -> Steps:
        """The finalists meet the peer on every case's own data, again if the search's leader drops out."""
        while finalists := self._finalists(default, hints):
            compiled = yield Needs(finalists)
            self.preload(finalists)
            comparisons = {
                place: self.compare(case, finalists, compiled) for place, case in self.cases.items()
            }
            heats = {place: {t.candidate: t for t in each.trials} for place, each in comparisons.items()}
            for heat in heats.values():
                for trial in heat.values():
                    if trial.outcome != "ok" and not self._is_out(trial.candidate):
                        self._record(trial)
            sound = [candidate for candidate in finalists if not self._is_out(candidate)]
            if not sound or not set(self._leaders(default)[:1]) <= set(sound):
                continue

            times = {candidate: [_time_us(heat[candidate]) for heat in heats.values()] for candidate in sound}
            winner = _winner(times, default)
            if self._stores_winner:
                source_hash = self._source_hash(winner) or ""
                self._ledger.store_winner(self.problem, winner, source_hash, times[winner][0])
            for place, heat in heats.items():
                default_trial = heat[default] if default in sound else self._trials[default]
                self.settle(place, heat[winner], comparisons[place], default_trial)
            return
        for place in list(self.cases):
            self.settle(place, self._trials[default])

    def _finalists(self, default: Candidate, hints: Sequence[Candidate]) -> list[Candidate]:
        times, finalists = fastest_first(self._trials), [default, *hints, *self._leaders(default)]
        for belongs in (self.space.names, self.space.defaults.__contains__):
            finalists += islice((candidate for candidate, _ in times if belongs(candidate)), 1)
        return [candidate for candidate in dict.fromkeys(finalists) if not self._is_out(candidate)]

    def _leaders(self, default: Candidate) -> list[Candidate]:
        if not (times := fastest_first(self._trials)):
            return []
        best, best_us = times[0]
        if best_us > _LONG_US:
            return [best if dict(times).get(default, math.inf) > _LONG_LEAD * best_us else default]
        return [c for c, time_us in times[:_FINALISTS] if time_us <= _FINALIST_MARGIN * best_us]

    def _is_out(self, candidate: Candidate) -> bool:
        return candidate in self._trials and self._trials[candidate].outcome != "ok"

    def _record(self, trial: Trial) -> None:
        self._ledger.record(self.problem, trial, self._source_hash(trial.candidate) or "")
        self._trials[trial.candidate] = trial
        if trial.outcome != "ok":
            self.station.scoreboard.count_rejection(self.name, trial)
            _log.debug("%s: %s: %s: %s", self.name, trial.candidate, trial.outcome, trial.reason)

    def _leader_us(self) -> float | None:
        return min((t.timing.median_us for t in self._trials.values() if t.timing), default=None)

    def _source_hash(self, candidate: Candidate) -> str | None:
        return self.station.backend.todays_hash(self.problem, candidate, self.station.device)


def _time_us(trial: Trial) -> float:
    assert trial.timing is not None
    return trial.timing.median_us


def _winner(times: Mapping[Candidate, Sequence[float]], default: Candidate) -> Candidate:
    """The best geometric mean over the cases, among those that are nowhere slower than the default."""
    limits = times.get(default)
    eligible = [
        candidate
        for candidate, own in times.items()
        if limits is None or all(time_us <= limit for time_us, limit in zip(own, limits, strict=True))
    ]
    return min(eligible, key=lambda candidate: sum(math.log(max(t, 1e-9)) for t in times[candidate]))
