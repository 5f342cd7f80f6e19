"""The options of a run, shared by the commands and by `tune` and `bench`."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class RunOptions:
    """How to run. Options that choose or shape the cases are applied before a run, by `formats`."""

    backend: str = "auto"
    device: int = 0
    threads: int | None = None
    trials: int | None = None  # Per problem; None lets the back end and the problem's size decide.
    time_limit_s: float | None = None  # For the whole run.
    library: Path | None = None  # None is TILEWRIGHT_LIBRARY, or else the user's data folder.
