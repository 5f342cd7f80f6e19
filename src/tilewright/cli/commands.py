"""The commands: their options, and their exit statuses."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

import typer

from tilewright.cli import options as opt
from tilewright.problem.errors import TilewrightError

NO_CORRECT_KERNEL, BAD_INPUT, INTERRUPTED = 1, 2, 130

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import PackageNotFoundError, version

        try:
            print(f"tilewright {version('tilewright')}")
        except PackageNotFoundError:
            print("tilewright (run from source, not installed)")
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


@app.command()
def devices(backend: opt.Backend = "auto", threads: opt.Threads = None, json: opt.Json = None) -> None:
    """List the devices that kernels can run on."""
    with _exit_statuses():
        from tilewright.cli import actions

        actions.list_devices(backend, threads, json)


@app.command()
def show(
    inputs: opt.Inputs = None,
    gemm: opt.Gemm = None,
    dtype: opt.DType = None,
    case: opt.Cases = None,
    preset: opt.Presets = None,
    primary: opt.Primary = False,
    precision: opt.Precision = "full",
    packed: opt.Packed = False,
    json: opt.Json = None,
) -> None:
    """List the problems, search space and ignored keys of an input. Nothing runs."""
    with _exit_statuses():
        from tilewright.cli import actions
        from tilewright.formats.selection import Selection

        selection = Selection(gemm, dtype, tuple(case or ()), tuple(preset or ()), primary, precision, packed)
        actions.show(inputs or [], selection, json)


def _run_command(mode: Literal["check", "tune", "bench"]) -> Callable[..., None]:
    def command(
        inputs: opt.Inputs = None,
        gemm: opt.Gemm = None,
        dtype: opt.DType = None,
        case: opt.Cases = None,
        preset: opt.Presets = None,
        primary: opt.Primary = False,
        precision: opt.Precision = "full",
        packed: opt.Packed = False,
        backend: opt.Backend = "auto",
        device: opt.DeviceIndex = 0,
        limits: opt.Limits = "device",
        threads: opt.Threads = None,
        trials: opt.Trials = None,
        time_limit: opt.TimeLimit = None,
        library: opt.Library = None,
        json: opt.Json = None,
    ) -> None:
        with _exit_statuses():
            from tilewright.cli import actions
            from tilewright.formats.selection import Selection
            from tilewright.tuning.options import RunOptions, parse_duration

            selection = Selection(
                gemm, dtype, tuple(case or ()), tuple(preset or ()), primary, precision, packed
            )
            options = RunOptions(
                backend=backend,
                device=device,
                threads=threads,
                trials=trials,
                time_limit_s=None if time_limit is None else parse_duration(time_limit),
                library=library,
                limits=limits,
            )
            result = actions.run(mode, inputs or [], selection, options, json)
        if result.interrupted:
            raise typer.Exit(INTERRUPTED)
        if any(case.status not in ("ok", "skipped") for case in result.cases):
            raise typer.Exit(NO_CORRECT_KERNEL)

    return command


app.command("check", help="Check kernels against the reference. Nothing is timed.")(_run_command("check"))
app.command("tune", help="Search for the fastest correct kernels, and store them.")(_run_command("tune"))
app.command("bench", help="Time the kernels that calls use today, beside the peer.")(_run_command("bench"))


@contextmanager
def _exit_statuses() -> Iterator[None]:
    try:
        yield
    except TilewrightError as error:
        from tilewright.cli.output import tell

        tell("error", str(error))
        raise typer.Exit(BAD_INPUT) from None
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None
