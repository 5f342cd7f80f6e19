"""`tune` on a Ray cluster: each task is an ordinary run on one device, and the driver stores its trials."""

from collections.abc import Sequence

from tilewright.measure.worker_service import Equipment
from tilewright.problem.case import Case
from tilewright.problem.errors import InputError, require
from tilewright.search.strategies import strategy_named
from tilewright.tuning.cluster.local import tune_on_local_ray
from tilewright.tuning.options import RunOptions
from tilewright.tuning.results import RunResult
from tilewright.tuning.site import Progress


def run_on_cluster(
    mode: str, cases: Sequence[Case], options: RunOptions, progress: Progress | None, equipment: Equipment
) -> RunResult:
    if mode != "tune":
        raise InputError(f"--ray spreads tune only; run {mode} on a machine that has the device")
    require("--ray", "ray", "ray")
    strategy_named(options.strategy)  # Refuses a wrong name once, and not in every task.
    if options.ray == "local":
        return tune_on_local_ray(cases, options, progress, equipment)
    from tilewright.tuning.cluster.driver import tune_on_cluster

    return tune_on_cluster(cases, options, progress, equipment)
