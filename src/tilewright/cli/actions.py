"""What each command does. Importing this is slow, so `--help` does not."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

from tilewright.backends import BACKEND_NAMES, backend_named
from tilewright.cli.output import Output, tell
from tilewright.formats.loading import load_cases
from tilewright.kernel.device import Device
from tilewright.problem.errors import UnsupportedError
from tilewright.report.documents import devices_document, run_document, show_document
from tilewright.report.listings import device_lines, show_lines
from tilewright.report.run_table import run_lines
from tilewright.tuning.given import run_options_of, selection_of
from tilewright.tuning.options import RunOptions
from tilewright.tuning.results import RunResult


def list_devices(backend: str, threads: int | None, json: str | None) -> None:
    RunOptions(threads=threads)  # Refuses a count that a run would refuse.
    output = Output(json)
    devices: list[Device] = []
    unavailable = {}
    for name in BACKEND_NAMES if backend == "auto" else (backend,):
        try:
            devices += backend_named(name).devices(threads)
        except UnsupportedError as error:
            if backend != "auto":
                raise
            unavailable[name] = str(error)
    output.deliver(
        partial(device_lines, devices, unavailable), partial(devices_document, devices, unavailable)
    )


def show(inputs: list[str] | None, json: str | None, **given: Any) -> None:
    output = Output(json, keep=inputs or [])
    loaded = load_cases(inputs or [], selection_of(given))
    output.deliver(partial(show_lines, loaded), partial(show_document, loaded))


def run(
    mode: Literal["check", "tune", "bench"], inputs: list[str] | None, json: str | None, **given: Any
) -> RunResult:
    from tilewright.library.store import Library

    selection, options = selection_of(given), run_options_of(given)
    output = Output(json, keep=[*(inputs or []), Library(options.library).path])
    loaded = load_cases(inputs or [], selection)
    notices = (*loaded.notices, *loaded.key_notices)
    tell("note", *notices)
    if options.trials is not None and mode != "tune":
        tell("note", f"--trials has no effect: {mode} does not search")
    if options.exhaustive and mode == "bench":
        tell("note", "--exhaustive has no effect: bench does not search")

    from tilewright.report.progress import shown_progress
    from tilewright.tuning.run import run_loaded

    with shown_progress() as progress:
        result = run_loaded(mode, loaded, options, progress, partial(tell, "note"))
    tell("note", *result.notices)
    result = replace(result, notices=(*notices, *result.notices))
    document = partial(run_document, mode, result, loaded.cases, options.library)
    output.deliver(partial(run_lines, mode, result), document)
    return result
