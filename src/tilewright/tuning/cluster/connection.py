"""Joining a Ray cluster, or starting one."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

import ray

from tilewright.measure.worker_process import describe_error
from tilewright.problem.errors import InputError, UnsupportedError

# Ray would otherwise ask the cloud's metadata service about any TPU that it finds.
NO_TPU = {"TPU": 0}

_OBJECT_STORE_BYTES = 256 * 2**20  # It holds only cases and rows.
_KNOCK_S = 5.0
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def connected(where: str) -> Iterator[None]:
    """`where` is auto, local or HOST:PORT. With auto, a program's own connection is used, and kept."""
    if ray.is_initialized():
        if where != "auto":
            raise InputError(f"this program has already joined a Ray cluster; give ray='auto', not {where!r}")
        yield
        return
    with ExitStack() as cleanup:
        if threading.current_thread() is threading.main_thread():  # Ray puts a handler of its own there.
            cleanup.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        if where == "local":
            cleanup.callback(ray.shutdown, wait_for_processes=True)
            _start()
        else:
            cleanup.callback(ray.shutdown)
            _join(where)
        yield


def _start() -> None:
    """Only in the process that `local.py` prepares."""
    try:
        ray.init(
            "local",
            include_dashboard=False,
            resources=dict(NO_TPU),
            object_store_memory=_OBJECT_STORE_BYTES,
            **_QUIET,
        )
    except Exception as error:
        raise UnsupportedError(f"a local Ray did not start: {describe_error(error)}") from error


def _join(where: str) -> None:
    address = (os.environ.get("RAY_ADDRESS") or where) if where == "auto" else where
    if address != "auto":
        _knock(address)
    try:
        ray.init(address, **_QUIET)
    except Exception as error:
        raise UnsupportedError(
            f"cannot join a Ray cluster at {address} ({describe_error(error)}); "
            "run this on one of its nodes, or give --ray local"
        ) from error


def _knock(address: str) -> None:
    """Ray itself would go on trying a wrong address for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port or "/" in address:
        raise InputError(f"--ray is auto, local or the head node's HOST:PORT, not {address!r}")
    try:
        socket.create_connection((host, port), _KNOCK_S).close()
    except (OSError, UnicodeError) as error:
        raise UnsupportedError(
            f"no Ray cluster answers at {address} ({error}); start one with `ray start --head`, "
            "or give --ray local"
        ) from None
