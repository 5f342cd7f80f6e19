"""`--ray local`: the driver runs in a process whose environment keeps Ray to this machine.

Ray reads those settings once, when it is imported, and the caller's own Ray must not be held to them.
"""

import os
import socket
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial

from tilewright.dispatch.dispatcher import forget_choices
from tilewright.measure.worker_process import ProcessLost, RemoteError, ServiceProcess
from tilewright.measure.worker_service import Equipment
from tilewright.problem.case import Case
from tilewright.problem.errors import UnsupportedError
from tilewright.tuning.options import RunOptions
from tilewright.tuning.results import RunResult
from tilewright.tuning.site import Progress

_POLL_S, _ANSWER_S = 0.2, 600.0


@contextmanager
def loopback_environment() -> Iterator[dict[str, str]]:
    """A Ray that is imported and started in it binds to loopback, and contacts no other host."""
    # The path of a socket is limited to about 100 bytes, and Ray adds 74.
    root = tempfile.gettempdir() if len(tempfile.gettempdir()) < 16 else "/tmp"
    with (
        tempfile.TemporaryDirectory("", "tw", root, ignore_cleanup_errors=True) as folder,
        socket.socket() as deaf,
    ):
        deaf.bind(("127.0.0.1", 0))
        yield {
            # Despite its name, this holds on Linux too. Without it, Ray swaps a loopback address for the one
            # that has a route to a public name server.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            # Even so, Ray would ask three clouds' metadata services where it is. This proxy refuses it.
            "http_proxy": f"http://127.0.0.1:{deaf.getsockname()[1]}",
            "no_proxy": "127.0.0.1,localhost",
            "RAY_worker_niceness": "0",  # Kernels are timed at the priority that they have without Ray.
            "RAY_TMPDIR": folder,
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        }


class _Run:
    def __init__(self, cases: Sequence[Case], options: RunOptions, equipment: Equipment) -> None:
        from tilewright.tuning.cluster.driver import tune_on_cluster

        self._progress: tuple[float, float, str] | None = None
        self._stop = False
        self._result = ThreadPoolExecutor().submit(tune_on_cluster, cases, options, self, equipment)

    def update(self, done: float, total: float, label: str) -> None:
        self._progress = (done, total, label)
        if self._stop:
            raise KeyboardInterrupt

    def state(self, stop: bool) -> object:
        self._stop = stop
        return (self._result.exception() or self._result.result()) if self._result.done() else self._progress


def tune_on_local_ray(
    cases: Sequence[Case], options: RunOptions, progress: Progress | None, equipment: Equipment
) -> RunResult:
    def follow(process: ServiceProcess, stop: bool) -> RunResult:
        while not isinstance(state := process.call("state", stop, timeout_s=_ANSWER_S), RunResult):
            if isinstance(state, BaseException):
                raise state
            if state and progress:
                progress.update(*state)
            time.sleep(_POLL_S)
        return state

    with (
        loopback_environment() as environment,
        closing(ServiceProcess(partial(_Run, cases, options, equipment), environment)) as process,
    ):
        try:
            with suppress(KeyboardInterrupt):
                return follow(process, stop=False)
            return follow(process, stop=True)
        except (ProcessLost, RemoteError) as error:
            raise UnsupportedError(f"the local Ray's driver failed: {error}") from None
        finally:
            forget_choices()
