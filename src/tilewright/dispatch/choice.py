"""Which kernel a problem gets, and why."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import TypeVar

from tilewright.kernel.backend import Backend
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.library.known import MOST_CACHED, Known, faulted_problems, own_winners, shipped_winners
from tilewright.library.store import Library
from tilewright.library.trials import DISQUALIFYING
from tilewright.problem.errors import LibraryError, UnsupportedError
from tilewright.problem.problem import Gemm, Problem
from tilewright.search.neighbours import Neighbour, Suggestion, Traits, suggestions

# Asking a driver for its free memory is slow, and a smaller workspace is unlikely to be what does not fit.
LARGE_WORKSPACE_BYTES = 32 << 20
_OTHER_SIZE_OF_CARD = 1.0  # As far as a problem of twice the size.

T = TypeVar("T")
Otherwise = TypeVar("Otherwise")


@dataclass(frozen=True, slots=True)
class Choice:
    candidate: Candidate
    reason: str
    tuned: bool = False  # It won a search of this very problem.
    by_model: bool = False  # No measurement and no lack of memory had a say in it.


def choose(backend: Backend, problem: Problem, device: Device, library: Library) -> Candidate:
    return explained_choice(backend, problem, device, library).candidate


def explained_choice(backend: Backend, problem: Problem, device: Device, library: Library) -> Choice:
    choice = fastest_choice(backend, problem, device, library)
    workspace = backend.workspace_bytes(problem, choice.candidate, device)
    if workspace >= LARGE_WORKSPACE_BYTES and workspace > backend.free_bytes(device):
        reason = f"too little memory is free for the workspace of {choice.reason}"
        return Choice(most_frugal(backend, problem, device), reason)
    return choice


def most_frugal(backend: Backend, problem: Problem, device: Device) -> Candidate:
    """The best candidate among those that need the least workspace, which is usually none."""
    ranked = sorted(
        _ranked(backend, problem, device), key=lambda c: backend.workspace_bytes(problem, c, device)
    )
    return next(
        (candidate for candidate in ranked if backend.compiles(problem, candidate, device)), ranked[0]
    )


def suggested(
    backend: Backend, problem: Problem, device: Device, library: Library, ranked: Sequence[Candidate]
) -> list[Suggestion]:
    """Those of `ranked` that the cost model and the winners of similar problems speak for, best first."""
    own, traits = _read(partial(own_winners, library, device), ()), Traits.of(problem)

    def neighbour(known: Known, shipped: bool) -> Neighbour:
        other_card = _OTHER_SIZE_OF_CARD * (known.device.units != device.units)
        return Neighbour(known.problem, known.winner, traits.distance(_traits(known)) + other_card, shipped)

    neighbours = [*(neighbour(x, False) for x in own), *(neighbour(x, True) for x in shipped_winners(device))]
    return suggestions(ranked, partial(backend.estimate_us, problem, device=device), neighbours)


def measured_problems(device: Device, library: Library) -> list[Problem]:
    """Those that have a winner, or a kernel to pass over."""
    winners = [*_read(partial(own_winners, library, device), ()), *shipped_winners(device)]
    return [*(known.problem for known in winners), *_read(partial(faulted_problems, library, device), ())]


@lru_cache(maxsize=MOST_CACHED)
def _traits(known: Known) -> Traits:
    return Traits.of(known.problem)


def fastest_choice(backend: Backend, problem: Problem, device: Device, library: Library) -> Choice:
    """However much memory is free. A family is passed over if its best kernel does not compile."""
    barred = set[str]()
    while not backend.compiles(
        problem, (choice := _best(backend, problem, device, library, barred)).candidate, device
    ):
        barred.add(choice.candidate.family)
    if not barred:
        return choice
    return replace(
        choice, reason=f"{choice.reason}; {device.compiler} does not compile {', '.join(sorted(barred))}"
    )


def _best(backend: Backend, problem: Problem, device: Device, library: Library, barred: set[str]) -> Choice:
    def is_legal(candidate: Candidate) -> bool:
        return candidate.family not in barred and backend.why_illegal(problem, candidate, device) is None

    stored = _read(partial(library.winner, problem, device), None)
    if stored is not None and is_legal(stored):
        return Choice(stored, "the library's winner", tuned=True)

    trials = _read(partial(library.trials, problem, device), ())
    unsound = {trial.candidate for trial in trials if trial.outcome in DISQUALIFYING}
    shipped = [x for x in shipped_winners(device) if x.problem == problem and x.device.units == device.units]
    for known in sorted(shipped, key=lambda known: known.device.name != device.name):
        if known.winner not in unsound and is_legal(known.winner):
            return Choice(known.winner, f"the winner that ships for the {known.device.name}", tuned=True)

    ranked = [candidate for candidate in _ranked(backend, problem, device) if candidate.family not in barred]
    if not ranked:
        raise UnsupportedError(f"{device.compiler} compiles no {backend.name} kernel for this problem")
    best = suggested(backend, problem, device, library, [c for c in ranked if c not in unsound] or ranked)[0]
    if best.neighbour is None:
        return Choice(best.candidate, "the cost model's leader", by_model=True)
    near = best.neighbour.problem
    sizes = (*near.extents, near.k) if isinstance(near, Gemm) else near.extents
    return Choice(best.candidate, f"the counterpart of the winner at {'×'.join(map(str, sizes))}")


def _ranked(backend: Backend, problem: Problem, device: Device) -> list[Candidate]:
    ranked = backend.ranked(problem, device)
    if not ranked:
        raise UnsupportedError(
            f"{backend.name} has no kernel for this {problem.dtype} problem on {device.name}"
        )
    return ranked


def _read(query: Callable[[], T], otherwise: Otherwise) -> T | Otherwise:
    try:
        return query()
    except (LibraryError, OSError) as error:
        _warn_once(f"using untuned kernels, because the kernel library is unreadable: {error}")
        return otherwise


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
