"""Opening the SQLite file, and saying what is wrong when that fails."""

import errno
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tilewright.library.schema import stored_version, upgrade
from tilewright.problem.errors import LibraryError

_BUSY_TIMEOUT_S = 60.0
_ELSEWHERE = "name another file with --library or TILEWRIGHT_LIBRARY"


def open_for_reading(path: Path) -> sqlite3.Connection:
    # A reader of a write-ahead log needs side files. Where it may not make them, and no writer has, the
    # main file is complete.
    writable = os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)
    if writable:
        return _connect(path, "mode=rw")
    return _connect(path, "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1")


def open_for_writing(path: Path, patience_s: float | None = None) -> sqlite3.Connection:
    """Creates or upgrades the library. A file that is refused is left as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    patience_s = patience_s or _BUSY_TIMEOUT_S
    connection = _connect(path, "mode=rwc", patience_s)
    try:
        stored_version(connection, path)
        (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise damaged(path, verdict.splitlines()[-1])
        _use_write_ahead_log(connection, patience_s)
        # With the log, this keeps every commit of a killed process, and waits for no disk.
        connection.execute("PRAGMA synchronous = NORMAL")
        with transaction(connection):
            upgrade(connection, path)
    except BaseException:
        connection.close()
        raise
    return connection


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def explaining_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise _explained(path, error) from error


def damaged(path: Path, detail: object) -> LibraryError:
    return LibraryError(
        f"the kernel library {path} is damaged, or is not a library ({detail}); it was left as it is: "
        f"move it away, or {_ELSEWHERE}"
    )


def _connect(path: Path, access: str, patience_s: float = _BUSY_TIMEOUT_S) -> sqlite3.Connection:
    if path.is_dir():
        raise LibraryError(f"the kernel library {path} is a folder; {_ELSEWHERE}")
    return sqlite3.connect(f"{path.as_uri()}?{access}", patience_s, isolation_level=None, uri=True)


def _use_write_ahead_log(connection: sqlite3.Connection, patience_s: float) -> None:
    # When two runs make this switch at once, SQLite refuses one without waiting.
    deadline = time.monotonic() + patience_s
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if _sqlite_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _sqlite_code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _explained(path: Path, error: Exception) -> LibraryError:
    code, number = _sqlite_code(error), getattr(error, "errno", None)
    unreadable = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
    if code in unreadable or isinstance(error, sqlite3.DataError):
        return damaged(path, error)
    if code == sqlite3.SQLITE_FULL or number in (errno.ENOSPC, errno.EDQUOT):
        trouble = "cannot grow, as the disk is full; what it holds is kept: free some space"
    elif code == sqlite3.SQLITE_IOERR:
        trouble = "met a disk error, and the disk may be full; what it holds is kept: check the disk"
    elif code == sqlite3.SQLITE_READONLY or number in (errno.EACCES, errno.EPERM, errno.EROFS):
        trouble = "or its folder is read-only or closed to you: change the permissions"
    elif code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        trouble = "is locked by another program: close that program"
    else:
        trouble = f"cannot be opened ({error}): check the path"
    return LibraryError(f"the kernel library {path} {trouble}, or {_ELSEWHERE}")
