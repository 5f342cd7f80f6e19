"""What tasks send to the driver, and how it gets into a library."""

from dataclasses import dataclass

from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.trial import Trial
from tilewright.library.ledger import Ledger
from tilewright.library.store import Library
from tilewright.problem.problem import Problem
from tilewright.tuning.results import CaseResult


@dataclass(frozen=True, slots=True)
class Tried:
    device: Device  # The one that ran it: nodes with one model may differ in driver or compiler.
    problem: Problem
    trial: Trial
    source_hash: str


@dataclass(frozen=True, slots=True)
class Won:
    device: Device
    problem: Problem
    candidate: Candidate
    source_hash: str
    median_us: float


@dataclass(frozen=True, slots=True)
class Settled:
    place: int
    row: CaseResult


News = Tried | Won | Settled


@dataclass(frozen=True, slots=True)
class Post:
    task: int
    news: tuple[News, ...]
    share_done: float  # Of the task's expected work.


class Clerk:
    """Writes news to a library, each under the device that it came from."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._ledgers: dict[Device, Ledger] = {}

    def ledger(self, device: Device) -> Ledger:
        if device not in self._ledgers:
            self._ledgers[device] = Ledger(self._library, device)
        return self._ledgers[device]

    def store(self, news: News) -> None:
        if isinstance(news, Tried):
            self.ledger(news.device).record(news.problem, news.trial, news.source_hash)
        elif isinstance(news, Won):
            ledger = self.ledger(news.device)
            ledger.store_winner(news.problem, news.candidate, news.source_hash, news.median_us)

    def close(self) -> None:
        for ledger in self._ledgers.values():
            ledger.close()
