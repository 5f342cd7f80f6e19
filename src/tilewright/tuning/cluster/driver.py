"""The driver submits the tasks and stores what they find. Ray places them, and repeats those it loses."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import ray

from tilewright.dispatch.dispatcher import forget_choices
from tilewright.library.contents import library_trials, library_winners
from tilewright.library.rows import DeviceModel
from tilewright.library.store import Library
from tilewright.measure.worker_service import Equipment
from tilewright.problem.case import Case
from tilewright.problem.errors import InputError, UnsupportedError
from tilewright.problem.keys import problem_key
from tilewright.tuning.budget import TimeLimit
from tilewright.tuning.cluster.batches import Batch, cut_into_batches
from tilewright.tuning.cluster.connection import connected
from tilewright.tuning.cluster.mailbox import Mailbox
from tilewright.tuning.cluster.posts import Clerk, Post, Settled
from tilewright.tuning.cluster.survey import Fleet, living_nodes, on_nodes, ray_failure, survey
from tilewright.tuning.cluster.tally import Tally
from tilewright.tuning.cluster.task import Order, Outcome, tune_batch
from tilewright.tuning.options import RunOptions
from tilewright.tuning.results import CaseResult, RunResult
from tilewright.tuning.site import Progress

_RETRIES = 3
_ROLL_CALL_S = 2.0
_GRACE_S = 2.0  # Past the cutoff, for a task's last words.


def tune_on_cluster(
    cases: Sequence[Case], options: RunOptions, progress: Progress | None, equipment: Equipment
) -> RunResult:
    """Every model of device gets winners of its own. The result holds the first model's rows."""
    assert options.ray is not None
    start = time.monotonic()
    notices: list[str] = []
    with connected(options.ray):
        fleets = survey(options, equipment, notices.append)
        if options.device and fleets[0].assignable:
            raise InputError("--ray uses every GPU that Ray has; leave out --device")
        with closing(
            Driver(options, equipment, TimeLimit.of(start, options.time_limit_s), progress)
        ) as driver:
            tallies = {fleet: Tally(cases) for fleet in fleets}
            interrupted = driver.run(cases, tallies)
    unsettled = "the run was interrupted" if interrupted else "the time limit was reached"
    rows = [tally.rows(unsettled) for tally in tallies.values()]
    notices += map(_summary, fleets, rows)
    if len(fleets) > 1:
        notices.append(f"the results shown are those of {fleets[0].label}; `library list` has every model's")
    return RunResult(
        device=fleets[0].device,
        cases=rows[0],
        notices=tuple(dict.fromkeys([*driver.notices, *notices])),
        seconds=time.monotonic() - start,
        interrupted=interrupted,
    )


@dataclass(slots=True)
class _Task:
    fleet: Fleet
    tally: Tally
    batch: Batch
    share_done: float = 0.0


class Driver:
    def __init__(
        self, options: RunOptions, equipment: Equipment, limit: TimeLimit, progress: Progress | None
    ) -> None:
        self.notices: list[str] = []
        self._options = options
        self._equipment = equipment
        self._limit = limit
        self._progress = progress
        self._library = Library(options.library)
        self._clerk = Clerk(self._library)
        here = on_nodes([ray.get_runtime_context().get_node_id()])
        deadline = time.time() + limit.deadline - time.monotonic()
        self._mailbox: Any = ray.remote(Mailbox).options(num_cpus=0, **here).remote(deadline)
        self._tasks: list[_Task] = []
        self._running: dict[Any, int] = {}  # Task numbers, by Ray's future.
        self._posts_read = 0
        self._done_s = self._total_s = 0.0

    def run(self, cases: Sequence[Case], tallies: dict[Fleet, Tally]) -> bool:
        """Whether the run was interrupted."""
        interrupted = False
        try:
            try:
                for fleet, tally in tallies.items():
                    self._submit(cases, fleet, tally)
                self._follow(list(tallies))
            except KeyboardInterrupt:
                interrupted = True
            self._cancel(list(self._running))
            self._read(ray.get(self._mailbox.collect.remote(self._posts_read, wait=False)))
        except ray.exceptions.RayError as error:
            raise UnsupportedError(
                f"the connection to Ray broke ({ray_failure(error)}); run this again to go on from the "
                "stored trials"
            ) from error
        return interrupted

    def close(self) -> None:
        self._clerk.close()
        forget_choices()
        self._cancel(list(self._running))
        ray.kill(self._mailbox)

    def _submit(self, cases: Sequence[Case], fleet: Fleet, tally: Tally) -> None:
        self._clerk.ledger(fleet.device)  # A library that cannot be written stops the run before it starts.
        model = DeviceModel.of(fleet.device)
        winners = ray.put([winner for winner in library_winners(self._library) if winner.device == model])
        # A process for each task, so that nothing of one is left on the device for the next.
        remote = ray.remote(max_calls=1, max_retries=_RETRIES, **fleet.demands())(tune_batch)
        work = {place: case for place, case in enumerate(cases) if not case.problem.is_empty}
        backend = self._equipment.backend_named(fleet.device.backend)
        for batch in cut_into_batches(work, fleet.device, backend, fleet.size, self._options):
            keys = dict.fromkeys(problem_key(case.problem) for case in batch.cases.values())
            trials = [row for row in library_trials(self._library, keys).values() if row.device == model]
            order = Order(len(self._tasks), batch.cases, trials, fleet, self._options, self._equipment)
            self._tasks.append(_Task(fleet, tally, batch))
            self._total_s += batch.expected_s
            self._running[remote.remote(self._mailbox, order, winners)] = order.task

    def _follow(self, fleets: Sequence[Fleet]) -> None:
        next_roll_call = time.monotonic() + _ROLL_CALL_S
        mail = self._mailbox.collect.remote(self._posts_read, wait=True)
        while self._running and time.monotonic() < self._limit.cutoff + _GRACE_S:
            (ready,), _ = ray.wait([*self._running, mail])  # The mailbox answers within a second.
            if ready == mail:
                self._read(ray.get(mail))
                mail = self._mailbox.collect.remote(self._posts_read, wait=True)
            else:
                self._finish(ready, name_the_fleet=len(fleets) > 1)
            if time.monotonic() >= next_roll_call:
                self._call_the_roll(fleets)
                next_roll_call = time.monotonic() + _ROLL_CALL_S
            self._show_progress()
        self._call_the_roll(fleets)

    def _read(self, posts: Sequence[Post]) -> None:
        for post in posts:
            task = self._tasks[post.task]
            for news in post.news:
                self._clerk.store(news)
                task.tally.hear(news)
            self._posts_read += 1
            self._advance(task, post.share_done)

    def _finish(self, future: Any, *, name_the_fleet: bool) -> None:
        task = self._tasks[self._running[future]]
        try:
            outcome: Outcome = ray.get(future)
        except ray.exceptions.RayError as error:
            task.tally.fail(task.batch.cases, f"its Ray task was given up: {ray_failure(error)}")
        else:
            for place, row in outcome.rows.items():
                task.tally.hear(Settled(place, row))
            self.notices += (f"{task.fleet.label}: " * name_the_fleet + text for text in outcome.notices)
        self._mailbox.forget.remote(self._running.pop(future))
        self._advance(task, 1.0)

    def _call_the_roll(self, fleets: Sequence[Fleet]) -> None:
        """Ray would let a task wait for ever for a node that is gone."""
        alive = {node.id for node in living_nodes()}
        for fleet in fleets:
            lost = [node for node in fleet.nodes if node.id not in alive]
            for node in lost:
                if (notice := f"node {node.host} ({node.id[:8]}) was lost") not in self.notices:
                    self.notices.append(notice)
            if len(lost) == len(fleet.nodes):
                for future, number in list(self._running.items()):
                    if (task := self._tasks[number]).fleet is fleet:
                        task.tally.fail(task.batch.cases, f"every node with {fleet.label} was lost")
                        self._cancel([future])

    def _cancel(self, futures: Sequence[Any]) -> None:
        for future in futures:
            del self._running[future]
            ray.cancel(future, force=True)

    def _advance(self, task: _Task, share_done: float) -> None:
        self._done_s += max(share_done - task.share_done, 0) * task.batch.expected_s
        task.share_done = max(share_done, task.share_done)

    def _show_progress(self) -> None:
        if self._progress is not None:
            label = f"tasks left: {len(self._running)}"
            self._progress.update(min(self._done_s, self._total_s), self._total_s, label)


def _summary(fleet: Fleet, rows: Sequence[CaseResult]) -> str:
    counts = ", ".join(f"{count} {status}" for status, count in Counter(row.status for row in rows).items())
    return f"Ray tuned on {fleet.size} × {fleet.label}; cases: {counts or 'none'}"
