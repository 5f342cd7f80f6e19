"""The table of commands."""

from typing import Annotated

import typer

from tilewright import __version__
from tilewright.cli.commands import devices, run_command, show
from tilewright.cli.export_command import export
from tilewright.cli.help import PlainCommand
from tilewright.cli.library import library
from tilewright.cli.plan import plan
from tilewright.cli.result_commands import compare, report

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tilewright {__version__}")
        raise typer.Exit


@app.callback()
def _tilewright(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Generate, check and tune kernels for Gemm, MatMul, MatMulInteger and Trilu.

    Start with `tilewright tune`, which tunes a small demo suite.
    """


app.command()(devices)
app.command()(show)
app.command("check", help="Check kernels against the reference. Nothing is timed.")(run_command("check"))
app.command("tune", help="Search for the fastest correct kernels, and store them.")(run_command("tune"))
app.command("bench", help="Time the kernels that calls use today, beside the peer.")(run_command("bench"))
app.command()(plan)
app.command()(export)
app.command()(report)
app.command()(compare)
app.add_typer(library, name="library")

for command in (*app.registered_commands, *library.registered_commands):
    command.cls = PlainCommand
