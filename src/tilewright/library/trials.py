"""Reading the trials of one problem, and choosing among several of one kernel."""

import sqlite3
from collections.abc import Callable
from pathlib import Path

from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.trial import Timing, Trial
from tilewright.library.rows import SAME_PROBLEM, checked_rows, key_columns, stored_candidate
from tilewright.problem.problem import Problem

# These count against a kernel whatever else it did. `failed` does not: the machine may have been at fault.
DISQUALIFYING = ("wrong", "crashed", "hung")

SourceHash = Callable[[Candidate], str | None]  # Of today's source. Trials of another source are left out.


def stored_trials(
    connection: sqlite3.Connection,
    path: Path,
    problem: Problem,
    device: Device,
    source_hash: SourceHash | None,
) -> dict[Candidate, Trial]:
    rows = connection.execute(
        "SELECT family, config, source_hash, outcome, reason, median_us, spread_us, samples, error"
        f" FROM trials WHERE {SAME_PROBLEM} AND driver = :driver AND compiler = :compiler ORDER BY id",
        key_columns(problem, device),
    )
    trials: dict[Candidate, Trial] = {}
    for family, config, stored_hash, outcome, reason, *times, error in checked_rows(rows):
        candidate = stored_candidate(family, config, path)
        if source_hash is not None and stored_hash != source_hash(candidate):
            continue
        timing = None if times[0] is None else Timing(*times)
        trial = Trial(candidate, outcome, reason, timing, error)
        if candidate not in trials or _weight(trial) >= _weight(trials[candidate]):
            trials[candidate] = trial
    return trials


def _weight(trial: Trial) -> int:
    return 2 if trial.outcome in DISQUALIFYING else int(trial.outcome == "ok")
