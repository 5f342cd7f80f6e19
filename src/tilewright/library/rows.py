"""How devices and candidates are spelled in the tables. These spellings are part of the stored format."""

import json
import math
import sqlite3
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Self, get_args

from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.trial import Outcome
from tilewright.library.database import damaged
from tilewright.problem.keys import problem_key
from tilewright.problem.problem import Problem

PROBLEM_ID = "(SELECT id FROM problems WHERE key = :key)"
DEVICE_ID = """(SELECT id FROM devices WHERE backend = :backend AND name = :name
    AND architecture = :architecture AND units = :units AND features = :features)"""
SAME_PROBLEM = f"problem = {PROBLEM_ID} AND device = {DEVICE_ID}"


@dataclass(frozen=True, slots=True, order=True)
class DeviceModel:
    """What devices that share their kernels have in common. The fields are the library's columns."""

    backend: str
    name: str
    architecture: str
    units: int
    features: str  # Sorted, and joined by commas.

    @classmethod
    def of(cls, device: Device) -> Self:
        features = ",".join(sorted(device.features))
        return cls(device.backend, device.name, device.architecture, device.units, features)


def key_columns(problem: Problem, device: Device) -> dict[str, object]:
    return {"key": problem_key(problem)} | device_columns(device)


def device_columns(device: Device) -> dict[str, object]:
    return asdict(DeviceModel.of(device)) | {"driver": device.driver, "compiler": device.compiler}


def row_numbers(connection: sqlite3.Connection, names: Mapping[str, object]) -> tuple[int, ...]:
    """Of the problem and the device, whose rows are made if need be."""
    connection.execute("INSERT OR IGNORE INTO problems (key) VALUES (:key)", names)
    connection.execute(
        "INSERT OR IGNORE INTO devices (backend, name, architecture, units, features)"
        " VALUES (:backend, :name, :architecture, :units, :features)",
        names,
    )
    return tuple(connection.execute(f"SELECT {PROBLEM_ID}, {DEVICE_ID}", names).fetchone())


def candidate_columns(candidate: Candidate) -> dict[str, object]:
    config = json.dumps(candidate.config, sort_keys=True, separators=(",", ":"))
    return {"family": candidate.family, "config": config}


def checked_rows(cursor: sqlite3.Cursor) -> list[Any]:
    """SQLite lets a column hold any type, so a row that was edited by hand may hold anything."""
    rows, names = cursor.fetchall(), [column[0] for column in cursor.description]
    for name, values in zip(names, zip(*rows, strict=True), strict=False):
        for value in set(values):
            if not _COLUMNS.get(name, lambda x: isinstance(x, str))(value):
                raise sqlite3.DataError(f"a row's {name} reads {value!r:.80}")
    return rows


def _is_key(value: object) -> bool:
    """It may be a later release's, so no more is asked than that it names one kind of problem."""
    try:
        (fields,) = json.loads(value if isinstance(value, str) else "").values()
    except (AttributeError, ValueError, RecursionError):
        return False
    return isinstance(fields, dict)


# Any other column holds text.
_COLUMNS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("id", "device", "units"), lambda x: isinstance(x, int) and x >= 0),
    "key": _is_key,
    "outcome": lambda x: x in get_args(Outcome),
    "reason": lambda x: isinstance(x, str | None),
    "samples": lambda x: x is None or (isinstance(x, int) and x >= 0),
    "error": lambda x: isinstance(x, float | None),
    **dict.fromkeys(
        ("median_us", "spread_us"), lambda x: x is None or (isinstance(x, Real) and 0 <= float(x) < math.inf)
    ),
}


def stored_candidate(family: str, config: str, path: Path) -> Candidate:
    try:
        settings = json.loads(config)
    except (TypeError, ValueError):
        settings = None
    if not isinstance(settings, dict) or not all(isinstance(v, int | str) for v in settings.values()):
        raise damaged(path, f"a config reads {config!r}")
    return Candidate.of(family, settings)
