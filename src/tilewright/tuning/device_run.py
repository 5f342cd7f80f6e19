"""One run of `check`, `tune` or `bench` on one device of this machine."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Literal

from tilewright.backends import BACKEND_NAMES
from tilewright.dispatch.dispatcher import forget_choices
from tilewright.kernel.backend import Backend
from tilewright.kernel.device import Device
from tilewright.kernel.pins import pin_used
from tilewright.library.store import Library
from tilewright.measure.compile_pool import CompilePool, pool_size
from tilewright.measure.peaks import Peaks, arithmetic_of
from tilewright.measure.worker import Worker
from tilewright.measure.worker_service import Equipment
from tilewright.problem.case import Case
from tilewright.problem.errors import UnsupportedError
from tilewright.search.strategies import strategy_named
from tilewright.tuning.budget import Effort, TimeLimit, TimeShares, expected_effort
from tilewright.tuning.debug_log import logging_as_asked
from tilewright.tuning.dispatched import BenchJob, CheckJob
from tilewright.tuning.forecast import kernel_counts
from tilewright.tuning.job import Job, Station
from tilewright.tuning.options import RunOptions
from tilewright.tuning.results import RunResult
from tilewright.tuning.schedule import Scheduler
from tilewright.tuning.scoreboard import Scoreboard
from tilewright.tuning.site import Progress, Site
from tilewright.tuning.tune import TuneJob

_log = logging.getLogger(__name__)

Mode = Literal["check", "tune", "bench"]


def run_on_device(
    mode: Mode,
    cases: Sequence[Case],
    options: RunOptions,
    progress: Progress | None,
    equipment: Equipment,
    on_efforts: Callable[[Sequence[Effort]], None] = lambda _: None,
    site: Site | None = None,
) -> RunResult:
    start = time.monotonic()
    with_peaks = options.peaks and mode != "check" and site is None  # Part of a machine shows no peak.
    site = site or Site()
    device = chosen_device(equipment, options)
    if device.emulated and mode != "check":
        raise UnsupportedError(
            f"{mode} needs real times, and the {device.backend} device ({device.name}) is emulated; "
            "use `check` there, or choose another back end"
        )
    backend = equipment.backend_named(device.backend)
    library, strategy = Library(options.library), strategy_named(options.strategy)
    limit = TimeLimit.of(start, options.time_limit_s)

    if options.space == "native":
        cases = [replace(case, tunables={}, tilings=None, asked=None) for case in cases]
    used = [_tunables_used(backend, case, device) for case in cases]
    runnable, work = [], []
    for group in _groups(cases, used, backend, by_problem=mode == "tune"):
        if any(_can_run(case, equipment, backend, device) for case in group.values()):
            runnable.append(group)
        else:
            work.append((group, Effort(0, 0.0, 0.0)))  # Its job only gives the reason.
    work += _with_efforts(mode, runnable, backend, device, options)
    efforts = [effort for _, effort in work]
    on_efforts(efforts)
    scoreboard = Scoreboard(cases, efforts, progress, site.report)
    _notice_tunables(cases, used, device, scoreboard)
    if not backend.takes_tilings and any(case.tilings for case in cases):
        scoreboard.notice(
            f"the file's problems run in the {backend.name} back end's own space (--space native); "
            "only webgpu builds the kernels that its solution parameters describe"
        )

    worker = Worker(equipment, device, limit.cutoff)
    size = pool_size(runs_on_host=backend.runs_on_host, cores=site.cores, tenants=site.tenants)
    pool = CompilePool(equipment.backend_named, device, size, equipment.timeouts.compile_s)
    shares = TimeShares(limit, efforts, lambda: worker.seconds["setup"] + worker.seconds["compare"])
    station = Station(backend, device, library, worker, shares, scoreboard, options)
    scheduler = Scheduler(station, pool, limit, overlap=mode == "check" or not backend.runs_on_host)

    interrupted, peaks = False, Peaks()
    with logging_as_asked():
        try:
            with ExitStack() as cleanup, closing(worker), closing(pool):
                cleanup.callback(forget_choices)
                jobs: list[Job]
                if mode == "tune":
                    ledger = cleanup.enter_context(closing(site.ledger(library, device)))
                    jobs = [TuneJob(station, group, effort, ledger, strategy) for group, effort in work]
                else:
                    job_type = CheckJob if mode == "check" else BenchJob
                    jobs = [job_type(station, group, effort) for group, effort in work]
                if jobs:
                    worker.launch()
                scheduler.run(jobs)
                if with_peaks and (timed := scoreboard.timed()):
                    peaks = worker.peaks(arithmetic_of(case.problem for case in timed))
        except KeyboardInterrupt:
            interrupted = True
        seconds = time.monotonic() - start
        _log_phases(seconds, {"waiting for compiles": scheduler.waited_s, **worker.seconds}, pool)
    return RunResult(
        device=device,
        cases=scoreboard.rows("the run was interrupted"),
        notices=scoreboard.notices(),
        seconds=seconds,
        interrupted=interrupted,
        peaks=peaks,
    )


def chosen_device(equipment: Equipment, options: RunOptions) -> Device:
    if options.limits == "device":
        return equipment.find_device(options.backend, options.device, options.threads)
    in_browser = (name for name in BACKEND_NAMES if equipment.backend_named(name).runs_in_browser)
    name = next(in_browser) if options.backend == "auto" else options.backend
    device = equipment.find_device(name, options.device, options.threads)
    return equipment.backend_named(name).within_browser_limits(device)


def _tunables_used(backend: Backend, case: Case, device: Device) -> set[str]:
    return set() if case.problem.is_empty else pin_used(case, device) or backend.tunables_used(case, device)


def _groups(
    cases: Sequence[Case], used: Sequence[set[str]], backend: Backend, *, by_problem: bool
) -> list[dict[int, Case]]:
    """The cases of each job, keyed by their place in the run. An empty problem needs no job."""
    groups: dict[object, dict[int, Case]] = {}
    for place, case in enumerate(cases):
        if not case.problem.is_empty:
            space = frozenset((name, case.tunables[name], name in case.pins) for name in used[place])
            key = (case.problem, space, case.asked, backend.takes_tilings and case.tilings)
            groups.setdefault(key if by_problem else place, {})[place] = case
    return list(groups.values())


def _can_run(case: Case, equipment: Equipment, backend: Backend, device: Device) -> bool:
    """As far as can be told without ranking its kernels."""
    fits = equipment.bytes_needed(case, device, False) <= device.memory_bytes
    return fits and any(family.takes(case.problem, device) for family in backend.families)


def _with_efforts(
    mode: Mode, groups: list[dict[int, Case]], backend: Backend, device: Device, options: RunOptions
) -> list[tuple[dict[int, Case], Effort]]:
    members, exhaustive = [list(group.values()) for group in groups], options.exhaustive and mode == "tune"
    trials: Sequence[int | None] = [options.trials if mode == "tune" else 0] * len(groups)
    if exhaustive:
        trials = kernel_counts([cases[0] for cases in members], backend, device, options)
    work = [
        (group, expected_effort(cases, device, backend, count, exhaustive=exhaustive))
        for group, cases, count in zip(groups, members, trials, strict=True)
    ]
    if options.time_limit_s is not None:
        work.sort(key=lambda entry: entry[1].fixed_s)  # So that one huge case cannot crowd out the rest.
    return work


def _notice_tunables(
    cases: Sequence[Case], used: Sequence[set[str]], device: Device, scoreboard: Scoreboard
) -> None:
    if names := sorted({name for case in cases for name in case.tunables}.difference(*used)):
        scoreboard.notice(
            f"the {device.backend} back end has no counterpart for these tunables, "
            f"and ignores them: {', '.join(names)}"
        )


def _log_phases(seconds: float, phases: dict[str, float], pool: CompilePool) -> None:
    phases["planning and the rest"] = seconds - sum(phases.values())
    _log.debug("%.1f s in all: %s", seconds, ", ".join(f"{name} {s:.1f} s" for name, s in phases.items()))
    _log.debug("%d compiles took %.1f s, in up to %d processes", pool.compiled, pool.busy_seconds, pool.size)
