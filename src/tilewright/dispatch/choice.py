"""Which kernel a problem gets."""

import warnings
from functools import cache

from tilewright.kernel.backend import Backend
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.library.store import Library
from tilewright.problem.errors import LibraryError, UnsupportedError
from tilewright.problem.problem import Problem

# Asking a driver for its free memory is slow, and a smaller workspace is unlikely to be what does not fit.
LARGE_WORKSPACE_BYTES = 32 << 20


def choose(backend: Backend, problem: Problem, device: Device, library: Library) -> Candidate:
    """The library's winner if it is legal, else the default; a frugal kernel where memory is short."""
    candidate = _stored_winner(problem, device, library)
    if candidate is None or backend.why_illegal(problem, candidate, device) is not None:
        candidate = _ranked(backend, problem, device)[0]
    workspace = backend.workspace_bytes(problem, candidate, device)
    if workspace >= LARGE_WORKSPACE_BYTES and workspace > backend.free_bytes(device):
        return most_frugal(backend, problem, device)
    return candidate


def most_frugal(backend: Backend, problem: Problem, device: Device) -> Candidate:
    """The best candidate among those that need the least workspace, which is usually none."""
    ranked = _ranked(backend, problem, device)
    return min(ranked, key=lambda candidate: backend.workspace_bytes(problem, candidate, device))


def _ranked(backend: Backend, problem: Problem, device: Device) -> list[Candidate]:
    ranked = backend.ranked(problem, device)
    if not ranked:
        raise UnsupportedError(
            f"{backend.name} has no kernel for this {problem.dtype} problem on {device.name}"
        )
    return ranked


def _stored_winner(problem: Problem, device: Device, library: Library) -> Candidate | None:
    try:
        return library.winner(problem, device)
    except (LibraryError, OSError) as error:
        _warn_once(f"using untuned kernels, because the kernel library is unreadable: {error}")
        return None


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
