"""Who runs a product: PyTorch, or our kernels in one of their variants."""

import hashlib
import json
import logging
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch

from tilewright.backends import backend_named
from tilewright.dispatch.choice import choose
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.library.store import Library
from tilewright.library.verdicts import Times, Verdict, store_verdicts, stored_times
from tilewright.problem.errors import LibraryError
from tilewright.problem.keys import problem_key
from tilewright.problem.problem import Problem
from tilewright.torch.attention import IN_PARTS, Attention, AttentionRace
from tilewright.torch.contests import Contest, Variant
from tilewright.torch.fused import device_at
from tilewright.torch.host_clock import one_thread, threads_are_free
from tilewright.torch.race import Race
from tilewright.torch.racetrack import RIVAL

_log = logging.getLogger(__name__)
UNRACED = "tilewright.always is set"
_METHOD = 2  # Of racing. Verdicts of another are not used.
_FUSING_GAINS = 1.05  # No more, since Inductor often does an activation or an addition in passing.
_PACKING_COSTS = 1.1  # A second copy of the weight has to earn its memory.
_PARTING_COSTS = 1.1  # So do attention's scores.
_WORST_LOSS = 1.25  # At any one row count.


class Outcome(NamedTuple):
    winner: Variant | None  # None is PyTorch.
    reason: str
    times: Times | None = None


def plainest(contest: Contest) -> Outcome:
    """What could be fused differs between the graphs for one model, and changes the roundings."""
    return Outcome(contest.variants[0], "it must be batch-invariant")


def unraced(contest: Contest) -> Outcome:
    return Outcome(contest.variants[-1], UNRACED)


class Selector:
    """Races only where the library has no verdict."""

    def __init__(self, inputs: Sequence[Any], captured: bool) -> None:
        self._parameters = [x for x in inputs if _is_plain_parameter(x)]
        self._captured, self._library = captured, Library()
        self._outcomes: dict[object, Outcome] = {}
        self._new: list[Verdict] = []
        self._kernels: dict[Device, dict[Problem, Candidate]] = defaultdict(dict)

    def compile_ahead(self, contests: Sequence[Contest]) -> None:
        """One race after another would wait for each kernel in turn."""
        for place in {contest.device for contest in contests}:
            with suppress(Exception):  # The race meets the same error, and warns of it.
                device = device_at(place)
                problems = [x for own in contests if own.device == place for x in own.problems]
                backend_named(device.backend).compile_together(self._chosen(problems, device), device)

    def choose(self, contest: Contest) -> Outcome:
        first = contest.variants[0].case
        key = (contest.device, first.diagonal, contest.raced_rows, *contest.problems)
        if key not in self._outcomes:
            try:
                times, source = self._times(contest, device_at(contest.device))
                winner, why = _judged(contest.variants, times)
                reason = f"{why} ({source}): {_spelled(times, contest.raced_rows)}"
                self._outcomes[key] = Outcome(winner, reason, times)
            except Exception as error:  # Such as a lack of memory or of a compiler. The model must still run.
                self._outcomes[key] = Outcome(None, _warned(first.name, error))
            _log.debug("%s (%s): %s", first.name, first.sizes, self._outcomes[key].reason)
        return self._outcomes[key]

    def takes_apart(self, attention: Attention) -> tuple[bool, str]:
        """With the reason."""
        try:
            times, source = self._times(attention, device_at(attention.device))
        except Exception as error:
            return False, _warned("attention", error)
        wins = times[IN_PARTS][0] * _PARTING_COSTS < times[RIVAL][0]
        return wins, f"ours {'wins' if wins else 'does not win'} ({source}): {_spelled(times, [None])}"

    def store(self) -> None:
        try:
            if self._new:
                store_verdicts(self._library, self._new)
        except LibraryError as error:
            _log.debug("the verdicts are not kept: %s", error)

    def _times(self, contest: Contest | Attention, device: Device) -> tuple[Times, str]:
        asked = self._asked(contest, device)
        with suppress(LibraryError):  # Dispatch warns of it.
            if times := stored_times(self._library, asked, contest.contenders, len(contest.raced_rows)):
                return times, "stored"
        on_host = backend_named(device.backend).runs_on_host
        if not on_host or threads_are_free() or threads_are_free():  # One stall may be chance.
            times = self._race(contest, device).times()
            if not on_host or threads_are_free():
                self._new.append(replace(asked, times=json.dumps(times)))
                return times, "raced"
        with one_thread():
            times, source = self._times(contest, device)
        return times, f"{source} on one thread, as the processors were busy"

    def _race(self, contest: Contest | Attention, device: Device) -> Race | AttentionRace:
        if isinstance(contest, Attention):
            return AttentionRace(contest, device, self._captured)
        return Race(contest, device, self._parameters, self._captured)

    def _asked(self, contest: Contest | Attention, device: Device) -> Verdict:
        backend, problems = backend_named(device.backend), contest.problems
        setting: dict[str, object] = {
            "method": _METHOD,
            "torch": str(torch.__version__),
            "problems": _digest([problem_key(problem) for problem in problems]),
            **contest.setting,
        }
        if backend.runs_on_host:
            onednn: Any = torch.backends.mkldnn
            setting["threads"] = torch.get_num_threads()
            setting["precision"] = onednn.enabled and onednn.matmul.fp32_precision
        else:
            setting["captured"] = self._captured
        chosen = self._chosen(problems, device)
        kernels = _digest([f"{chosen[x]} {backend.todays_hash(x, chosen[x], device)}" for x in problems])
        return Verdict.unfinished(device, problems[0], json.dumps(setting, sort_keys=True), kernels)

    def _chosen(self, problems: Sequence[Problem], device: Device) -> dict[Problem, Candidate]:
        known = self._kernels[device]
        for problem in problems:
            if problem not in known:
                known[problem] = choose(backend_named(device.backend), problem, device, self._library)
        return {problem: known[problem] for problem in problems}


def _warned(name: str, error: Exception) -> str:
    warnings.warn(f"tilewright leaves {name} to PyTorch: {error}", RuntimeWarning, stacklevel=3)
    return f"the race failed: {error}"


def _judged(variants: Sequence[Variant], times: Times) -> tuple[Variant | None, str]:
    costs, safe = {}, []
    for variant in variants:
        ratios = [ours / theirs for ours, theirs in zip(times[variant.name], times[RIVAL], strict=True)]
        handicap = _PACKING_COSTS**variant.copies / _FUSING_GAINS**variant.fused
        costs[variant.name] = geometric_mean(ratios) * handicap
        if costs[variant.name] < 1 and max(ratios) <= _WORST_LOSS:
            safe.append(variant)
    if safe:
        return min(safe, key=lambda variant: costs[variant.name]), "ours wins"
    return None, "ours loses badly at some sizes" if min(costs.values()) < 1 else "ours does not win"


def _spelled(times: Times, raced_rows: Sequence[int | None]) -> str:
    figures = "; ".join(f"{name} {'/'.join(f'{x:.1f}' for x in own)}" for name, own in times.items())
    return f"{figures} µs" + (f" at {'/'.join(map(str, raced_rows))} rows" if raced_rows[0] else "")


def _digest(texts: Sequence[str]) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()


def _is_plain_parameter(value: Any) -> bool:
    is_dense = type(value) is torch.nn.Parameter and value.layout == torch.strided and not value.is_nested
    return is_dense and value.untyped_storage().nbytes() > 0
