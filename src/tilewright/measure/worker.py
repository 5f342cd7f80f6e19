"""The run's side of the worker process: whatever a candidate does to it comes back as a trial."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.trial import Trial
from tilewright.measure.comparison import Comparison
from tilewright.measure.peaks import Arithmetic, Peaks
from tilewright.measure.workbench import DeviceLost
from tilewright.measure.worker_process import ProcessLost, RemoteError, ServiceProcess
from tilewright.measure.worker_service import BenchService, Equipment
from tilewright.problem.case import Case
from tilewright.problem.errors import UnsupportedError

_log = logging.getLogger(__name__)

# Each turn waits for idle threads, and OpenBLAS's would spin for 2^28 cycles. 2^25 still bridge its calls.
_SHORT_SPIN = {"OPENBLAS_THREAD_TIMEOUT": "25"}


class CaseRefused(Exception):
    """The case cannot be set up, through no fault of a candidate."""

    def __init__(self, case: Case, status: Literal["skipped", "unsupported", "failed"], reason: str) -> None:
        super().__init__(reason)
        self.case = case
        self.status = status


class OutOfTime(Exception):
    """The run's cutoff came first. That says nothing about the candidate."""


class Worker:
    """One process serves every case, since starting it takes seconds on a GPU. It is replaced when lost."""

    def __init__(self, equipment: Equipment, device: Device, cutoff: float = math.inf) -> None:
        """`cutoff` is the `time.monotonic` at which any step is abandoned."""
        self.seconds: dict[str, float] = defaultdict(float)  # By phase.
        self._equipment = equipment
        self._device = device
        self._runs_on_host = equipment.backend_named(device.backend).runs_on_host
        self._cutoff = cutoff
        self._process: ServiceProcess | None = None
        self._case: Case | None = None
        self._bytes_needed: dict[int, tuple[Case, int]] = {}  # By identity: cases cannot be hashed.
        self._start_failure: str | None = None

    def launch(self) -> None:
        """Start the process in the background, unless it runs."""
        if self._process is None and self._start_failure is None:
            with suppress(OSError):  # `wait_until_started` tries again, and reports it.
                self._process = self._new_process()

    def wait_until_started(self) -> None:
        """If it cannot start, every case is refused with the reason."""
        if self._start_failure is not None:
            return
        with self._phase("worker start"):
            for _ in range(2):
                try:
                    self._process = self._process or self._new_process()
                    self._process.wait_until_started(self._time_left())
                    return
                except (ProcessLost, RemoteError, OSError) as error:
                    self.close()
                    self._time_left()
                    reason = f"the worker process did not start: {error}"
            self._start_failure = reason

    def close(self) -> None:
        if self._process is not None:
            self._process.close()
        self._process = self._case = None

    def require_memory(self, case: Case) -> int:
        """The bytes that the case needs. Refuses one that the device could never hold."""
        if id(case) not in self._bytes_needed:
            self._bytes_needed[id(case)] = case, self._equipment.bytes_needed(case, self._device, True)
        _, needed = self._bytes_needed[id(case)]
        if needed > self._device.memory_bytes:
            total = _size(self._device.memory_bytes)
            raise CaseRefused(case, "skipped", f"needs {_size(needed)} of memory; the device has {total}")
        return needed

    def open(self, case: Case) -> None:
        if self._process is not None and not self._process.alive:
            self.close()
        if self._case is case:
            return
        needed = self.require_memory(case)
        timeout_s = self._equipment.timeouts.setup_s(case, self._device, self._runs_on_host)
        # An earlier candidate may have damaged the process, so a fresh one gets a second try.
        for last_try in (False, True):
            self.wait_until_started()
            if self._start_failure is not None:
                raise CaseRefused(case, "failed", self._start_failure)
            self._case = None
            try:
                free = self._call("setup", "open", case, needed, timeout_s=timeout_s)
                break
            except RemoteError as error:
                if error.was(UnsupportedError):
                    raise CaseRefused(case, "unsupported", str(error).partition(": ")[2]) from None
                if last_try:
                    status: Literal["skipped", "failed"] = "skipped" if error.was(MemoryError) else "failed"
                    raise CaseRefused(case, status, f"setting up {_size(needed)} of data: {error}") from None
                self.close()
            except ProcessLost as lost:
                if last_try or lost.hung:
                    raise CaseRefused(case, "failed", f"setting up {_size(needed)} of data: {lost}") from None
        if free is not None:
            raise CaseRefused(case, "skipped", f"needs {_size(needed)} of memory; {_size(free)} is free")
        self._case = case

    def preload(self, case: Case, candidates: Sequence[Candidate]) -> None:
        """If this breaks down, the candidates' own trials show which is at fault."""
        self.open(case)
        timeout_s = self._equipment.timeouts.compile_s
        with suppress(ProcessLost, RemoteError):
            self._call("preload", "preload", case.problem, list(candidates), timeout_s=timeout_s)

    def check(self, case: Case, candidate: Candidate) -> Trial:
        return self._attempt(case, "checks", "check", candidate)

    def trial(self, case: Case, candidate: Candidate, leader_us: float | None) -> Trial:
        return self._attempt(case, "trials", "trial", candidate, leader_us)

    def compare(self, case: Case, candidates: Sequence[Candidate]) -> Comparison:
        """If the comparison breaks down, each candidate runs alone to show which is at fault."""
        with suppress(ProcessLost, RemoteError):
            return self._compare(case, candidates)
        alone = {candidate: self._alone(case, candidate) for candidate in candidates}
        sound = [candidate for candidate, trial in alone.items() if trial.outcome == "ok"]
        try:
            again = self._compare(case, sound) if sound else Comparison((), None, False)
        except (ProcessLost, RemoteError) as error:
            again = Comparison((), None, False, (f"timed without a peer, as the comparison failed: {error}",))
        trials = alone | {trial.candidate: trial for trial in again.trials}
        return replace(again, trials=tuple(trials.values()))

    def peaks(self, kinds: Sequence[Arithmetic]) -> Peaks:
        """Empty if they cannot be had, since the cases' figures matter more."""
        with suppress(ProcessLost, RemoteError, OutOfTime):
            self.wait_until_started()
            if self._start_failure is None:
                self._case = None
                peaks: Peaks = self._call(
                    "peaks", "peaks", kinds, timeout_s=self._equipment.timeouts.compile_s
                )
                return peaks
        return Peaks()

    def _compare(self, case: Case, candidates: Sequence[Candidate]) -> Comparison:
        comparison = self._compare_once(case, candidates)
        return self._compare_once(case, candidates) if comparison.peer_lags else comparison

    def _compare_once(self, case: Case, candidates: Sequence[Candidate]) -> Comparison:
        self.open(case)
        timeout_s = (len(candidates) + 2) * self._candidate_s(case)
        comparison: Comparison = self._call("compare", "compare", list(candidates), timeout_s=timeout_s)
        return comparison

    def _alone(self, case: Case, candidate: Candidate) -> Trial:
        checked = self.check(case, candidate)
        if checked.outcome != "ok":
            return checked
        return replace(self.trial(case, candidate, None), objection=checked.objection)

    def _attempt(self, case: Case, phase: str, method: str, candidate: Candidate, *more: object) -> Trial:
        self.open(case)
        try:
            trial: Trial = self._call(phase, method, candidate, *more, timeout_s=self._candidate_s(case))
        except ProcessLost as lost:
            return Trial(candidate, "hung" if lost.hung else "crashed", str(lost))
        except RemoteError as error:
            return Trial(candidate, "failed", str(error))
        return trial

    def _call(self, phase: str, method: str, *arguments: object, timeout_s: float) -> Any:
        assert self._process is not None
        try:
            with self._phase(phase):
                return self._process.call(method, *arguments, timeout_s=min(timeout_s, self._time_left()))
        except (ProcessLost, RemoteError) as error:
            _log.debug("%s broke off: %s", method, error)
            if isinstance(error, RemoteError) and not error.was(DeviceLost):
                raise
            self.close()
            self._time_left()
            raise ProcessLost(str(error), hung=isinstance(error, ProcessLost) and error.hung) from None

    def _candidate_s(self, case: Case) -> float:
        return self._equipment.timeouts.candidate_s(case, self._device, self._runs_on_host)

    def _new_process(self) -> ServiceProcess:
        return ServiceProcess(partial(BenchService, self._equipment, self._device), _SHORT_SPIN)

    def _time_left(self) -> float:
        left = self._cutoff - time.monotonic()
        if left <= 0:
            raise OutOfTime
        return left

    @contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self.seconds[name] += time.monotonic() - start


def _size(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:.1f} MiB"
