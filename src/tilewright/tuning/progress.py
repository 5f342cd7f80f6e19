"""How a run reports its progress."""

from typing import Protocol


class Progress(Protocol):
    def update(self, done: float, total: float, label: str) -> None:
        """The units are proportional to expected time."""
