"""Who runs a product that PyTorch is asked for outside any graph.

Sizes may change with every step, as the edges of a molecule's graph do. So one race speaks for a cohort of
calls whose sizes lie in the same ranges, and once a cohort has shown that its sizes change, a new size waits
with PyTorch until it would have paid for preparing our kernel.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from tilewright.dispatch.arrays import view_of
from tilewright.dispatch.launcher import LAUNCHER, keep_newest
from tilewright.dispatch.prepared import OWN_CHOICES
from tilewright.kernel.row_counts import range_of
from tilewright.problem.case import Case
from tilewright.problem.dtypes import COMPLEX, PRODUCT_FLOATS
from tilewright.problem.signature import ALIGNMENT, Precision, Signature
from tilewright.torch.contests import Contest, Variant
from tilewright.torch.fused import share_threads_for, torchs_precision
from tilewright.torch.racetrack import IS_RACING, RIVAL
from tilewright.torch.selection import Outcome, Selector
from tilewright.tuning.debug_log import logging_as_asked

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_FLOATS = {getattr(torch, dtype.name) for dtype in (*PRODUCT_FLOATS, *COMPLEX)}
_LARGEST_FACTOR = torch.finfo(torch.float32).max  # PyTorch refuses a larger one.
_CALL_US = 10  # What this module and the launcher add to the direct launch that a race times.
_NEW_ROWS_US, _NEW_SIZES_US = 300, 40_000  # To prepare a kernel, at the most.
_has_names = getattr(Tensor, "has_names", lambda tensor: False)  # Later releases have no names.


@dataclass(slots=True)
class Cohort:
    contest: Contest
    outcome: Outcome
    gain_us: float  # Of each call.
    members: int = 0
    weights: set[Hashable] = field(default_factory=set)  # Its first members, but for their row counts.


@dataclass(slots=True)
class _Member:
    owed_us: float  # What our kernel would have to gain yet, before it is worth preparing.
    gain_us: float = 0


class EagerProducts:
    def __init__(self, always: bool, invariant: bool = False) -> None:
        self.always, self._invariant = always, invariant
        self.cohorts: dict[Hashable, Cohort] = {}
        self._members: dict[Hashable, _Member] = {}

    def computed(
        self, a: Tensor, b: Tensor, bias: Tensor | None = None, alpha: Any = 1, beta: Any = 1, out: Any = None
    ) -> Tensor | None:
        """None leaves the call to PyTorch, as it does every call that PyTorch would refuse."""
        if not (_is_factor(alpha, a) and _is_factor(beta, a) and alpha):  # PyTorch has shortcuts for alpha 0.
            return None
        if IS_RACING.get() or (torch.are_deterministic_algorithms_enabled() and not self.always):
            return None
        precision: Precision = "invariant" if self._invariant and not a.is_complex() else torchs_precision(a)
        key: tuple[Any, ...] = (precision, beta == 0)
        for x in (a, b, bias, out):
            if x is not None and (type(x) not in _PLAIN_TYPES or _has_names(x)):
                return None
            key += (None if x is None else (x.shape, x.stride(), x.dtype, x.device),)
        if (member := self._members.get(key)) is None:
            if _is_capturing(a) and not self.always:
                return None
            owed = self._member(a, b, bias if beta else None, precision) if _fit(a, b, bias, out) else None
            member = keep_newest(self._members, key, owed or _Member(math.inf))
        if member.owed_us > 0:
            member.owed_us -= member.gain_us
            if member.owed_us > 0 or _is_capturing(a):
                member.owed_us = max(member.owed_us, member.gain_us)
                return None
        options = ("Gemm", None, False, False, True, precision, True)
        arrays = {"a": a, "b": b, "bias": bias if beta else None, "out": out}
        result: Tensor = LAUNCHER.run(options, arrays, {"alpha": 1.0 * alpha, "beta": 1.0 * beta})
        return result

    def forget(self) -> None:
        self.cohorts.clear()
        self._members.clear()

    def _member(self, a: Tensor, b: Tensor, bias: Tensor | None, precision: Precision) -> _Member:
        key = (precision, a.dtype, a.device, *(_likeness(x) for x in (a, b, bias) if x is not None))
        if (cohort := self.cohorts.get(key)) is None:
            cohort = self.cohorts[key] = self._raced(a, b, bias, precision)
        if self.always or cohort.gain_us <= 0:
            return _Member(0 if self.always else math.inf)
        cohort.members += 1
        weight = a.stride(), b.shape, b.stride()
        if cohort.members <= OWN_CHOICES:
            cohort.weights.add(weight)
            return _Member(0)
        return _Member(_NEW_ROWS_US if weight in cohort.weights else _NEW_SIZES_US, cohort.gain_us)

    def _raced(self, a: Tensor, b: Tensor, bias: Tensor | None, precision: Precision) -> Cohort:
        layouts = [view_of(x).readable().layout for x in (a, b, bias) if x is not None]
        name = {2: ("mm", "addmm"), 3: ("bmm", "baddbmm")}[a.ndim][bias is not None]
        signature = Signature("Gemm", *layouts, precision=precision, extended=True)  # type: ignore[arg-type, misc]
        contest = Contest(a.device, (variant := Variant(Case(name, signature)),))
        share_threads_for(a)
        if self.always:
            return Cohort(contest, Outcome(variant, "always is set"), 0)
        with logging_as_asked():
            outcome = (selector := Selector((), captured=False)).choose(contest)
            selector.store()
        if outcome.winner is None or outcome.times is None:
            return Cohort(contest, outcome, 0)
        gain_us = outcome.times[RIVAL][0] - outcome.times[variant.name][0] - _CALL_US
        too_little = Outcome(None, f"{outcome.reason}, which does not pay for the call")
        return Cohort(contest, outcome if gain_us > 0 else too_little, gain_us)


def _is_factor(number: Any, a: Tensor) -> bool:
    is_known = type(number) in (int, float) or (type(number) is complex and a.is_complex())
    return is_known and abs(number) <= _LARGEST_FACTOR


def _is_capturing(tensor: Tensor) -> bool:
    """A race or a first launch could wait for the device, which ends a capture."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def _fit(a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor | None) -> bool:
    if any(x is not None and (x.dtype, x.device) != (a.dtype, a.device) for x in (b, bias, out)):
        return False
    if a.dtype not in _FLOATS or a.ndim != b.ndim or (*a.shape[:-2], a.shape[-1]) != b.shape[:-1]:
        return False
    shape = (*a.shape[:-1], b.shape[-1])
    if out is not None and not (out.shape == shape and out.is_contiguous()):
        return False
    if bias is None:
        return True
    pairs = zip(bias.shape[::-1], shape[::-1], strict=False)
    return bias.ndim <= len(shape) and all(own in (1, whole) for own, whole in pairs)


def _likeness(tensor: Tensor) -> Hashable:
    """Of each axis: the range of its size, and whether it is broadcast, contiguous or aligned."""
    return tuple(
        size > 1 and (range_of(size), min(stride, 2), stride * tensor.itemsize % ALIGNMENT == 0)
        for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
