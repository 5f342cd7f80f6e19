"""A library's rows in a form that can move to another library."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tilewright.library.rows import DeviceModel, checked_rows
from tilewright.library.store import Library
from tilewright.library.text import read_winners
from tilewright.library.verdicts import Verdict, stored_verdicts
from tilewright.library.winners import Winner, stored_winners
from tilewright.problem.errors import InputError, at

_SQLITE_MAGIC = b"SQLite format 3\0"


class TrialRow(NamedTuple):
    """The fields after the first two are the columns of `trials`."""

    device: DeviceModel
    key: str
    driver: str
    compiler: str
    family: str
    config: str
    source_hash: str
    outcome: str
    reason: str | None
    median_us: float | None
    spread_us: float | None
    samples: int | None
    error: float | None
    recorded_at: str


TRIAL_COLUMNS = TrialRow._fields[2:]


@dataclass(frozen=True, slots=True)
class Contents:
    winners: Sequence[Winner] = ()
    trials: Sequence[TrialRow] = ()
    verdicts: Sequence[Verdict] = ()


def trial_rows(connection: sqlite3.Connection, keys: Iterable[str] | None = None) -> dict[int, TrialRow]:
    """By row number, each problem's oldest first. With `keys`, only those of these problems."""
    devices = {
        number: DeviceModel(*model)
        for number, *model in checked_rows(
            connection.execute("SELECT id, backend, name, architecture, units, features FROM devices")
        )
    }
    query = (
        f"SELECT trials.id, device, {', '.join(TRIAL_COLUMNS)} FROM trials"
        " WHERE problem = (SELECT id FROM problems WHERE key = ?) ORDER BY trials.id"
    )
    if keys is None:
        keys = [key for (key,) in checked_rows(connection.execute("SELECT key FROM problems ORDER BY id"))]
    return {
        number: TrialRow(devices[device], key, *columns)
        for key in keys
        for number, device, *columns in checked_rows(connection.execute(query, (key,)))
        if device in devices
    }


def library_winners(library: Library) -> list[Winner]:
    with library.reading() as connection:
        return [] if connection is None else stored_winners(connection, library.path)


def library_verdicts(library: Library) -> list[Verdict]:
    with library.reading() as connection:
        return [] if connection is None else stored_verdicts(connection)


def library_trials(library: Library, keys: Iterable[str] | None = None) -> dict[int, TrialRow]:
    with library.reading() as connection:
        if connection is None:
            return {}
        connection.execute("BEGIN")  # One state of a library that a run may be writing.
        return trial_rows(connection, keys)


def file_contents(path: Path, decoded: Callable[[bytes], str]) -> Contents:
    """Of a library or its text form, told apart by content."""
    try:
        with path.open("rb") as file, at(path):
            start = file.read(len(_SQLITE_MAGIC))
            text = None if start == _SQLITE_MAGIC else decoded(start + file.read())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    if text is None:
        library = Library(path)
        return Contents(
            library_winners(library), list(library_trials(library).values()), library_verdicts(library)
        )
    return Contents(read_winners(text, str(path)))
