"""A winner with all that the library stores about it, apart from any file."""

import sqlite3
from dataclasses import dataclass
from pathlib import Path

from tilewright.kernel.candidate import Candidate
from tilewright.library.rows import DeviceModel, checked_rows, stored_candidate


@dataclass(frozen=True, slots=True)
class Winner:
    device: DeviceModel
    key: str  # As `problem_key` spells it. A later release may store problems that this one cannot build.
    candidate: Candidate
    time_us: float
    driver: str
    compiler: str
    source_hash: str
    recorded_at: str  # In UTC, such as 2030-01-31 23:59:59.


def stored_winners(connection: sqlite3.Connection, path: Path) -> list[Winner]:
    rows = connection.execute(
        "SELECT backend, name, architecture, units, features, key, family, config,"
        " median_us, driver, compiler, source_hash, recorded_at"
        " FROM winners JOIN devices ON devices.id = device JOIN problems ON problems.id = problem"
    )
    return [
        Winner(DeviceModel(*row[:5]), row[5], stored_candidate(row[6], row[7], path), *row[8:])
        for row in checked_rows(rows)
    ]
