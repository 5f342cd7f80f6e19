"""Joining a Ray cluster, or starting one that only this machine can reach."""

import logging
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch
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
            _start(cleanup)
        else:
            cleanup.callback(ray.shutdown)
            _join(where)
        yield


@contextmanager
def kept_to_this_machine() -> Iterator[None]:
    """A Ray that is started within binds to loopback, and contacts no other host."""
    environment = {
        # Despite its name, this holds on Linux too. Without it, Ray swaps a loopback address for the one
        # that has a route to a public name server.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # Kernels are timed at the priority that they have without Ray.
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
    }
    with (
        patch.dict(os.environ, environment),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),  # Read when Ray was imported.
        # Even with the dashboard and usage statistics off, this process asks three clouds' metadata
        # services where it is. Ray has no option to leave it out, and tasks do not need it.
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def _start(cleanup: ExitStack) -> None:
    # The path of a socket is limited to about 100 bytes, and Ray adds 70.
    root = tempfile.gettempdir() if len(tempfile.gettempdir()) < 20 else "/tmp"
    folder = cleanup.enter_context(tempfile.TemporaryDirectory("", "tw", root, ignore_cleanup_errors=True))
    cleanup.enter_context(kept_to_this_machine())
    cleanup.callback(ray.shutdown, wait_for_processes=True)
    try:
        ray.init(
            "local",
            include_dashboard=False,
            resources=dict(NO_TPU),
            object_store_memory=_OBJECT_STORE_BYTES,
            _temp_dir=folder,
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
