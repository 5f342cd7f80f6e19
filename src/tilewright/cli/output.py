"""Where a command's words go: results to standard output, and all else to standard error."""

import os
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TextIO

from tilewright.report.destination import Destination
from tilewright.report.layout import printable


class Output:
    def __init__(self, json_path: str | None, keep: Iterable[str | Path] = ()) -> None:
        self._json = None if json_path is None else Destination(json_path, keep)

    def deliver(self, lines: Callable[[int | None], list[str]], document: Callable[[], str]) -> None:
        """The JSON is written even if the table's reader has gone, as `head` does."""
        stream = sys.stderr if self._json and self._json.is_stdout else sys.stdout
        try:
            print(*lines(_width(stream)), sep="\n", file=stream, flush=True)
        finally:
            if self._json:
                self._json.write(document())


def tell(label: str, *messages: str) -> None:
    for message in messages:
        print(f"{label}: {printable(' '.join(message.splitlines()))}", file=sys.stderr, flush=True)


def _width(stream: TextIO) -> int | None:
    """None in a pipe or a file, where each case keeps to one line for grep."""
    return shutil.get_terminal_size().columns if stream.isatty() or "COLUMNS" in os.environ else None
