"""One Ray task: an ordinary run on one device, with a scratch library whose writes go to the driver."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray

from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.trial import Trial
from tilewright.library.contents import Contents, TrialRow
from tilewright.library.ledger import Ledger
from tilewright.library.merge import merge
from tilewright.library.store import Library
from tilewright.library.winners import Winner
from tilewright.measure.worker_service import Equipment
from tilewright.problem.case import Case
from tilewright.problem.problem import Problem
from tilewright.tuning.cluster.posts import Clerk, News, Post, Settled, Tried, Won
from tilewright.tuning.cluster.survey import Fleet
from tilewright.tuning.device_run import run_on_device
from tilewright.tuning.options import RunOptions
from tilewright.tuning.results import CaseResult
from tilewright.tuning.site import Site

_NO_TIME_S = 1e-9


@dataclass(frozen=True, slots=True)
class Order:
    task: int
    cases: Mapping[int, Case]  # By their place in the run.
    trials: Sequence[TrialRow]  # Of their problems, from earlier runs.
    fleet: Fleet
    options: RunOptions
    equipment: Equipment


@dataclass(frozen=True, slots=True)
class Outcome:
    rows: Mapping[int, CaseResult]
    notices: tuple[str, ...]


def tune_batch(mailbox: Any, order: Order, winners: Sequence[Winner]) -> Outcome:
    """When Ray runs this again after losing a node, it goes on from what reached the mailbox."""
    history, left_s = ray.get(mailbox.brief.remote(order.task))
    settled = {news.place for news in history if isinstance(news, Settled)}
    cases = {place: case for place, case in order.cases.items() if place not in settled}
    here = ray.get_runtime_context().get_node_id()
    (node,) = (node for node in order.fleet.nodes if node.id == here)
    relay = Relay(order.task, list(cases), lambda post: ray.get(mailbox.post.remote(post)))
    relay.tenants = order.fleet.seats(node)
    relay.cores = max(1, node.cpus // relay.tenants)

    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
        scratch = Library(Path(folder) / "library.sqlite")
        merge(scratch, [Contents(winners, order.trials)])
        with closing(Clerk(scratch)) as clerk:
            for news in history:
                clerk.store(news)
        options = replace(
            node.options(order.options),
            backend=order.fleet.device.backend,
            library=scratch.path,
            time_limit_s=None if order.options.time_limit_s is None else max(left_s, _NO_TIME_S),
        )
        result = run_on_device("tune", list(cases.values()), options, relay, order.equipment, site=relay)
    if result.interrupted:
        raise KeyboardInterrupt
    relay.send()
    return Outcome(dict(zip(cases, result.cases, strict=True)), result.notices)


class Relay(Site):
    """Sending waits for the mailbox, so a trial has left this node before the next one starts."""

    def __init__(self, task: int, places: Sequence[int], deliver: Callable[[Post], object]) -> None:
        self._task = task
        self._places = places
        self._deliver = deliver
        self._held: list[News] = []
        self._share_done = 0.0

    def ledger(self, library: Library, device: Device) -> Ledger:
        return _RelayedLedger(library, device, self)

    def report(self, place: int, row: CaseResult) -> None:
        if row.status == "ok":  # Otherwise the node may be at fault, and another attempt may do better.
            self.send(Settled(self._places[place], row))

    def update(self, done: float, total: float, label: str) -> None:
        self._share_done = done / total if total else 1.0

    def hold(self, news: News) -> None:
        self._held.append(news)

    def send(self, *news: News) -> None:
        self._deliver(Post(self._task, (*self._held, *news), self._share_done))
        self._held.clear()


class _RelayedLedger(Ledger):
    def __init__(self, library: Library, device: Device, relay: Relay) -> None:
        super().__init__(library, device)
        self._relay = relay

    def record(self, problem: Problem, trial: Trial, source_hash: str) -> None:
        super().record(problem, trial, source_hash)
        tried = Tried(self._device, problem, trial, source_hash)
        if trial.outcome in ("ok", "wrong"):
            self._relay.send(tried)
        else:
            # A node that is being shut down takes the worker and the compilers with it, which looks like
            # the candidate's fault. So the blame waits until the node has shown that it still works.
            self._relay.hold(tried)

    def store_winner(
        self, problem: Problem, candidate: Candidate, source_hash: str, median_us: float
    ) -> None:
        super().store_winner(problem, candidate, source_hash, median_us)
        self._relay.send(Won(self._device, problem, candidate, source_hash, median_us))
