"""What a search is about to cost. These are guesses from the sizes, and no measurements."""

from collections.abc import Sequence
from contextlib import suppress

from tilewright.kernel.backend import Backend
from tilewright.kernel.device import Device
from tilewright.problem.case import Case
from tilewright.problem.errors import UnsupportedError
from tilewright.tuning.budget import Effort
from tilewright.tuning.options import RunOptions

_MOST_RANKINGS = 8  # Each takes up to a second. Further problems are taken to be like these.
_SECONDS = (("years", 365 * 86400), ("days", 86400), ("hours", 3600), ("minutes", 60))


def kernel_counts(cases: Sequence[Case], backend: Backend, device: Device, options: RunOptions) -> list[int]:
    """For each case, about how many kernels an exhaustive search has to try."""
    counts, rankings = [], list[int]()
    for case in cases:
        offered = case.tilings.count() if case.tilings and backend.takes_tilings else 0
        if offered and options.space != "both":
            counts.append(offered)
            continue
        if len(rankings) < _MOST_RANKINGS:
            own = 0
            with suppress(UnsupportedError):
                own = len(backend.ranked(case.problem, device))
            rankings.append(own)
        else:
            own = sum(rankings) // len(rankings)
        counts.append(max(offered + own, 1))
    return counts


def forecast(efforts: Sequence[Effort], options: RunOptions, sizes_left_out: int) -> str:
    trials, seconds = sum(effort.trials for effort in efforts), sum(effort.total_s for effort in efforts)
    running = sum(effort.total_s > 0 for effort in efforts)
    if not running:
        return "none of the problems can run on this device"
    problems = f"{running:,} problem{'s' * (running != 1)}"
    tries = f"{trials:,} trial{'s' * (trials != 1)}"
    text = f"tuning {problems} costs up to {tries}, or very roughly {_rough(seconds)}"
    if running < len(efforts):
        text += f", without the {len(efforts) - running:,} that cannot run on this device"
    if sizes_left_out:
        whole_s = seconds * (1 + sizes_left_out / len(efforts))
        text += f"; with the {sizes_left_out:,} sizes that are left out, it would be {_rough(whole_s)}"
    if options.time_limit_s is not None:
        return f"{text}. The time limit ends it after {_rough(options.time_limit_s)}"
    return f"{text}. --time-limit shortens it; after Ctrl-C, the next run goes on from there"


def _rough(seconds: float) -> str:
    unit, length = next((entry for entry in _SECONDS if seconds >= 2 * entry[1]), ("seconds", 1))
    return f"{max(float(f'{seconds / length:.2g}'), 2):,.0f} {unit}"
