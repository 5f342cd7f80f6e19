"""From the kernel that a case asks for to a candidate of the back end at hand."""

from tilewright.kernel.backend import Backend
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.space import InputSpace
from tilewright.problem.asked import Asked, AskedKernel
from tilewright.problem.case import Case
from tilewright.problem.errors import UnsupportedError
from tilewright.problem.problem import Gemm, Problem


def asked_space(backend: Backend, case: Case, device: Device) -> InputSpace | None:
    """None if the case asks for nothing. A kernel that is illegal here leaves only a note."""
    if case.asked is None:
        return None
    try:
        candidate, note = asked_candidate(backend, case.problem, case.asked, device)
    except UnsupportedError as error:
        return InputSpace(notes=(f"the file's kernel is illegal here: {error}",))
    return InputSpace(swept=(candidate,), notes=(note,) if note else ())


def asked_candidate(
    backend: Backend, problem: Problem, asked: Asked, device: Device
) -> tuple[Candidate, str | None]:
    """A legal candidate, and what of the request it leaves out. Raises UnsupportedError with the reason."""
    if isinstance(asked, AskedKernel):
        if asked.backend != backend.name:
            raise UnsupportedError(f"it is a kernel of the {asked.backend} back end")
        candidate, note = Candidate(asked.family, asked.settings), None
    elif isinstance(problem, Gemm):
        candidate, note = backend.tiled_as(problem, asked, device)
    else:
        raise UnsupportedError("Trilu takes no tiling")
    if (reason := backend.why_illegal(problem, candidate, device)) is not None:
        raise UnsupportedError(reason)
    return candidate, note
