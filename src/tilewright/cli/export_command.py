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
        metavar="kernels|bench|tensile|shark",
        help="Kernels that run without Tilewright, or the winners in an input's own format.",
    ),
]
Name = Annotated[
    str, typer.Option("--name", metavar="NAME", help="Of the module, and the prefix of C symbols.")
]

_TAKEN_NAMES = {"example", "numpy", "torch", "triton", *sys.stdlib_module_names}


@taking(f"{SELECTION} {DEVICE} library")
def export(output: Folder, format: Format = "kernels", name: Name = "tuned", **given: Any) -> None:
    """Write the winners as code that runs without Tilewright, or in the input's own format."""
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

    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name) or iskeyword(name) or name in _TAKEN_NAMES:
        raise InputError(f"--name {name!r} cannot name a module; use one such as my_kernels")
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
