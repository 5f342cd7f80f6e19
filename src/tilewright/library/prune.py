"""Removing what no run on this machine would use."""

from collections import Counter
from dataclasses import asdict, dataclass, field

from tilewright.library.contents import TrialRow, library_trials, library_verdicts, library_winners
from tilewright.library.database import transaction
from tilewright.library.rows import SAME_PROBLEM, DeviceModel, stored_candidate
from tilewright.library.standing import Standing, StandingCheck
from tilewright.library.store import Library
from tilewright.library.verdicts import Verdict, remove_verdicts
from tilewright.library.winners import Winner, stored_winners

_STALE: tuple[Standing, ...] = ("other driver", "other compiler", "other source", "illegal")


@dataclass
class Pruning:
    """What is to go, and why."""

    winners: dict[Winner, str] = field(default_factory=dict)
    trials: dict[int, tuple[TrialRow, str]] = field(default_factory=dict)  # By row number.
    verdicts: list[Verdict] = field(default_factory=list)
    kept_winners: int = 0
    kept_trials: int = 0

    def trial_counts(self) -> dict[tuple[DeviceModel, str], int]:
        return dict(sorted(Counter((row.device, why) for row, why in self.trials.values()).items()))


def find_prunable(
    library: Library, check: StandingCheck, *, backend: str | None, all_trials: bool, absent_devices: bool
) -> Pruning:
    """Only reads. A stale winner stays while it is legal, since calls use it and `tune` starts from it."""
    absent: tuple[Standing, ...] = ("absent device",) if absent_devices else ()
    pruning = Pruning()
    for winner in library_winners(library):
        if backend in (None, winner.device.backend) and (why := check.winner(winner)) in ("illegal", *absent):
            pruning.winners[winner] = why
        else:
            pruning.kept_winners += 1
    for number, row in library_trials(library).items():
        if backend in (None, row.device.backend):
            if all_trials:
                pruning.trials[number] = row, "all were asked for"
            else:
                candidate = stored_candidate(row.family, row.config, library.path)
                why = check.kernel(
                    row.device, row.key, candidate, (row.driver, row.compiler, row.source_hash)
                )
                if why in (*_STALE, *absent):
                    pruning.trials[number] = row, why
        pruning.kept_trials += number not in pruning.trials
    pruning.verdicts = [
        verdict
        for verdict in library_verdicts(library)
        if backend in (None, verdict.device.backend)
        and (all_trials or check.verdict(verdict) in (*_STALE, *absent))
    ]
    return pruning


def prune(library: Library, pruning: Pruning) -> None:
    """Whatever a run has stored since the plan was made stays."""
    if not (pruning.winners or pruning.trials or pruning.verdicts):
        return
    with library.writing() as connection:
        with transaction(connection):
            for winner in pruning.winners.keys() & stored_winners(connection, library.path):
                names = {"key": winner.key, **asdict(winner.device)}
                connection.execute(f"DELETE FROM winners WHERE {SAME_PROBLEM}", names)
            # SQLite gives the numbers of rows that another pruning removed to new ones.
            rows = ((number, row.recorded_at) for number, (row, _) in pruning.trials.items())
            connection.executemany("DELETE FROM trials WHERE id = ? AND recorded_at = ?", rows)
            remove_verdicts(connection, pruning.verdicts)
            for table, column in (("problems", "problem"), ("devices", "device")):
                used = " UNION ".join(f"SELECT {column} FROM {x}" for x in ("trials", "winners", "verdicts"))
                connection.execute(f"DELETE FROM {table} WHERE id NOT IN ({used})")
        connection.execute("VACUUM")
