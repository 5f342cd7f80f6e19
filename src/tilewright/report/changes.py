"""What changed between two results: which cases are faster, slower or the same, where noise allows it."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean, geometric_mean, stdev
from typing import Literal

from tilewright.kernel.device import Device
from tilewright.measure.comparison import peer_lags
from tilewright.problem.errors import InputError
from tilewright.report.layout import Row, paragraph, table
from tilewright.report.saved import SavedRun
from tilewright.report.units import counted, duration, joined, threads_of
from tilewright.tuning.results import CaseResult

Verdict = Literal["slower", "broken", "faster", "fixed", "same", "cannot tell", "not compared"]
_NO_CORRECT_KERNEL = ("wrong", "failed", "unsupported")
_NOISY = 0.1  # With a wider margin than this, or than twice the threshold, no case is called the same.
_FEWEST_PEERS, _DEVIATIONS = 4, 3
_PROBLEM = ("op", "dtype", "batch", "m", "n", "k", "precision", "packed", "weights", "block_size", "groups")


@dataclass(frozen=True, slots=True)
class Change:
    name: str
    verdict: Verdict
    reason: str | None = None
    old_us: float | None = None
    new_us: float | None = None
    ratio: float | None = None  # The new time over the old.
    margin: float | None = None  # The share by which a time must change to count.


@dataclass(frozen=True, slots=True)
class Changes:
    cases: tuple[Change, ...]
    warnings: tuple[str, ...]

    @property
    def regressions(self) -> int:
        return sum(case.verdict in ("slower", "broken") for case in self.cases)

    @property
    def undecided(self) -> int:
        return sum(case.verdict == "cannot tell" for case in self.cases)


def changes(old: SavedRun, new: SavedRun, threshold: float) -> Changes:
    """`threshold` is the least change that counts, as a share."""
    before, after = ({case.name: case for case in run.cases} for run in (old, new))
    same_device = _identity(old.device) == _identity(new.device)
    chance = _chance(before, after, threshold) if same_device else 0.0
    cases = [
        _change(before.get(name), after.get(name), threshold, chance, same_device) for name in after | before
    ]
    uncompared = [case for case in cases if case.verdict == "not compared"]
    if len(uncompared) == len(cases):
        first = f" (the first, {cases[0].name!r}: {cases[0].reason})" if cases else ""
        raise InputError(f"the results have no case to compare{first}; make both from the same input")
    warnings = (
        [] if same_device else [f"the devices differ: {_identity(old.device)}, then {_identity(new.device)}"]
    )
    for part in ("driver", "compiler") if same_device else ():
        if (was := getattr(old.device, part)) != (now := getattr(new.device, part)):
            warnings.append(f"the {part} differs: {was}, then {now}")
    if uncompared:
        warnings.append(f"{counted(len(uncompared), 'case')} of {len(cases)} could not be compared")
    if undecided := Changes(tuple(cases), ()).undecided:
        warnings.append(
            f"for {counted(undecided, 'case')} of {len(cases)}, noise could hide a change or pass for one; "
            "measure again, on a quieter machine"
        )
    return Changes(tuple(cases), tuple(warnings))


def _chance(before: Mapping[str, CaseResult], after: Mapping[str, CaseResult], threshold: float) -> float:
    """The share by which a time can have changed between these runs by chance.

    A case is timed within a second, so its spread misses a shared machine's slower swings. The peers are the
    same code in both runs, and their times show them.
    """
    pairs = [
        (math.log(new.time_us / old.time_us), math.log(drift))
        for name, old in before.items()
        if (new := after.get(name)) and not _differences(old, new)
        if old.time_us and new.time_us and (drift := _drift(old, new))
    ]
    if len(pairs) < _FEWEST_PEERS:
        return 0.0
    shifts = [ours - peers for ours, peers in pairs]
    if abs(fmean(shifts)) > max(math.log1p(threshold), _DEVIATIONS * stdev(shifts) / math.sqrt(len(shifts))):
        return 0.0  # Chance does not move the cases together against their peers.
    return math.expm1(_DEVIATIONS * min(stdev(peers for _, peers in pairs), 1))


def _drift(old: CaseResult, new: CaseResult) -> float | None:
    """The peer was timed in turns with the kernel, so its change shows the machine's."""
    if old.peer_us and new.peer_us and not any(peer_lags(case.time_us, case.peer_us) for case in (old, new)):
        return new.peer_us / old.peer_us
    return None


def _differences(old: CaseResult, new: CaseResult) -> list[str]:
    return [field for field in _PROBLEM if getattr(old, field) != getattr(new, field)]


def _change(
    old: CaseResult | None, new: CaseResult | None, threshold: float, chance: float, same_device: bool
) -> Change:
    if new is None:
        assert old is not None
        return Change(old.name, "not compared", "only in the old result", old.time_us)
    if old is None:
        return Change(new.name, "not compared", "only in the new result", None, new.time_us)

    def change(verdict: Verdict, reason: str | None = None, *figures: float) -> Change:
        return Change(new.name, verdict, reason, old.time_us, new.time_us, *figures)

    if differing := _differences(old, new):
        return change("not compared", f"the problems differ in {', '.join(differing)}")
    if old.status == "ok" and new.status in _NO_CORRECT_KERNEL:
        return change("broken", f"now {new.status}: {new.reason}")
    if new.status == "ok" and old.status in _NO_CORRECT_KERNEL:
        return change("fixed", f"was {old.status}")
    if not (old.time_us and new.time_us and old.status == new.status == "ok"):
        which, case = ("old", old) if new.time_us and new.status == "ok" else ("new", new)
        state = "has no time" if case.status == "ok" else f"is {case.status}"
        return change("not compared", f"the {which} one {state}")

    ratio = new.time_us / old.time_us
    # Beyond this, the middle halves of the two runs' samples do not overlap.
    spread = ((old.spread_us or 0) / old.time_us + (new.spread_us or 0) / new.time_us) / 2
    margin = max(threshold, chance, spread)
    verdict = _verdict(ratio, threshold, margin)
    if verdict != "same" and same_device and (drift := _drift(old, new)):
        beside_peer = _verdict(ratio / drift, threshold, margin)
        if beside_peer != verdict:
            verdict = "same" if beside_peer == "same" else "cannot tell"
            return change(verdict, f"the peer's time changed too, by {drift - 1:+.1%}", ratio, margin)
    return change(verdict, None, ratio, margin)


def _verdict(ratio: float, threshold: float, margin: float) -> Verdict:
    size = max(ratio, 1 / ratio) - 1
    if size > margin:
        return "slower" if ratio > 1 else "faster"
    return "same" if size <= threshold and margin <= max(_NOISY, 2 * threshold) else "cannot tell"


def _identity(device: Device) -> str:
    limits = "browser limits" * ("browser-limits" in device.features)
    return f"{device.name} ({joined(device.backend, device.architecture, threads_of(device), limits)})"


def change_lines(found: Changes, width: int | None) -> list[str]:
    rows = [
        Row(
            case.name,
            duration(case.old_us) if case.old_us else "",
            duration(case.new_us) if case.new_us else "",
            "" if case.ratio is None else f"{case.ratio - 1:+.1%}",
            "" if case.margin is None else f"±{case.margin:.0%}",
            case.verdict,
            remark=case.reason,
        )
        for case in found.cases
    ]
    counts = ", ".join(f"{n} {verdict}" for verdict, n in Counter(c.verdict for c in found.cases).items())
    ratios = [case.ratio for case in found.cases if case.ratio]
    mean = f" The geometric mean of the times changed by {geometric_mean(ratios) - 1:+.1%}." if ratios else ""
    return [
        *table(["case", ">old", ">new", ">change", ">margin", "verdict"], rows, width),
        "",
        *paragraph(f"{counted(len(found.cases), 'case')}: {counts}.{mean}", width),
    ]
