"""What a run asks of the place where it happens."""

from typing import Protocol

from tilewright.kernel.device import Device
from tilewright.library.ledger import Ledger
from tilewright.library.store import Library
from tilewright.tuning.results import CaseResult


class Progress(Protocol):
    def update(self, done: float, total: float, label: str) -> None:
        """The units are proportional to expected time."""


class Site:
    """A whole machine with its own library. A cluster's task stands in with a part of one."""

    tenants = 1  # Runs that share the machine's memory.
    cores: int | None = None  # None is all that this process may use.

    def ledger(self, library: Library, device: Device) -> Ledger:
        return Ledger(library, device)

    def report(self, place: int, row: CaseResult) -> None:
        """Hears each result as soon as it is settled."""
