"""A run's results, notices and progress, as they come in."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from tilewright.kernel.space import InputSpace
from tilewright.kernel.trial import Trial
from tilewright.measure.comparison import MOST_CREDIBLE_LEAD, Comparison, peer_lags
from tilewright.problem.case import Case
from tilewright.search.strategy import fastest_first
from tilewright.tuning.budget import Effort
from tilewright.tuning.results import CaseResult, MetricResult, Status, describe
from tilewright.tuning.site import Progress

_LAGGING = (
    f"the peer was timed twice, and took over {MOST_CREDIBLE_LEAD} times as long as our kernel; "
    "that is far below what the machine can do, so the ratio says more of the peer than of the kernel"
)


class Scoreboard:
    """Cases are named by their place in the run."""

    def __init__(
        self,
        cases: Sequence[Case],
        efforts: Sequence[Effort],
        progress: Progress | None,
        report: Callable[[int, CaseResult], None] = lambda *_: None,
    ) -> None:
        self._cases = cases
        self._report = report
        self._rows = [describe(case) for case in cases]
        self._settled = {place for place, case in enumerate(cases) if case.problem.is_empty}
        self._notices: dict[str, None] = {}
        self._peer_notes: dict[str, dict[str, str]] = {}  # By what they say less its numbers, and by case.
        self._rejected: list[tuple[str, Trial]] = []
        self._progress = progress
        self._left = {effort: effort.total_s for effort in efforts}
        self._total = sum(self._left.values())
        self._done = 0.0

    def rows(self, unsettled_reason: str) -> tuple[CaseResult, ...]:
        return tuple(
            row if place in self._settled else replace(row, status="skipped", reason=unsettled_reason)
            for place, row in enumerate(self._rows)
        )

    def timed(self) -> list[Case]:
        return [case for case, row in zip(self._cases, self._rows, strict=True) if row.time_us]

    def notices(self) -> tuple[str, ...]:
        summaries = []
        for notes in self._peer_notes.values():
            (name, note), *others = notes.items()
            alike = f"; the same for {len(others)} more, the last being {others[-1][0]}" if others else ""
            summaries.append(f"{name}: {note}{alike}")
        for outcome in ("wrong", "failed", "crashed", "hung"):
            if rejected := [(name, trial) for name, trial in self._rejected if trial.outcome == outcome]:
                name, first = rejected[0]
                summaries.append(
                    f"candidates recorded as {outcome}: {len(rejected)}; "
                    f"the first, for {name}, was {first.candidate}: {first.reason}"
                )
        return (*self._notices, *summaries)

    def notice(self, text: str) -> None:
        self._notices[text] = None

    def notice_of_peer(self, case_name: str, note: str) -> None:
        """A peer with one fault has it in many cases, which is said once."""
        self._peer_notes.setdefault(re.sub(r"\[.*?\]|-?\d[\d.e+-]*", "", note), {})[case_name] = note

    def count_trial(self, place: int) -> None:
        self._rows[place] = replace(self._rows[place], trials=self._rows[place].trials + 1)

    def count_rejection(self, case_name: str, trial: Trial) -> None:
        self._rejected.append((case_name, trial))

    def refuse(self, place: int, status: Status, reason: str) -> None:
        self._settled.add(place)
        self._rows[place] = replace(self._rows[place], status=status, reason=reason)

    def settle(self, place: int, trial: Trial, comparison: Comparison | None, default: Trial | None) -> None:
        candidate = trial.candidate
        row = replace(self._rows[place], kernel=candidate.family, config=candidate.config, error=trial.error)
        if trial.outcome != "ok":
            status: Status = "wrong" if trial.outcome == "wrong" else "failed"
            reason = trial.reason if trial.outcome == status else f"{trial.outcome}: {trial.reason}"
            row = replace(row, status=status, reason=reason or trial.outcome)
        elif comparison is not None and (timing := trial.timing) is not None:
            row = replace(
                row,
                time_us=timing.median_us,
                spread_us=timing.spread_us,
                default_us=default.timing.median_us if default and default.timing else None,
                fits_cache=comparison.fits_cache,
                notes=(comparison.clock_caveat,) if comparison.clock_caveat else (),
                metrics=tuple(
                    MetricResult(metric.kind, metric.amount / timing.median_us / 1e3)
                    for metric in self._cases[place].metrics
                    if timing.median_us > 0
                ),
            )
            if (peer := comparison.peer) is not None:
                row = replace(
                    row,
                    peer=peer.name,
                    peer_us=peer.timing.median_us,
                    peer_spread_us=peer.timing.spread_us,
                    peer_error=peer.error,
                    peer_caveat=peer.caveat,
                )
                if peer_lags(timing.median_us, peer.timing.median_us):
                    row = replace(row, notes=(*row.notes, _LAGGING))
                    self.notice_of_peer(row.name, _LAGGING)
        self._rows[place] = row
        self._settled.add(place)

    def compare_with_space(self, place: int, space: InputSpace, comparison: Comparison) -> None:
        """Adds the best of the input's own kernels, as far as they were in the comparison."""
        row, times = self._rows[place], fastest_first({trial.candidate: trial for trial in comparison.trials})
        if best := next((entry for entry in times if space.names(entry[0])), None):
            row = replace(row, space_kernel=best[0].family, space_config=best[0].config, space_us=best[1])
        default_us = next((time_us for candidate, time_us in times if candidate in space.defaults), None)
        self._rows[place] = replace(row, upstream_default_us=default_us)

    def amend(self, place: int, change: Callable[[CaseResult], CaseResult]) -> None:
        self._rows[place] = change(self._rows[place])
        self._report(place, self._rows[place])

    def advance(self, effort: Effort, expected_s: float, label: str) -> None:
        """A job has done this much of its expected work; never more than all of it."""
        step = min(expected_s, self._left[effort])
        self._left[effort] -= step
        self._done = min(self._done + step, self._total)
        if self._progress is not None:
            self._progress.update(self._done, self._total, label)
