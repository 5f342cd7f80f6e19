"""The results of one fleet, as they come in."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tilewright.problem.case import Case
from tilewright.problem.problem import Problem
from tilewright.tuning.cluster.posts import News, Settled, Tried
from tilewright.tuning.results import CaseResult, describe


class Tally:
    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases = cases
        self._rows = {place: describe(case) for place, case in enumerate(cases) if case.problem.is_empty}
        self._timed: Counter[Problem] = Counter()

    def hear(self, news: News) -> None:
        if isinstance(news, Settled):
            self._rows[news.place] = news.row
        elif isinstance(news, Tried) and news.trial.timing is not None:
            self._timed[news.problem] += 1

    def fail(self, places: Iterable[int], reason: str) -> None:
        """Those of the cases that have no result. One that is still on its way takes this one's place."""
        for place in places:
            self._rows.setdefault(
                place, replace(describe(self._cases[place]), status="failed", reason=reason)
            )

    def rows(self, unsettled_reason: str) -> tuple[CaseResult, ...]:
        """Trials of attempts that were lost or cut off count for their problem's first case."""
        uncounted = self._timed.copy()
        for place, row in self._rows.items():
            uncounted[self._cases[place].problem] -= row.trials
        rows = []
        for place, case in enumerate(self._cases):
            row = self._rows.get(place) or replace(describe(case), status="skipped", reason=unsettled_reason)
            rows.append(replace(row, trials=row.trials + max(0, uncounted.pop(case.problem, 0))))
        return tuple(rows)
