"""Kernels for a product whose row count keeps changing: one choice serves each range of counts."""

import logging
from functools import cached_property, partial

from tilewright.backends import backend_named
from tilewright.dispatch.choice import explained_choice, measured_problems
from tilewright.dispatch.loading import with_fallback
from tilewright.kernel.calling import Kernel, RowKernels
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.row_counts import range_of
from tilewright.library.store import Library
from tilewright.problem.problem import Gemm

_log = logging.getLogger("tilewright.dispatch")
_NEAR_ENOUGH = 1.05  # Of the best estimate, for a kernel that is compiled already.


class RowRanges:
    def __init__(self, problem: Gemm, device: Device) -> None:
        self._problem, self._device, self._backend = problem, device, backend_named(device.backend)
        self._loaded: dict[range, RowKernels] = {}
        self._candidates: dict[Candidate, None] = {}

    def kernel(self, rows: int) -> Kernel | None:
        """None for a count that needs a choice of its own."""
        if rows in self._measured:
            return None
        counts = range_of(rows)
        try:
            if counts not in self._loaded:
                self._loaded[counts] = self._load(counts)
            return self._loaded[counts](rows)
        except Exception as error:  # The count's own choice then passes over the kernel, or raises.
            _log.debug("%s has no kernel for %s rows: %s", self._problem, counts, error)
            self._loaded[counts] = lambda rows: None
            return None

    @cached_property
    def _measured(self) -> set[int]:
        own, known = self._problem, measured_problems(self._device, Library())
        alike = (x for x in known if isinstance(x, Gemm) and (x.n, x.k) == (own.n, own.k) and x.m > 1)
        return {x.m for x in alike if own.with_rows(x.m) == x}

    def _load(self, counts: range) -> RowKernels:
        backend, device, largest = self._backend, self._device, self._problem.with_rows(counts[-1])
        candidate, reason = self._choice(largest)
        _log.debug("%s gets %s from %d rows on: %s", largest, candidate, counts[0], reason)
        kernels = backend.load_range(largest, counts[0], candidate, device)
        self._candidates[candidate] = None
        if not (backend.workspace_errors() and backend.workspace_bytes(largest, candidate, device)):
            return kernels
        return lambda rows: (
            (kernel := kernels(rows)) and with_fallback(kernel, partial(largest.with_rows, rows), device)
        )

    def _choice(self, problem: Gemm) -> tuple[Candidate, str]:
        backend, device = self._backend, self._device
        choice = explained_choice(backend, problem, device, Library())
        estimate_us = partial(backend.estimate_us, problem, device=device)
        if choice.by_model and problem.m not in self._measured:
            legal = [x for x in self._candidates if backend.why_illegal(problem, x, device) is None]
            best = min(legal, key=estimate_us, default=choice.candidate)
            if estimate_us(best) <= _NEAR_ENOUGH * estimate_us(choice.candidate):
                return best, choice.reason if best == choice.candidate else "that of another range"
        return choice.candidate, choice.reason
