"""The commands that read problems and run them. Their work is imported only when one runs."""

from collections.abc import Callable
from typing import Literal

import typer

from tilewright.cli import options as opt
from tilewright.cli.exits import INTERRUPTED, NO_CORRECT_KERNEL, exit_statuses


def devices(backend: opt.Backend = "auto", threads: opt.Threads = None, json: opt.Json = None) -> None:
    """List the devices that kernels can run on."""
    with exit_statuses():
        from tilewright.cli import actions

        actions.list_devices(backend, threads, json)


def show(
    inputs: opt.Inputs = None,
    gemm: opt.Gemm = None,
    dtype: opt.DTypes = None,
    case: opt.Cases = None,
    preset: opt.Presets = None,
    primary: opt.Primary = False,
    precision: opt.Precision = "full",
    packed: opt.Packed = False,
    max_sizes: opt.MaxSizes = None,
    json: opt.Json = None,
) -> None:
    """List the problems, search space and ignored keys of an input. Nothing runs."""
    with exit_statuses():
        from tilewright.cli import actions
        from tilewright.formats.selection import Selection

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
        actions.show(inputs or [], selection, json)


def run_command(mode: Literal["check", "tune", "bench"]) -> Callable[..., None]:
    def command(
        inputs: opt.Inputs = None,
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
        trials: opt.Trials = None,
        space: opt.Space = None,
        exhaustive: opt.Exhaustive = False,
        strategy: opt.Strategy = "default",
        ray: opt.Ray = None,
        time_limit: opt.TimeLimit = None,
        library: opt.Library = None,
        json: opt.Json = None,
    ) -> None:
        with exit_statuses():
            from tilewright.cli import actions
            from tilewright.formats.selection import Selection
            from tilewright.tuning.options import RunOptions, parse_duration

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
            options = RunOptions(
                backend=backend,
                device=device,
                threads=threads,
                trials=trials,
                time_limit_s=None if time_limit is None else parse_duration(time_limit),
                library=library,
                limits=limits,
                space=space,
                exhaustive=exhaustive,
                strategy=strategy,
                ray=ray,
            )
            result = actions.run(mode, inputs or [], selection, options, json)
        if result.interrupted:
            raise typer.Exit(INTERRUPTED)
        if any(case.status not in ("ok", "skipped") for case in result.cases):
            raise typer.Exit(NO_CORRECT_KERNEL)

    return command
