"""The memory that measuring a case takes, worked out before anything is allocated."""

from math import prod

from tilewright.backends import backend_named
from tilewright.kernel.device import Device
from tilewright.kernel.measuring import MOST_SETS
from tilewright.problem.case import Case
from tilewright.problem.signature import Layout
from tilewright.reference.storage import guard_bytes

_CACHES_ROTATED = 4  # No timer rotates through more than this many times the last cache.
_GPU_CHUNK_BYTES = 1 << 30  # The temporaries of comparing one chunk on a GPU.
_EXPECTATION_BYTES = 64  # For each element that is compared with a file's: a few float64 temporaries.


def set_bytes(case: Case) -> int:
    """One copy of the inputs and the output."""
    return sum(layout.span * layout.dtype.size for layout in _layouts(case))


def bytes_needed(case: Case, device: Device, with_workspace: bool = True) -> int:
    """An upper bound on a workbench's peak, the peers' copies included. The workspace is slow to work out."""
    signature, lowered = case.signature, case.lowered
    one_set, outputs = set_bytes(case), prod(lowered.out.shape)
    inputs = sum(prod(layout.shape) for layout in signature.inputs.values())
    weights = lowered.n * signature.blocks.depth if signature.blocks else 0
    inputs, one_set = inputs + weights, one_set + weights  # The reference and the peers expand them.

    # Both samples are held: random data and the case's own, each with its reference.
    if signature.op == "Trilu":
        references = 3 * outputs * signature.a.dtype.size  # Random data may be checked at two diagonals.
        transient = max(16, 2 * signature.a.dtype.size) * inputs
    else:
        references = 2 * outputs * (4 if signature.is_integer else 16)
        transient = 16 * inputs + 16 * outputs * signature.is_integer + _expanded_bytes(case, device)
    if form := lowered.as_real:
        references, transient = 2 * references, 2 * transient + form.workspace_bytes
    if case.expectation is not None:
        transient += _EXPECTATION_BYTES * outputs
    held = 2 * (one_set + sum(2 * guard_bytes(layout) for layout in _layouts(case))) + references

    sets = 1
    if not backend_named(device.backend).runs_on_host:
        rotated = _CACHES_ROTATED * max(device.cache_bytes, default=0)
        sets = min(MOST_SETS, 2 + rotated // max(one_set, 1))
        transient = max(transient, min(32 * outputs, _GPU_CHUNK_BYTES))
    # While timing: the further sets, their packed B, and the peers' widened or transposed copies.
    timing = (sets - 1) * one_set + sets * one_set * (2 + 2 * signature.packed)
    needed = held + max(transient, timing)
    if with_workspace and needed <= device.memory_bytes:
        needed += _largest_workspace(case, device)
    return needed


def _layouts(case: Case) -> list[Layout]:
    return [*case.signature.inputs.values(), case.lowered.out]


def _expanded_bytes(case: Case, device: Device) -> int:
    """torch copies an operand to broadcast it over a batch."""
    lowered, b = case.lowered, case.signature.b
    if backend_named(device.backend).runs_on_host or b is None or len(b.shape) < 3:
        return 0
    return 8 * lowered.batch * (lowered.m + lowered.n) * (lowered.k or 0)


def _largest_workspace(case: Case, device: Device) -> int:
    problem, backend = case.problem, backend_named(device.backend)
    if problem.is_empty:
        return 0
    candidates = backend.ranked(problem, device)
    return max((backend.workspace_bytes(problem, candidate, device) for candidate in candidates), default=0)
