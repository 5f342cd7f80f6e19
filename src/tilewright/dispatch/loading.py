"""From a problem to a kernel that can be called, whatever goes wrong with the first choice."""

import logging
import warnings
from collections.abc import Callable

from tilewright.backends import backend_named
from tilewright.dispatch.choice import explained_choice, most_frugal
from tilewright.kernel.backend import Backend
from tilewright.kernel.calling import Bindings, Kernel
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.library.store import Library
from tilewright.problem.errors import TilewrightError, UnsupportedError
from tilewright.problem.problem import Problem

_log = logging.getLogger("tilewright.dispatch")


def load_kernel(problem: Problem, device: Device, fixed: Candidate | None) -> Kernel:
    backend = backend_named(device.backend)
    if problem.is_empty:
        return lambda bindings: None
    if fixed is None:
        return _chosen_kernel(backend, problem, device)
    if (reason := backend.why_illegal(problem, fixed, device)) is not None:
        raise UnsupportedError(reason)
    return backend.load(problem, fixed, device)


def _chosen_kernel(backend: Backend, problem: Problem, device: Device) -> Kernel:
    """Compilers crash on a rare config, and another family then still gives the result."""
    choice = explained_choice(backend, problem, device, Library(None))
    chosen, failed = choice.candidate, set[str]()
    _log.debug("%s gets %s: %s", problem, chosen, choice.reason)
    while True:
        try:
            kernel = backend.load(problem, chosen, device)
            may_fail = backend.workspace_errors() and backend.workspace_bytes(problem, chosen, device)
            return with_fallback(kernel, lambda: problem, device) if may_fail else kernel
        except (TilewrightError, OSError, MemoryError):
            raise
        except Exception as error:
            failed.add(chosen.family)
            others = (c for c in backend.ranked(problem, device) if c.family not in failed)
            if (other := next(others, None)) is None:
                raise
            message = f"using {other}, because {chosen} did not compile: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            chosen = other


def with_fallback(kernel: Kernel, problem: Callable[[], Problem], device: Device) -> Kernel:
    """A kernel that still gives its result when its workspace cannot be allocated."""
    backend = backend_named(device.backend)
    errors = backend.workspace_errors()
    fallback: Kernel | None = None

    def launch(bindings: Bindings) -> None:
        nonlocal fallback
        try:
            return kernel(bindings)
        except errors:
            pass  # Leaving the handler frees the part of the workspace that its traceback holds.
        fallback = fallback or backend.load(problem(), most_frugal(backend, problem(), device), device)
        return fallback(bindings)

    return launch
