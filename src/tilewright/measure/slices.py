"""A large product cut down to a few rows, on which a library with no fast path shows itself cheaply."""

from dataclasses import replace

from tilewright.kernel.device import Device
from tilewright.problem.case import Case
from tilewright.problem.errors import InputError
from tilewright.problem.signature import Layout

_SHARE, _FEWEST_ROWS = 16, 64  # With fewer rows, libraries turn to other kernels.
_LEAST_FLOPS_PER_THREAD = 250e6


def slice_of(case: Case, device: Device) -> Case | None:
    """None where the case is small, or more than A has its rows."""
    signature = case.signature
    if signature.b is None or len(signature.a.shape) < 2 or signature.trans_a or signature.offsets:
        return None
    *batch, rows, depth = signature.a.shape
    fewer = max(rows // _SHARE, _FEWEST_ROWS)
    if case.problem.flops < _LEAST_FLOPS_PER_THREAD * device.units or 4 * fewer > rows:
        return None
    a = Layout.dense(signature.a.dtype, (*batch, fewer, depth))
    try:
        part = Case(case.name, replace(signature, a=a), alpha=case.alpha, beta=case.beta)
        return part if part.problem.flops < case.problem.flops else None
    except InputError:
        return None
