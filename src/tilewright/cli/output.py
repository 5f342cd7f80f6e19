"""Where a command's words go: results to standard output, and all else to standard error."""

import os
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TextIO

from tilewright.problem.errors import InputError
from tilewright.report.layout import printable


class Output:
    """Made before the work starts, so that a path that cannot be written does not cost a run."""

    def __init__(self, json_path: str | None, keep: Iterable[str | Path] = ()) -> None:
        self._json_to_stdout = json_path == "-"
        self._path = None if json_path is None or self._json_to_stdout else Path(json_path)
        if self._path is not None:
            try:
                _check_writable(self._path, [Path(path) for path in keep])
            except OSError as error:
                raise self._unwritable(error) from None

    def deliver(self, lines: Callable[[int | None], list[str]], document: Callable[[], str]) -> None:
        """Each of the two is delivered even if the other cannot be."""
        stream = sys.stderr if self._json_to_stdout else sys.stdout
        try:
            print(*lines(_width(stream)), sep="\n", file=stream, flush=True)
        finally:
            if self._json_to_stdout:
                print(document(), flush=True)
            elif self._path is not None:
                try:
                    self._path.write_text(document() + "\n", encoding="utf-8")
                except OSError as error:
                    raise self._unwritable(error) from None

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(f"--json {self._path}: cannot be written: {error.strerror}")


def tell(label: str, *messages: str) -> None:
    for message in messages:
        print(f"{label}: {printable(' '.join(message.splitlines()))}", file=sys.stderr, flush=True)


def _check_writable(path: Path, keep: list[Path]) -> None:
    if any(path.resolve() == other.resolve() for other in keep):
        raise InputError(f"--json {path}: that is an input or the library; choose another path")
    if path.is_fifo():
        return  # Opening and closing a pipe would end its reader.
    existed = path.exists()
    path.open("a").close()
    if not existed:
        path.resolve().unlink()


def _width(stream: TextIO) -> int | None:
    """None in a pipe or a file, where each case keeps to one line for grep."""
    return shutil.get_terminal_size().columns if stream.isatty() or "COLUMNS" in os.environ else None
