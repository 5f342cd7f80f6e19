"""`tilewright export`."""

import re
import sys
from keyword import iskeyword
from pathlib import Path
from typing import Annotated, Any

import typer

from tilewright.cli.exits import NO_CORRECT_KERNEL
from tilewright.cli.options import DEVICE, SELECTION, taking
from tilewright.problem.errors import InputError

Folder = Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to write to.")]
Format = Annotated[
    str,
    typer.Option(
        "--format",
        metavar="kernels|onnxruntime|bench|tensile|shark",
        help="Kernels that run without Tilewright, an ONNX model that uses them, "
        "or the winners in an input's own format.",
    ),
]
Name = Annotated[
    str, typer.Option("--name", metavar="NAME", help="Of the module, and the prefix of C symbols.")
]
Shape = Annotated[
    list[str] | None,
    typer.Option(
        "--shape", metavar="NAME=SIZE,...", help="A model's free dimensions: batch=1,sequence=1..512."
    ),
]

_MODEL_FORMAT = "onnxruntime"
_TAKEN_NAMES = {"example", "numpy", "torch", "triton", *sys.stdlib_module_names}


@taking(f"{SELECTION} {DEVICE} trials time_limit library")
def export(
    output: Folder, format: Format = "kernels", name: Name = "tuned", shape: Shape = None, **given: Any
) -> None:
    """Write the winners as standalone code, into an ONNX model, or in the input's own format."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name) or iskeyword(name) or name in _TAKEN_NAMES:
        raise InputError(f"--name {name!r} cannot name a module; use one such as my_kernels")
    if format == _MODEL_FORMAT:
        _export_model(output, name, shape or [], given)
    elif shape or given["trials"] is not None or given["time_limit"] is not None:
        raise InputError(f"--shape, --trials and --time-limit are for --format {_MODEL_FORMAT}")
    else:
        _export_cases(output, format, name, given)


def _export_model(output: Path, name: str, shape: list[str], given: dict[str, Any]) -> None:
    from tilewright.cli.output import Output, tell
    from tilewright.export.onnx.run import export_model
    from tilewright.formats.selection import Selection
    from tilewright.plan.dimensions import parse_ranges
    from tilewright.report.model_export import export_lines, export_notices
    from tilewright.report.progress import shown_progress
    from tilewright.tuning.given import run_options_of, selection_of

    if len(inputs := given["inputs"] or []) != 1 or selection_of(given) != Selection():
        raise InputError(
            f"--format {_MODEL_FORMAT} takes one ONNX model, and no option that chooses or shapes cases"
        )
    ranges, options = parse_ranges(shape), run_options_of(given)
    with shown_progress() as progress:
        result = export_model(inputs[0], ranges, output, f"lib{name}.so", options, progress)
    tell("note", *export_notices(result))
    Output(None).deliver(lambda width: export_lines(result, width), str)


def _export_cases(output: Path, format: str, name: str, given: dict[str, Any]) -> None:
    from tilewright.backends import backend_named
    from tilewright.cli.output import tell
    from tilewright.export import run
    from tilewright.export.request import Request
    from tilewright.formats.loading import load_cases
    from tilewright.library.store import Library
    from tilewright.measure.worker_service import Equipment
    from tilewright.report.layout import printable
    from tilewright.tuning.device_run import chosen_device
    from tilewright.tuning.given import run_options_of, selection_of

    make_files = run.format_named(format)
    inputs, selection = given["inputs"] or [], selection_of(given)
    loaded = load_cases(inputs, selection)
    tell("note", *loaded.notices)
    device, library = chosen_device(Equipment(), run_options_of(given)), Library(given["library"])
    request = Request(inputs, selection, loaded, backend_named(device.backend), device, library, name)
    paths = run.export(request, make_files, output)
    tell("note", *request.notices)
    print(*(printable(str(path)) for path in paths), sep="\n")
    if request.left_out:
        raise typer.Exit(NO_CORRECT_KERNEL)
