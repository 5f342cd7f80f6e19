"""A run's progress on standard error: a bar on a terminal, and now and then a line in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn
from rich.progress import Progress as Display
from rich.table import Column

from tilewright.report.layout import printable
from tilewright.tuning.site import Progress

_LOG_INTERVAL_S = 20.0


@contextmanager
def shown_progress() -> Iterator[Progress]:
    console = Console(stderr=True)
    if not console.is_interactive:
        yield _Log()
        return
    label = Column(no_wrap=True, overflow="ellipsis", ratio=1)
    with Display(
        BarColumn(bar_width=24),
        TaskProgressColumn(),
        TextColumn("{task.fields[left]}"),
        TextColumn("{task.description}", markup=False, table_column=label),
        console=console,
        expand=True,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,  # Drawing takes processor time from the kernels that are being timed.
    ) as display:
        yield _Bar(display)


def time_left(elapsed_s: float, done: float, total: float) -> str:
    if done <= 0:
        return "-:-- left"
    minutes, seconds = divmod(round(elapsed_s * max(total - done, 0) / done), 60)
    return f"{minutes}:{seconds:02} left"


class _Bar:
    def __init__(self, display: Display) -> None:
        self._display = display
        self._task = display.add_task("starting", total=None, left="")
        self._started = time.monotonic()

    def update(self, done: float, total: float, label: str) -> None:
        left = time_left(time.monotonic() - self._started, done, total)
        self._display.update(self._task, completed=done, total=total, description=printable(label), left=left)


class _Log:
    def __init__(self) -> None:
        self._started = self._last_line = time.monotonic()

    def update(self, done: float, total: float, label: str) -> None:
        now = time.monotonic()
        if now - self._last_line >= _LOG_INTERVAL_S and done < total:
            self._last_line = now
            left = time_left(now - self._started, done, total)
            print(f"{done / total:4.0%}, {left}: {printable(label)}", file=sys.stderr, flush=True)
