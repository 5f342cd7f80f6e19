"""A run's connection to the library. Every write is committed before it returns."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.trial import Trial
from tilewright.library.database import explaining_errors, open_for_writing, transaction
from tilewright.library.rows import SAME_PROBLEM, candidate_columns, key_columns, row_numbers
from tilewright.library.store import Library
from tilewright.library.trials import DISQUALIFYING, SourceHash, stored_trials
from tilewright.problem.problem import Problem

_KEY_NAMES = "problem, device, driver, compiler, family, config, source_hash"
_KEY_VALUES = ":problem, :device, :driver, :compiler, :family, :config, :source_hash"


class Ledger:
    """The trials and winners of one device. Opening it creates the library. For one thread."""

    def __init__(self, library: Library, device: Device) -> None:
        self._path = library.path
        self._device = device
        with explaining_errors(self._path):
            self._connection = open_for_writing(self._path)

    def close(self) -> None:
        self._connection.close()

    def trials(self, problem: Problem, source_hash: SourceHash) -> dict[Candidate, Trial]:
        """One trial for each candidate that was tried with today's driver, compiler and source."""
        with explaining_errors(self._path):
            return stored_trials(self._connection, self._path, problem, self._device, source_hash)

    def record(self, problem: Problem, trial: Trial, source_hash: str) -> None:
        """A winner that the trial disqualifies is removed in the same commit."""
        timing = trial.timing
        measured = {
            "outcome": trial.outcome,
            "reason": trial.reason and trial.reason.encode(errors="replace").decode(),
            "median_us": timing and float(timing.median_us),
            "spread_us": timing and float(timing.spread_us),
            "samples": timing and int(timing.samples),
            "error": None if trial.error is None else float(trial.error),
        }
        with self._writing(problem, trial.candidate, source_hash) as key:
            self._connection.execute(
                f"INSERT INTO trials ({_KEY_NAMES}, outcome, reason, median_us, spread_us, samples, error)"
                f" VALUES ({_KEY_VALUES}, :outcome, :reason, :median_us, :spread_us, :samples, :error)",
                key | measured,
            )
            if trial.outcome in DISQUALIFYING:
                self._connection.execute(
                    f"DELETE FROM winners WHERE {SAME_PROBLEM} AND family = :family AND config = :config",
                    key,
                )

    def store_winner(
        self, problem: Problem, candidate: Candidate, source_hash: str, median_us: float
    ) -> None:
        with self._writing(problem, candidate, source_hash) as key:
            self._connection.execute(
                f"INSERT OR REPLACE INTO winners ({_KEY_NAMES}, median_us)"
                f" VALUES ({_KEY_VALUES}, :median_us)",
                key | {"median_us": float(median_us)},
            )

    @contextmanager
    def _writing(
        self, problem: Problem, candidate: Candidate, source_hash: str
    ) -> Iterator[dict[str, object]]:
        key = key_columns(problem, self._device) | candidate_columns(candidate) | {"source_hash": source_hash}
        with explaining_errors(self._path), transaction(self._connection):
            key["problem"], key["device"] = row_numbers(self._connection, key)
            yield key
