"""Exit statuses, and the errors that lead to them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from tilewright.problem.errors import TilewrightError

NO_CORRECT_KERNEL, REGRESSION, BAD_INPUT, INTERRUPTED = 1, 1, 2, 130


@contextmanager
def exit_statuses() -> Iterator[None]:
    try:
        yield
    except TilewrightError as error:
        from tilewright.cli.output import tell

        tell("error", str(error))
        raise typer.Exit(BAD_INPUT) from None
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None


def exit_after(run: Any) -> None:
    if run.interrupted:
        raise typer.Exit(INTERRUPTED)
    if any(case.status not in ("ok", "skipped") for case in run.cases):
        raise typer.Exit(NO_CORRECT_KERNEL)
