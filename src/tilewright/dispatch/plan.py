"""A plan: all that is worked out once for calls of one form."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tilewright.dispatch import scalars
from tilewright.dispatch.choice import explained_choice
from tilewright.dispatch.place import Launch, Place
from tilewright.dispatch.recorder import record
from tilewright.kernel.calling import Array
from tilewright.kernel.candidate import Candidate
from tilewright.library.store import Library
from tilewright.problem.errors import TilewrightError, UnsupportedError
from tilewright.problem.lowering import lower
from tilewright.problem.problem import Problem
from tilewright.problem.signature import Layout, Signature

_log = logging.getLogger("tilewright.dispatch")


@dataclass(frozen=True, slots=True)
class Plan:
    place: Place
    kernel: Launch
    allocate: Callable[[], Array]
    packed: bool
    # The bytes spanned by out, a, b, the bias and the zero points: what a call needs to detect overlap.
    spans: tuple[int, ...]


def make_plan(signature: Signature, place: Place, fixed: Candidate | None) -> Plan:
    lowered = lower(signature)
    if fixed is None and not lowered.problem.is_empty:
        record(signature)
    b = None if signature.packed else signature.b
    layouts = (lowered.out, signature.a, b, signature.bias, signature.a_zero, signature.b_zero)
    kernel = _kernel(lowered.problem, place, fixed)
    if signature.extended and signature.is_integer:
        kernel = _with_whole_factors(kernel)
    return Plan(place, kernel, place.allocator(lowered.out), signature.packed, tuple(map(_span, layouts)))


def _with_whole_factors(kernel: Launch) -> Launch:
    def launch(*arguments: Any) -> None:
        *arrays, alpha, beta = arguments
        kernel(*arrays, scalars.whole(alpha, "alpha"), scalars.whole(beta, "beta"))

    return launch


def _kernel(problem: Problem, place: Place, fixed: Candidate | None) -> Launch:
    if problem.is_empty:
        return lambda *arguments: None
    if fixed is None:
        return _chosen_kernel(problem, place)
    if (reason := place.backend.why_illegal(problem, fixed, place.device)) is not None:
        raise UnsupportedError(reason)
    return place.load(problem, fixed)


def _chosen_kernel(problem: Problem, place: Place) -> Launch:
    """Compilers crash on a rare config, and another family then still gives the result."""
    choice = explained_choice(place.backend, problem, place.device, Library(None))
    chosen = choice.candidate
    _log.debug("%s gets %s: %s", problem, chosen, choice.reason)
    failed = set[str]()
    while True:
        try:
            return place.load_with_fallback(problem, chosen)
        except (TilewrightError, OSError, MemoryError):
            raise
        except Exception as error:
            failed.add(chosen.family)
            others = (c for c in place.backend.ranked(problem, place.device) if c.family not in failed)
            if (other := next(others, None)) is None:
                raise
            message = f"using {other}, because {chosen} did not compile: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            chosen = other


def _span(layout: Layout | None) -> int:
    return 0 if layout is None else layout.span * layout.dtype.size
