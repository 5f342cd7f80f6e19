"""What races against a framework's own kernels showed, so that a later process need not race again."""

import json
import math
import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Self

from tilewright.kernel.device import Device
from tilewright.library.database import transaction
from tilewright.library.rows import SAME_PROBLEM, DeviceModel, checked_rows, row_numbers
from tilewright.library.schema import VERDICTS_SINCE
from tilewright.library.store import Library
from tilewright.problem.keys import problem_key
from tilewright.problem.problem import Problem

Times = Mapping[str, list[float]]  # By contender, in microseconds at each size that was raced.

_COLUMNS = ("setting", "driver", "compiler", "kernels", "times", "recorded_at")
_SAME_RACE = f"{SAME_PROBLEM} AND setting = :setting"
_PATIENCE_S = 0.25  # A verdict is cheaper to make again than to wait for.


@dataclass(frozen=True, slots=True)
class Verdict:
    """A device, a problem and a setting have one. The fields after the first two are columns."""

    device: DeviceModel
    key: str
    setting: str  # JSON of all else that tells races apart, such as the rival's version.
    driver: str
    compiler: str
    kernels: str  # A hash of those that ran for us.
    times: str  # JSON of `Times`.
    recorded_at: str

    @classmethod
    def unfinished(cls, device: Device, problem: Problem, setting: str, kernels: str) -> Self:
        """It has no times yet."""
        now = datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S")
        built_with = device.driver, device.compiler, kernels
        return cls(DeviceModel.of(device), problem_key(problem), setting, *built_with, "{}", now)

    @property
    def names(self) -> dict[str, object]:
        return asdict(self) | asdict(self.device)


def stored_times(library: Library, asked: Verdict, contenders: Iterable[str], sizes: int) -> Times | None:
    """Those of a race like `asked`, unless they are outdated or make no sense."""
    with library.reading() as connection:
        if connection is None or not _has_verdicts(connection):
            return None
        current = "driver = :driver AND compiler = :compiler AND kernels = :kernels"
        query = f"SELECT times FROM verdicts WHERE {_SAME_RACE} AND {current}"
        rows = checked_rows(connection.execute(query, asked.names))
    try:
        stored = json.loads(rows[0][0])
        times = {name: [float(time_us) for time_us in stored[name]] for name in contenders}
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError):
        return None
    sound = all(len(own) == sizes and all(0 < x < math.inf for x in own) for own in times.values())
    return times if sound else None


def store_verdicts(library: Library, verdicts: Iterable[Verdict]) -> None:
    with library.writing(_PATIENCE_S) as connection, transaction(connection):
        for verdict in verdicts:
            _insert(connection, verdict)


def stored_verdicts(connection: sqlite3.Connection) -> list[Verdict]:
    if not _has_verdicts(connection):
        return []
    rows = connection.execute(
        f"SELECT backend, name, architecture, units, features, key, {', '.join(_COLUMNS)}"
        " FROM verdicts JOIN devices ON devices.id = device JOIN problems ON problems.id = problem"
    )
    return [Verdict(DeviceModel(*row[:5]), *row[5:]) for row in checked_rows(rows)]


def add_later_verdicts(connection: sqlite3.Connection, verdicts: Iterable[Verdict]) -> int:
    """Of two for one race, the later stays. Gives the number that came in."""
    own = stored_verdicts(connection)
    in_order = sorted({*own, *verdicts}, key=lambda verdict: (verdict.recorded_at, repr(verdict)))
    latest = {(verdict.device, verdict.key, verdict.setting): verdict for verdict in in_order}
    new = set(latest.values()) - set(own)
    for verdict in new:
        _insert(connection, verdict)
    return len(new)


def remove_verdicts(connection: sqlite3.Connection, verdicts: Iterable[Verdict]) -> None:
    query = f"DELETE FROM verdicts WHERE {_SAME_RACE} AND recorded_at = :recorded_at"
    connection.executemany(query, (verdict.names for verdict in verdicts))


def _insert(connection: sqlite3.Connection, verdict: Verdict) -> None:
    names, marks = ", ".join(_COLUMNS), ", ?" * len(_COLUMNS)
    connection.execute(
        f"INSERT OR REPLACE INTO verdicts (problem, device, {names}) VALUES (?, ?{marks})",
        (*row_numbers(connection, verdict.names), *(getattr(verdict, name) for name in _COLUMNS)),
    )


def _has_verdicts(connection: sqlite3.Connection) -> bool:
    """A reader does not upgrade a library."""
    return bool(connection.execute("PRAGMA user_version").fetchone()[0] >= VERDICTS_SINCE)
