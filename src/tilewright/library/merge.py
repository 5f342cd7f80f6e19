"""Adding other libraries' trials, winners and verdicts to a library, all or none."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field

from tilewright.library.contents import TRIAL_COLUMNS, Contents, TrialRow, trial_rows
from tilewright.library.database import transaction
from tilewright.library.rows import SAME_PROBLEM, DeviceModel, candidate_columns, row_numbers
from tilewright.library.store import Library
from tilewright.library.trials import DISQUALIFYING
from tilewright.library.verdicts import add_later_verdicts
from tilewright.library.winners import Winner, stored_winners

_Slot = tuple[DeviceModel, str]  # What has one winner: a problem on a device.


@dataclass
class Merged:
    """What a merge did. The winners in the last three lists live on as trials."""

    new_trials: int = 0
    new_verdicts: int = 0
    added: list[Winner] = field(default_factory=list)  # For problems that had none.
    replaced: list[Winner] = field(default_factory=list)  # The library's own, which gave way to later ones.
    outdated: list[Winner] = field(default_factory=list)  # Those that came in, and gave way.
    unsound: list[Winner] = field(default_factory=list)  # A trial shows that they are wrong, crash or hang.


def merge(library: Library, sources: Sequence[Contents]) -> Merged:
    """The winners that result depend neither on the order of the sources, nor on how often they come.

    The later of two winners stays, as it does in one library. Their times are not compared: they were taken
    apart, and maybe of different source.
    """
    with library.writing() as connection, transaction(connection):
        merged = Merged(sum(_add_trials(connection, source.trials) for source in sources))
        merged.new_verdicts = add_later_verdicts(connection, (x for s in sources for x in s.verdicts))
        own = {_slot(winner): winner for winner in stored_winners(connection, library.path)}
        rivals: dict[_Slot, dict[Winner, None]] = defaultdict(dict)
        for source in sources:
            for winner in source.winners:
                rivals[_slot(winner)][winner] = None
        touched = {(trial.device, trial.key) for source in sources for trial in source.trials}
        for slot in dict.fromkeys([*rivals, *touched & own.keys()]):
            _contest(connection, own.get(slot), rivals[slot], merged)
    return merged


def _slot(winner: Winner) -> _Slot:
    return winner.device, winner.key


def _add_trials(connection: sqlite3.Connection, trials: Sequence[TrialRow]) -> int:
    slots = dict.fromkeys((trial.device, trial.key) for trial in trials)
    present = Counter(trial_rows(connection, dict.fromkeys(key for _, key in slots)).values())
    numbers = {slot: row_numbers(connection, _names(*slot)) for slot in slots}
    rows = []
    for trial in trials:
        present[trial] -= 1
        if present[trial] < 0:
            rows.append((*numbers[trial.device, trial.key], *trial[2:]))
    names, marks = ", ".join(TRIAL_COLUMNS), ", ?" * len(TRIAL_COLUMNS)
    connection.executemany(f"INSERT INTO trials (problem, device, {names}) VALUES (?, ?{marks})", rows)
    return len(rows)


def _contest(
    connection: sqlite3.Connection, own: Winner | None, rivals: Iterable[Winner], merged: Merged
) -> None:
    entrants = list(dict.fromkeys([*([own] if own else []), *rivals]))
    device, key = _slot(entrants[0])
    trials = [trial for trial in trial_rows(connection, [key]).values() if trial.device == device]
    sound = [winner for winner in entrants if not any(_disproves(trial, winner) for trial in trials)]
    best = max(sound, key=lambda winner: (winner.recorded_at, -winner.time_us, repr(winner)), default=None)
    for winner in entrants:
        if winner == best:
            continue
        losers = merged.replaced if winner == own else merged.outdated
        (losers if winner in sound else merged.unsound).append(winner)
        as_trial = _as_trial(winner)
        if not any(_kernel(trial) == _kernel(as_trial) for trial in trials):
            trials.append(as_trial)
            _add_trials(connection, [as_trial])
    if best == own:
        return
    connection.execute(f"DELETE FROM winners WHERE {SAME_PROBLEM}", _names(device, key))
    if best is not None:
        row = _as_trial(best)
        connection.execute(
            "INSERT INTO winners (problem, device, driver, compiler, family, config, source_hash,"
            " median_us, recorded_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*row_numbers(connection, _names(device, key)), *_kernel(row), row.median_us, row.recorded_at),
        )
        if own is None:
            merged.added.append(best)


def _disproves(trial: TrialRow, winner: Winner) -> bool:
    """An earlier failure of other source, or under another compiler, may since have been mended."""
    if trial.outcome not in DISQUALIFYING:
        return False
    row = _as_trial(winner)
    same_candidate = (trial.family, trial.config) == (row.family, row.config)
    return _kernel(trial) == _kernel(row) or (same_candidate and trial.recorded_at > row.recorded_at)


def _kernel(trial: TrialRow) -> tuple[str, ...]:
    return trial.driver, trial.compiler, trial.family, trial.config, trial.source_hash


def _as_trial(winner: Winner) -> TrialRow:
    """A winner has passed the check, and its one time is all that is known of its timing."""
    config = str(candidate_columns(winner.candidate)["config"])
    kernel = winner.driver, winner.compiler, winner.candidate.family, config, winner.source_hash
    return TrialRow(*_slot(winner), *kernel, "ok", None, winner.time_us, 0.0, 1, None, winner.recorded_at)


def _names(device: DeviceModel, key: str) -> dict[str, object]:
    return {"key": key, **asdict(device)}
