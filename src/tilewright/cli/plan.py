"""The `plan` command. Its work is imported only when it runs."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tilewright.cli.exits import exit_after
from tilewright.cli.options import taking

if TYPE_CHECKING:
    from tilewright.plan.model import Model
    from tilewright.plan.results import PlanResult
    from tilewright.tuning.options import RunOptions

ModelName = Annotated[
    str, Argument(metavar="MODEL", help="An ONNX file, or a Hugging Face model's name or folder.")
]
Shape = Annotated[
    list[str] | None,
    Option("--shape", metavar="NAME=SIZE,...", help="The model's free dimensions: batch=1,sequence=1..512."),
]
Config = Annotated[
    str | None,
    Option("--config", metavar="FILE", help="A SHARK config or a saved plan, to time beside ours."),
]
Saved = Annotated[str | None, Option("--output", "-o", metavar="PATH", help="Save the tuned plan.")]
DType = Annotated[
    str | None,
    Option("--dtype", metavar="TYPE", help="f32, f16, bf16 or f64, in place of a Hugging Face model's own."),
]
NoCheck = Annotated[bool, Option("--no-check", help="Do not run an ONNX model with the plan's kernels.")]


@taking("precision backend device threads trials time_limit library json")
def plan(
    model: ModelName,
    shape: Shape = None,
    config: Config = None,
    output: Saved = None,
    dtype: DType = None,
    no_check: NoCheck = False,
    **given: Any,
) -> None:
    """Tune a model's operators together, beside a SHARK config and the peer."""
    from tilewright.backends import find_device
    from tilewright.cli.output import Output, tell
    from tilewright.formats.selection import select
    from tilewright.library.store import Library
    from tilewright.plan.dimensions import parse_ranges
    from tilewright.plan.ranges import over_ranges
    from tilewright.plan.sources import open_model
    from tilewright.problem.case import Case
    from tilewright.report.destination import Destination
    from tilewright.report.plan_table import plan_document, plan_lines
    from tilewright.tuning.given import run_options_of, selection_of

    json, library = given["json"], given["library"]
    options = run_options_of(given, peaks=bool(json or output))
    keep = [model, str(Library(library).path), *filter(None, [config])]
    shown = Output(json or ("-" if output == "-" else None), keep)
    saved = None if output in (None, "-") else Destination(output, keep, "--output")
    # Tracing takes seconds, so what can fail first does.
    find_device(options.backend, options.device, options.threads)
    opened = over_ranges(parse_ranges(shape or ()), partial(open_model, model, dtype=dtype))
    shaped = select(opened.operators, selection_of(given))
    opened = replace(opened, operators=tuple(case for case in shaped if isinstance(case, Case)))
    result = _planned(opened, config, options, check=not no_check)
    document = plan_document(result, library) if json or output else ""
    try:
        shown.deliver(partial(plan_lines, result), lambda: document)
    finally:
        if saved and result.run.interrupted:
            tell("note", f"the plan is not complete, so {output} was not written")
        elif saved:
            saved.write(document)
    exit_after(replace(result.run, cases=(*result.run.cases, *result.shorter)))


def _planned(model: "Model", config: str | None, options: "RunOptions", *, check: bool) -> "PlanResult":
    from tilewright.cli.output import tell
    from tilewright.plan.configs import assign, read_config
    from tilewright.plan.run import tune_model, with_model_check
    from tilewright.report.progress import shown_progress

    tell("note", *model.notices)
    assignments, notices = (
        ({}, []) if config is None else assign(read_config(config), model.operators, config)
    )
    tell("note", *notices)
    with shown_progress() as progress:
        result = tune_model(model, assignments, config, options, progress)
    if check and model.onnx is not None and not result.run.interrupted:
        try:
            result = with_model_check(model, result)
        except KeyboardInterrupt:
            result = replace(result, run=replace(result.run, interrupted=True))
    tell("note", *result.run.notices)
    return replace(result, run=replace(result.run, notices=(*model.notices, *notices, *result.run.notices)))
