"""What each command does. Importing this is slow, so `--help` does not."""

from dataclasses import replace
from functools import partial
from typing import Literal

from tilewright.backends import BACKEND_NAMES, backend_named
from tilewright.cli.output import Output, tell
from tilewright.formats.loading import load_cases
from tilewright.formats.selection import Selection
from tilewright.kernel.device import Device
from tilewright.problem.errors import UnsupportedError
from tilewright.report.documents import devices_document, run_document, show_document
from tilewright.report.listings import device_lines, show_lines
from tilewright.report.run_table import run_lines
from tilewright.tuning.options import RunOptions
from tilewright.tuning.results import RunResult


def list_devices(backend: str, threads: int | None, json_path: str | None) -> None:
    RunOptions(threads=threads)  # Refuses a count that a run would refuse.
    output = Output(json_path)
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


def show(inputs: list[str], selection: Selection, json_path: str | None) -> None:
    output = Output(json_path, keep=inputs)
    loaded = load_cases(inputs, selection)
    output.deliver(partial(show_lines, loaded), partial(show_document, loaded))


def run(
    mode: Literal["check", "tune", "bench"],
    inputs: list[str],
    selection: Selection,
    options: RunOptions,
    json_path: str | None,
) -> RunResult:
    from tilewright.library.store import Library

    output = Output(json_path, keep=[*inputs, Library(options.library).path])
    loaded = load_cases(inputs, selection)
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
