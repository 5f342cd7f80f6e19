"""`tilewright export`."""

import re
import sys
from keyword import iskeyword
from pathlib import Path
from typing import Annotated

import typer

from tilewright.cli import options as opt
from tilewright.cli.exits import NO_CORRECT_KERNEL, exit_statuses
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


def export(
    output: Folder,
    inputs: opt.Inputs = None,
    format: Format = "kernels",
    name: Name = "tuned",
    gemm: opt.Gemm = None,
    dtype: opt.DTypes = None,
    case: opt.Cases = None,
    preset: opt.Presets = None,
    primary: opt.Primary = False,
    precision: opt.Precision = "full",
    packed: opt.Packed = False,
    max_sizes: opt.MaxSizes = None,
    backend: opt.Backend = "auto",
    device: opt.DeviceIndex = 0,
    limits: opt.Limits = "device",
    threads: opt.Threads = None,
    library: opt.Library = None,
) -> None:
    """Write the winners as code that runs without Tilewright, or in the input's own format."""
    with exit_statuses():
        from tilewright.backends import backend_named
        from tilewright.cli.output import tell
        from tilewright.export import run
        from tilewright.export.request import Request
        from tilewright.formats.loading import load_cases
        from tilewright.formats.selection import Selection
        from tilewright.library.store import Library
        from tilewright.measure.worker_service import Equipment
        from tilewright.report.layout import printable
        from tilewright.tuning.device_run import chosen_device
        from tilewright.tuning.options import RunOptions

        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name) or iskeyword(name) or name in _TAKEN_NAMES:
            raise InputError(f"--name {name!r} cannot name a module; use one such as my_kernels")
        make_files = run.format_named(format)
        selection = Selection(
            tuple(gemm or ()),
            tuple(dtype or ()),
            tuple(case or ()),
            tuple(preset or ()),
            primary,
            precision,
            packed,
            max_sizes,
        )
        loaded = load_cases(inputs or [], selection)
        tell("note", *loaded.notices)
        found = chosen_device(Equipment(), RunOptions(backend, device, threads, limits=limits))
        request = Request(
            inputs or [], selection, loaded, backend_named(found.backend), found, Library(library), name
        )
        paths = run.export(request, make_files, output)
        tell("note", *request.notices)
        print(*(printable(str(path)) for path in paths), sep="\n")
    if request.left_out:
        raise typer.Exit(NO_CORRECT_KERNEL)
