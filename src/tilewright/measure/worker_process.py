"""An object that lives in a process of its own, where it may crash or hang, and that dies with its parent.

The process is a fresh interpreter that never imports the caller's main module. It shares a process group
with a tiny guard, which kills the whole group once its pipe from the parent closes. That also reaches a
process stuck in native code, and the compilers that it started. Ctrl-C at the terminal does not reach the
group: the parent decides.
"""

import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any

from tilewright.problem.errors import UnsupportedError

_log = logging.getLogger(__name__)

_GUARD = "import os; os.read(0, 1); os.killpg(0, 9)"
_MAIN = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
_START_TIMEOUT_S = 180.0
_LONGEST_POLL_S = 1e6
_OUTPUT_TAIL_BYTES = 4000
_REASON_LENGTH = 600


class ProcessLost(Exception):
    """The process is gone: it died, or gave no answer in time and was killed."""

    def __init__(self, reason: str, *, hung: bool = False) -> None:
        super().__init__(reason)
        self.hung = hung


class RemoteError(Exception):
    """The call raised an exception, and the process lives on."""

    def __init__(self, reason: str, class_names: list[str]) -> None:
        super().__init__(reason)
        self._class_names = class_names

    def was(self, *classes: type[BaseException]) -> bool:
        return any(raised.__name__ in self._class_names for raised in classes)


class ServiceProcess:
    """Starts at once, and builds the service in the background. Only `kill` is for other threads."""

    def __init__(self, build_service: Callable[[], object], environment: Mapping[str, str] = {}) -> None:
        if os.name != "posix":
            raise UnsupportedError("checking and timing kernels needs POSIX processes; on Windows, use WSL")
        self._killing = threading.Lock()
        self._started = False
        self._closed = False
        with ExitStack() as resources:
            self._output = resources.enter_context(tempfile.TemporaryFile("a+b"))
            self._guard = resources.enter_context(
                subprocess.Popen(
                    [sys.executable, "-I", "-S", "-c", _GUARD],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    process_group=0,
                )
            )
            ours, theirs = socket.socketpair()
            with theirs:
                theirs.setblocking(True)
                ours.setblocking(True)
                self._connection = resources.enter_context(Connection(ours.detach()))
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _MAIN, str(theirs.fileno()), *map(str, sys.path)],
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=self._output,
                    pass_fds=[theirs.fileno()],
                    process_group=self._guard.pid,
                    env={**os.environ, "PYTHONUNBUFFERED": "1", **environment},
                )
                self._connection.send(build_service)
            self._resources = resources.pop_all()

    @property
    def alive(self) -> bool:
        return not self._closed and self._process.poll() is None

    def wait_until_started(self, timeout_s: float = _START_TIMEOUT_S) -> None:
        if not self._started:
            self._receive(min(timeout_s, _START_TIMEOUT_S))
            self._started = True

    def call(self, method: str, *arguments: object, timeout_s: float) -> Any:
        self.wait_until_started()
        with suppress(OSError):  # Receiving finds out why the process is gone.
            self._connection.send((method, arguments))
        return self._receive(timeout_s)

    def kill(self) -> None:
        # Once the guard has been waited for, its number may be another process group's.
        with self._killing, suppress(ProcessLookupError, PermissionError):
            if not self._closed:
                os.killpg(self._guard.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        with self._killing:
            if self._closed:
                return
            self._closed = True
        with self._resources, suppress(subprocess.TimeoutExpired):
            if _log.isEnabledFor(logging.DEBUG) and (printed := self._printed()):
                _log.debug("process %d printed:\n%s", self._process.pid, printed)
            self._process.wait(30)  # A driver can hold on to a killed process.

    def _receive(self, timeout_s: float) -> Any:
        try:
            if not self._connection.poll(max(0.0, min(timeout_s, _LONGEST_POLL_S))):
                self.close()
                raise ProcessLost(f"gave no answer within {timeout_s:.3g} s", hung=True)
            result, failure = self._connection.recv()
        except (EOFError, OSError):
            reason = self._cause_of_death()
            self.close()
            raise ProcessLost(reason) from None
        if failure is not None:
            raise RemoteError(*failure)
        return result

    def _cause_of_death(self) -> str:
        try:
            status = self._process.wait(5)
            cause = f"exited with status {status}" if status >= 0 else f"died ({signal.strsignal(-status)})"
        except subprocess.TimeoutExpired:
            cause = "closed its connection"
        last_words = self._printed().rpartition("\n")[2]
        return _one_line(f"the process {cause}" + (f" after printing: {last_words}" if last_words else ""))

    def _printed(self) -> str:
        size = self._output.seek(0, os.SEEK_END)
        self._output.seek(max(0, size - _OUTPUT_TAIL_BYTES))
        return self._output.read().decode(errors="replace").strip()


def serve(descriptor: int) -> None:
    """The child's main function."""
    import resource  # Windows has none, and still imports this module.

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    try:
        service = connection.recv()()
    except Exception as error:
        connection.send((None, _failure(error)))
        return
    connection.send((None, None))
    while True:
        method, arguments = connection.recv()
        try:
            connection.send((getattr(service, method)(*arguments), None))
        except Exception as error:
            connection.send((None, _failure(error)))


def describe_error(error: BaseException) -> str:
    return _one_line(f"{type(error).__name__}: {error}" if str(error) else type(error).__name__)


def _failure(error: Exception) -> tuple[str, list[str]]:
    with suppress(OSError):
        traceback.print_exception(error)
    return describe_error(error), [base.__name__ for base in type(error).__mro__]


def _one_line(text: str) -> str:
    """Compilers put the cause last, after pages of source."""
    line, half = " ".join(text.split()), _REASON_LENGTH // 2
    return line if len(line) <= _REASON_LENGTH else f"{line[:half]} … {line[-half:]}"
