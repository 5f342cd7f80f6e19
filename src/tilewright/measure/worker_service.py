"""The worker process's side: one case's workbench at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tilewright import backends
from tilewright.kernel.backend import Backend
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.trial import Trial
from tilewright.measure import workbench
from tilewright.measure.comparison import Comparison
from tilewright.measure.peaks import Arithmetic, Peaks, measure_peaks
from tilewright.measure.worker_timeouts import Timeouts
from tilewright.problem.case import Case
from tilewright.problem.problem import Problem


class Bench(Protocol):
    def check(self, candidate: Candidate, /) -> Trial: ...

    def trial(self, candidate: Candidate, leader_us: float | None, /) -> Trial: ...

    def compare(self, candidates: Sequence[Candidate], /) -> Comparison: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Equipment:
    """What a run works with. It is pickled to the other processes, so its functions must be importable."""

    find_device: Callable[[str, int, int | None], Device] = backends.find_device
    backend_named: Callable[[str], Backend] = backends.backend_named
    open_bench: Callable[[Case, Device], Bench] = workbench.Workbench
    bytes_needed: Callable[[Case, Device, bool], int] = workbench.bytes_needed
    timeouts: Timeouts = field(default_factory=Timeouts)


class BenchService:
    def __init__(self, equipment: Equipment, device: Device) -> None:
        self._open_bench = equipment.open_bench
        self._backend = equipment.backend_named(device.backend)
        self._device = device
        self._bench: Bench | None = None
        self._backend.free_bytes(device)  # Starts the driver while the first kernels compile.

    def open(self, case: Case, bytes_needed: int) -> int | None:
        """None once the case is set up; or, with nothing allocated, the free bytes that were too few."""
        self._close_bench()
        free = self._backend.free_bytes(self._device)
        if bytes_needed > free:
            return free
        self._bench = self._open_bench(case, self._device)
        return None

    def preload(self, problem: Problem, candidates: Sequence[Candidate]) -> None:
        self._backend.preload(problem, candidates, self._device)

    def peaks(self, kinds: Sequence[Arithmetic]) -> Peaks:
        self._close_bench()
        return measure_peaks(self._backend, self._device, kinds)

    def _close_bench(self) -> None:
        if self._bench is not None:
            self._bench.close()
            self._bench = None

    def __getattr__(self, step: str) -> Any:
        """`check`, `trial` and `compare` are those of the open case's bench."""
        return getattr(self._bench, step)
