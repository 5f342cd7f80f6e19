"""The commands that read problems and run them. Their work is imported only when one runs."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

from tilewright.cli.exits import exit_after
from tilewright.cli.options import DEVICE, SELECTION, Command, taking
from tilewright.problem.errors import UnsupportedError


@taking("backend threads json")
def devices(*, backend: str, threads: int | None, json: str | None) -> None:
    """List the devices that kernels can run on."""
    from tilewright.backends import BACKEND_NAMES, backend_named
    from tilewright.cli.output import Output
    from tilewright.report.documents import devices_document
    from tilewright.report.listings import device_lines
    from tilewright.tuning.options import RunOptions

    RunOptions(threads=threads)  # Refuses a count that a run would refuse.
    output, found, unavailable = Output(json), [], {}
    for name in BACKEND_NAMES if backend == "auto" else (backend,):
        try:
            found += backend_named(name).devices(threads)
        except UnsupportedError as error:
            if backend != "auto":
                raise
            unavailable[name] = str(error)
    output.deliver(partial(device_lines, found, unavailable), partial(devices_document, found, unavailable))


@taking(f"{SELECTION} json")
def show(*, inputs: list[str] | None, json: str | None, **given: Any) -> None:
    """List the problems, search space and ignored keys of an input. Nothing runs."""
    from tilewright.cli.output import Output
    from tilewright.formats.loading import load_cases
    from tilewright.report.documents import show_document
    from tilewright.report.listings import show_lines
    from tilewright.tuning.given import selection_of

    output, loaded = Output(json, keep=inputs or []), load_cases(inputs or [], selection_of(given))
    output.deliver(partial(show_lines, loaded), partial(show_document, loaded))


def run_command(mode: Literal["check", "tune", "bench"]) -> Command:
    @taking(f"{SELECTION} {DEVICE} trials space exhaustive strategy ray time_limit library json")
    def command(*, inputs: list[str] | None, json: str | None, **given: Any) -> None:
        from tilewright.cli.output import Output, tell
        from tilewright.formats.loading import load_cases
        from tilewright.library.store import Library
        from tilewright.report.documents import run_document
        from tilewright.report.progress import shown_progress
        from tilewright.report.run_table import run_lines
        from tilewright.tuning.given import run_options_of, selection_of
        from tilewright.tuning.run import run_loaded

        selection, options = selection_of(given), run_options_of(given, peaks=json is not None)
        output = Output(json, keep=[*(inputs or []), Library(options.library).path])
        loaded = load_cases(inputs or [], selection)
        notices = (*loaded.notices, *loaded.key_notices)
        tell("note", *notices)
        if options.trials is not None and mode != "tune":
            tell("note", f"--trials has no effect: {mode} does not search")
        if options.exhaustive and mode == "bench":
            tell("note", "--exhaustive has no effect: bench does not search")
        with shown_progress() as progress:
            result = run_loaded(mode, loaded, options, progress, partial(tell, "note"))
        tell("note", *result.notices)
        result = replace(result, notices=(*notices, *result.notices))
        document = partial(run_document, mode, result, loaded.cases, options.library)
        output.deliver(partial(run_lines, mode, result), document)
        exit_after(result)

    return command
