"""The public functions."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from typing import Literal, TypedDict, Unpack

from tilewright.dispatch.dispatcher import DISPATCHER, forget_choices
from tilewright.dispatch.quantised import NBits, Scaled
from tilewright.dispatch.quantising import quantize
from tilewright.kernel.calling import Packed
from tilewright.problem.errors import InputError
from tilewright.problem.signature import Precision
from tilewright.tuning.results import CaseResult, RunResult

__all__ = [
    "CaseResult",
    "NBits",
    "Packed",
    "RunResult",
    "Scaled",
    "bench",
    "gemm",
    "grouped_matmul",
    "matmul",
    "matmul_integer",
    "pack",
    "quantize",
    "trilu",
    "tune",
]

# Bound methods, with no wrapper: a call is the very one that `tune` checks and times.
gemm = DISPATCHER.gemm
matmul = DISPATCHER.matmul
grouped_matmul = DISPATCHER.grouped_matmul
matmul_integer = DISPATCHER.matmul_integer
trilu = DISPATCHER.trilu
pack = DISPATCHER.pack


class Options(TypedDict, total=False):
    """The commands' options. None leaves one at its default."""

    gemm: str | Iterable[str] | None
    dtype: str | Iterable[str] | None
    weights: str | None
    block_size: int | None
    out_dtype: str | None
    groups: int | None
    case: str | Iterable[str] | None
    preset: str | Iterable[str] | None
    primary: bool
    precision: Precision
    batch_invariant: bool
    packed: bool
    backend: str | None
    device: int
    limits: str | None
    threads: int | None
    trials: int | None
    space: str | None
    exhaustive: bool
    strategy: str | None
    ray: str | None
    max_sizes: int | None
    time_limit: str | float | None  # Such as "10m", or seconds.
    library: str | PathLike[str] | None
    json: str | PathLike[str] | None


def tune(*inputs: str | PathLike[str], **options: Unpack[Options]) -> RunResult:
    """As `tilewright tune`: search, and store the winners, which later calls then use."""
    return _run("tune", inputs, options)


def bench(*inputs: str | PathLike[str], **options: Unpack[Options]) -> RunResult:
    """As `tilewright bench`: time the kernels that calls get today, beside the peer."""
    return _run("bench", inputs, options)


def _run(
    mode: Literal["tune", "bench"], inputs: tuple[str | PathLike[str], ...], options: Options
) -> RunResult:
    from tilewright.formats.loading import load_cases
    from tilewright.library.store import Library
    from tilewright.report.destination import Destination
    from tilewright.report.documents import run_document
    from tilewright.tuning.given import as_path, run_options_of, selection_of
    from tilewright.tuning.run import run_loaded

    known = Options.__annotations__
    if unknown := [name for name in options if name not in known]:
        raise InputError(f"{mode} has no option {unknown[0]!r}; the options are {', '.join(known)}")
    selection, run_options = selection_of(options), run_options_of(options)
    sources = [source if isinstance(source, str) else as_path(source, "an input") for source in inputs]
    keep = [*sources, Library(run_options.library).path]
    destination = None if (json := options.get("json")) is None else Destination(as_path(json, "json"), keep)
    loaded = load_cases(sources, selection)
    try:
        result = run_loaded(mode, loaded, run_options)
    finally:
        forget_choices()
    result = replace(result, notices=(*loaded.notices, *loaded.key_notices, *result.notices))
    if destination is not None:
        destination.write(run_document(mode, result, loaded.cases, run_options.library))
    if result.interrupted:
        raise KeyboardInterrupt  # The finished trials are stored; the caller's loop has to stop too.
    return result
