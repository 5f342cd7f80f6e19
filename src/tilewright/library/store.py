"""The kernel library: where it lies, and the winners that dispatch reads from it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from platformdirs import user_data_path

from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.trial import Trial
from tilewright.library.database import explaining_errors, open_for_reading, open_for_writing
from tilewright.library.rows import SAME_PROBLEM, checked_rows, key_columns, stored_candidate
from tilewright.library.schema import stored_version
from tilewright.library.trials import SourceHash, stored_trials
from tilewright.problem.problem import Problem


class Library:
    """Holds no connection, so any thread or forked process may use it. `Ledger` does the writing."""

    def __init__(self, path: Path | None = None) -> None:
        named = path or os.environ.get("TILEWRIGHT_LIBRARY")
        chosen = Path(named) if named else user_data_path("tilewright") / "library.sqlite"
        self.path = Path(os.path.realpath(chosen.expanduser()))

    def winner(self, problem: Problem, device: Device) -> Candidate | None:
        """The last winner, under whichever driver, compiler and source. The caller checks its legality."""
        with self.reading() as connection:
            if connection is None:
                return None
            query = f"SELECT family, config FROM winners WHERE {SAME_PROBLEM}"
            rows = checked_rows(connection.execute(query, key_columns(problem, device)))
        return stored_candidate(rows[0][0], rows[0][1], self.path) if rows else None

    def trials(self, problem: Problem, device: Device, source_hash: SourceHash | None = None) -> list[Trial]:
        """One for each candidate that was tried with the device's driver and compiler, oldest first."""
        with self.reading() as connection:
            if connection is None:
                return []
            return list(stored_trials(connection, self.path, problem, device, source_hash).values())

    @contextmanager
    def writing(self, patience_s: float | None = None) -> Iterator[sqlite3.Connection]:
        with explaining_errors(self.path), closing(open_for_writing(self.path, patience_s)) as connection:
            yield connection

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection | None]:
        """None where nothing is stored yet."""
        with explaining_errors(self.path):
            if not self.path.exists():
                yield None
                return
            with closing(open_for_reading(self.path)) as connection:
                yield connection if stored_version(connection, self.path) else None
