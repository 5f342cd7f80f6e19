"""Processes that fill the back end's disk cache, so that the worker only has to load kernels."""

import heapq
import itertools
import logging
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import psutil

from tilewright.backends.cpu.runtime.host import usable_processors
from tilewright.kernel.backend import Backend
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.measure.worker_process import ProcessLost, RemoteError, ServiceProcess, describe_error
from tilewright.problem.problem import Problem

_log = logging.getLogger(__name__)

# Each process would otherwise start a thread per core when it imports NumPy or torch.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
_MOST_PROCESSES = 48
_BYTES_PER_PROCESS = 600 * 2**20  # With torch and Triton loaded.


def pool_size(*, runs_on_host: bool, cores: int | None = None, tenants: int = 1) -> int:
    """A GPU's worker keeps a core. On the host, kernels and compilers take turns on all of them."""
    spare = (cores or usable_processors()) - (0 if runs_on_host else 1)
    affordable = psutil.virtual_memory().available // tenants // _BYTES_PER_PROCESS
    return max(1, min(spare, affordable, _MOST_PROCESSES))


@dataclass(eq=False)
class Compilation:
    problem: Problem
    candidate: Candidate
    requests: int = 0
    started: bool = False
    done: bool = False
    failure: str | None = None


class CompilePool:
    """Processes start when there is work for them. Each is fed by a thread, so the caller is free to wait."""

    def __init__(
        self, backend_named: Callable[[str], Backend], device: Device, size: int, timeout_s: float
    ) -> None:
        self.size = size
        self.compiled = 0
        self.busy_seconds = 0.0
        self._backend = backend_named(device.backend)
        self._build_service = partial(backend_named, device.backend)
        self._device = device
        self._timeout_s = timeout_s
        self._changed = threading.Condition()
        self._by_key: dict[str, Compilation] = {}
        self._queue: list[tuple[float, int, Compilation]] = []
        self._arrivals = itertools.count()
        self._waiting: set[Compilation] = set()
        self._running = 0
        self._threads: list[threading.Thread] = []
        self._processes: dict[int, ServiceProcess] = {}  # By thread.
        self._closed = False

    @property
    def backlog(self) -> int:
        return len(self._waiting)

    def submit(self, problem: Problem, candidate: Candidate, priority: float) -> Compilation:
        """The lowest priority goes first. Kernels with one compile key share a compilation."""
        if not self._backend.compiles_ahead:
            return Compilation(problem, candidate, started=True, done=True)
        try:
            key = self._backend.compile_key(problem, candidate, self._device)
        except Exception as error:
            failure = f"could not be generated: {describe_error(error)}"
            return Compilation(problem, candidate, started=True, done=True, failure=failure)
        with self._changed:
            compilation = self._by_key.setdefault(key, Compilation(problem, candidate))
            compilation.requests += 1
            if not compilation.started:
                self._waiting.add(compilation)
                heapq.heappush(self._queue, (priority, next(self._arrivals), compilation))
                if len(self._threads) < min(self.size, self._running + self.backlog):
                    thread = threading.Thread(target=self._feed, name="tilewright-compile", daemon=True)
                    thread.start()
                    self._threads.append(thread)
                self._changed.notify_all()
        return compilation

    def withdraw(self, compilations: Iterable[Compilation]) -> None:
        """Take back one request for each. One that nobody wants is not started."""
        with self._changed:
            for compilation in compilations:
                compilation.requests -= 1
                if compilation.requests <= 0:
                    self._waiting.discard(compilation)

    def wait_for(self, condition: Callable[[], object], timeout_s: float) -> None:
        with self._changed:
            self._changed.wait_for(condition, timeout_s)

    @property
    def idle(self) -> bool:
        with self._changed:
            return not self._running and not self._waiting

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            for process in self._processes.values():
                process.kill()
        for thread in self._threads:
            thread.join()

    def _feed(self) -> None:
        try:
            while (compilation := self._take()) is not None:
                failure = None
                try:
                    failure = self._compile(compilation)
                except Exception as error:
                    # No fault of the candidate: the worker compiles it when loading it.
                    if not self._closed:
                        _log.debug("left %s to the worker: %s", compilation.candidate, describe_error(error))
                    self._retire_process()
                with self._changed:
                    compilation.failure, compilation.done = failure, True
                    self._running -= 1
                    self._changed.notify_all()
        finally:
            self._retire_process()

    def _take(self) -> Compilation | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            while not self._closed:
                _, _, compilation = heapq.heappop(self._queue)
                if compilation in self._waiting:
                    self._waiting.remove(compilation)
                    compilation.started = True
                    self._running += 1
                    return compilation
        return None

    def _compile(self, compilation: Compilation) -> str | None:
        process = self._started_process()
        start = time.monotonic()
        try:
            arguments = compilation.problem, compilation.candidate, self._device
            process.call("compile", *arguments, timeout_s=self._timeout_s)
        except (ProcessLost, RemoteError) as error:
            if isinstance(error, RemoteError) and error.was(OSError, MemoryError):
                raise
            return f"did not compile: {error}"
        finally:
            seconds = time.monotonic() - start
            with self._changed:
                self.compiled += 1
                self.busy_seconds += seconds
            _log.debug("compiling %s took %.2f s", compilation.candidate, seconds)
        return None

    def _started_process(self) -> ServiceProcess:
        process = self._processes.get(threading.get_ident())
        if process is None or not process.alive:
            self._retire_process()
            process = ServiceProcess(self._build_service, _ONE_THREAD)
            with self._changed:
                self._processes[threading.get_ident()] = process
                if self._closed:
                    process.kill()
        process.wait_until_started()
        return process

    def _retire_process(self) -> None:
        with self._changed:
            process = self._processes.pop(threading.get_ident(), None)
        if process is not None:
            process.close()
