"""One run of `check`, `tune` or `bench`, here or on a cluster."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tilewright.formats.loaded import Loaded
from tilewright.measure.worker_service import Equipment
from tilewright.problem.case import Case
from tilewright.problem.errors import InputError
from tilewright.tuning.budget import Effort
from tilewright.tuning.cluster import run_on_cluster
from tilewright.tuning.device_run import Mode, run_on_device
from tilewright.tuning.forecast import forecast
from tilewright.tuning.options import RunOptions
from tilewright.tuning.results import RunResult, describe_refused
from tilewright.tuning.site import Progress


def run_loaded(
    mode: Mode,
    loaded: Loaded,
    options: RunOptions,
    progress: Progress | None = None,
    announce: Callable[[str], None] = lambda _: None,
) -> RunResult:
    """`announce` hears the cost of a search that may be long, before it starts."""
    if not (loaded.cases or loaded.refused):
        raise InputError(f"there is nothing to {mode}: {'; '.join(loaded.notices)}")

    def on_efforts(efforts: Sequence[Effort]) -> None:
        if mode == "tune" and efforts and (loaded.spaces or options.exhaustive):
            announce(forecast(efforts, options, loaded.sizes_left_out))

    result = run_cases(mode, loaded.cases, options, progress, on_efforts=on_efforts)
    return replace(result, cases=(*result.cases, *map(describe_refused, loaded.refused)))


def run_cases(
    mode: Mode,
    cases: Sequence[Case],
    options: RunOptions,
    progress: Progress | None = None,
    equipment: Equipment | None = None,
    on_efforts: Callable[[Sequence[Effort]], None] = lambda _: None,
) -> RunResult:
    if options.ray is not None:
        return run_on_cluster(mode, cases, options, progress, equipment or Equipment())
    return run_on_device(mode, cases, options, progress, equipment or Equipment(), on_efforts)
