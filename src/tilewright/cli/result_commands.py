"""The commands that read results: `report` and `compare`."""

from dataclasses import asdict
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from tilewright.cli.exits import REGRESSION
from tilewright.cli.options import taking
from tilewright.problem.errors import InputError

# Each format's suffixes, and its writer.
_FORMATS = {
    "html": ((".html", ".htm"), "page", "as_html"),
    "csv": ((".csv",), "spreadsheet", "as_csv"),
    "markdown": ((".md", ".markdown"), "markdown", "as_markdown"),
}
_RESULT = "What tune, bench, check or plan wrote with --json."


@taking("")
def report(
    result: Annotated[Path, typer.Argument(metavar="RESULT.json", help=_RESULT)],
    output: Annotated[
        str | None,
        typer.Option(
            "-o", "--output", metavar="PATH", help="The default is report.html; - is standard output."
        ),
    ] = None,
    format: Annotated[
        str | None,
        typer.Option("--format", metavar="html|csv|markdown", help="The default follows the path's suffix."),
    ] = None,
) -> None:
    """Write a result as one HTML page that works offline, or as CSV or Markdown."""
    from tilewright.report.destination import Destination
    from tilewright.report.layout import printable
    from tilewright.report.saved import read_result

    suffixes, module, writer = _FORMATS[_format_name(format, output)]
    path = output or f"report{suffixes[0]}"
    destination = Destination(path, [result], "-o")
    run = read_result(result)
    destination.write(getattr(import_module(f"tilewright.report.{module}"), writer)(run))
    if not destination.is_stdout:
        print(printable(path))


def _format_name(format: str | None, output: str | None) -> str:
    if format is None and output in (None, "-"):
        return "html"
    suffix = Path(output or "").suffix.lower() if format is None else f".{format.lower()}"
    for name, (suffixes, _, _) in _FORMATS.items():
        if suffix in suffixes:
            return name
    if format is None:
        raise InputError(f"-o {output}: end the name with .html, .csv or .md, or give --format")
    raise InputError(f"unknown format {format!r}; the formats are {', '.join(_FORMATS)}")


@taking("json")
def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD.json", help=_RESULT)],
    new: Annotated[Path, typer.Argument(metavar="NEW.json", help="The same, of the build to judge.")],
    threshold: Annotated[
        float, typer.Option("--threshold", metavar="PERCENT", help="The least change that counts.")
    ] = 5,
    *,
    json: str | None,
) -> None:
    """Say which cases are faster, slower or the same. The exit status is 1 for a regression."""
    from tilewright.cli.output import Output, tell
    from tilewright.report.changes import change_lines, changes
    from tilewright.report.documents import document
    from tilewright.report.saved import read_result

    if not 0 <= threshold < float("inf"):
        raise InputError(f"--threshold is a percentage of at least 0, not {threshold:g}")
    output = Output(json, keep=[old, new])
    found = changes(read_result(old), read_result(new), threshold / 100)
    tell("warning", *found.warnings)
    members = {**asdict(found), "regressions": found.regressions, "undecided": found.undecided}
    output.deliver(partial(change_lines, found), partial(document, "compare", members))
    if found.regressions:
        raise typer.Exit(REGRESSION)
