"""The library's tables, as the steps that lead from an empty file to the current version.

A released step is never edited: a change is one more step. `Library.winner` reads older versions without
upgrading them, so a step may add tables, columns and indexes, but must keep what version 1 has.
"""

import sqlite3
from pathlib import Path

from tilewright.problem.errors import LibraryError

APPLICATION_ID = int.from_bytes(b"TWKL")

_VERSION_1 = (
    """CREATE TABLE problems (
        id INTEGER PRIMARY KEY,
        key TEXT NOT NULL UNIQUE
    )""",
    """CREATE TABLE devices (
        id INTEGER PRIMARY KEY,
        backend TEXT NOT NULL,
        name TEXT NOT NULL,
        architecture TEXT NOT NULL,
        units INTEGER NOT NULL,
        features TEXT NOT NULL,
        UNIQUE (backend, name, architecture, units, features)
    )""",
    """CREATE TABLE trials (
        id INTEGER PRIMARY KEY,
        problem INTEGER NOT NULL REFERENCES problems,
        device INTEGER NOT NULL REFERENCES devices,
        driver TEXT NOT NULL,
        compiler TEXT NOT NULL,
        family TEXT NOT NULL,
        config TEXT NOT NULL,
        source_hash TEXT NOT NULL,
        outcome TEXT NOT NULL,
        reason TEXT,
        median_us REAL,
        spread_us REAL,
        samples INTEGER,
        error REAL,
        recorded_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
    )""",
    "CREATE INDEX trials_by_problem ON trials (problem, device)",
    """CREATE TABLE winners (
        problem INTEGER NOT NULL REFERENCES problems,
        device INTEGER NOT NULL REFERENCES devices,
        driver TEXT NOT NULL,
        compiler TEXT NOT NULL,
        family TEXT NOT NULL,
        config TEXT NOT NULL,
        source_hash TEXT NOT NULL,
        median_us REAL NOT NULL,
        recorded_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
        PRIMARY KEY (problem, device)
    )""",
)

_VERSION_2 = (
    """CREATE TABLE verdicts (
        problem INTEGER NOT NULL REFERENCES problems,
        device INTEGER NOT NULL REFERENCES devices,
        setting TEXT NOT NULL,
        driver TEXT NOT NULL,
        compiler TEXT NOT NULL,
        kernels TEXT NOT NULL,
        times TEXT NOT NULL,
        recorded_at TEXT NOT NULL,
        PRIMARY KEY (problem, device, setting)
    )""",
)

MIGRATIONS: tuple[tuple[str, ...], ...] = (_VERSION_1, _VERSION_2)
VERDICTS_SINCE = 2


def stored_version(connection: sqlite3.Connection, path: Path) -> int:
    """0 for a file that holds nothing yet. Refuses another program's database, and a newer library."""
    # One statement sees one state of a library that another run is creating.
    application, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != APPLICATION_ID and (application or version or tables):
        raise LibraryError(
            f"{path} is a database, but not a kernel library; name another file as the library"
        )
    if version > len(MIGRATIONS):
        raise LibraryError(
            f"the kernel library {path} has version {version}, and this Tilewright reads up to version "
            f"{len(MIGRATIONS)}; upgrade Tilewright, or name another file as the library"
        )
    return int(version)


def upgrade(connection: sqlite3.Connection, path: Path) -> None:
    """Call this inside a write transaction, so that all steps are taken or none."""
    version = stored_version(connection, path)
    for step in MIGRATIONS[version:]:
        for statement in step:
            connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
