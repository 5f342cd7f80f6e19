"""The kernel library: where it lies, and the winners that dispatch reads from it."""

import os
from contextlib import closing
from pathlib import Path

from platformdirs import user_data_path

from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.library.database import explaining_errors, open_for_reading
from tilewright.library.rows import SAME_PROBLEM, key_columns, stored_candidate
from tilewright.library.schema import stored_version
from tilewright.problem.problem import Problem


class Library:
    """Holds no connection, so any thread or forked process may use it. `Ledger` does the writing."""

    def __init__(self, path: Path | None = None) -> None:
        named = path or os.environ.get("TILEWRIGHT_LIBRARY")
        chosen = Path(named) if named else user_data_path("tilewright") / "library.sqlite"
        self.path = Path(os.path.realpath(chosen.expanduser()))

    def winner(self, problem: Problem, device: Device) -> Candidate | None:
        """The last winner, under whichever driver, compiler and source. The caller checks its legality."""
        with explaining_errors(self.path):
            if not self.path.exists():
                return None
            with closing(open_for_reading(self.path)) as connection:
                if stored_version(connection, self.path) == 0:
                    return None
                row = connection.execute(
                    f"SELECT family, config FROM winners WHERE {SAME_PROBLEM}",
                    key_columns(problem, device),
                ).fetchone()
        return None if row is None else stored_candidate(row[0], row[1], self.path)
