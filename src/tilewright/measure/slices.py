"""A large product cut down to a few rows, on which a library with no fast path shows itself cheaply."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tilewright.backends import backend_named
from tilewright.kernel.device import Device
from tilewright.kernel.measuring import OperandSet, Peer, Timer
from tilewright.problem.case import Case
from tilewright.problem.errors import InputError
from tilewright.problem.signature import Layout

MOST_START_UP_US = 2e6  # A lag under this may be a library's start or a disturbance, and gets a second look.
_MARGIN = 4.0  # Wide, since packing B weighs more on a slice than it does on the whole.
_SHARE, _FEWEST_ROWS = 16, 64  # With fewer rows, libraries turn to other kernels.
_LEAST_FLOPS_PER_THREAD = 250e6


def peers_in_tiers(case: Case, device: Device, timer: Timer, whole: OperandSet) -> Iterator[list[Peer]]:
    """Each tier is far behind the one before. The fastest may be wrong, so two tiers would not do."""
    peers = timer.peers(case)
    times = _times_on_a_slice(case, device, timer, whole) if len(peers) > 1 else {}
    while peers:
        lagging = _lagging({peer.name: times[peer.name] for peer in peers if peer.name in times})
        yield [peer for peer in peers if peer.name not in lagging]
        peers = [peer for peer in peers if peer.name in lagging]


def _times_on_a_slice(case: Case, device: Device, timer: Timer, whole: OperandSet) -> dict[str, float]:
    if not backend_named(device.backend).runs_on_host or (part := _slice_of(case, device)) is None:
        return {}
    a = np.ascontiguousarray(whole.inputs["a"][..., : part.signature.a.shape[-2], :])
    operands = OperandSet({**whole.inputs, "a": a}, np.empty(part.lowered.out.shape, whole.out.dtype))
    peers, times = timer.peers(part), dict[str, float]()
    for patient in (False, True):  # A library's start may spoil the first look.
        for peer in peers:
            with suppress(Exception):  # It meets the same error on the whole case, where that is noted.
                if times.get(peer.name, 0) < MOST_START_UP_US:
                    times[peer.name] = timer.rough_us([peer.bind(operands)], patient)
        peers = [peer for peer in peers if peer.name in _lagging(times)]
    return times


def _lagging(times: Mapping[str, float]) -> set[str]:
    return {name for name, time_us in times.items() if time_us > _MARGIN * min(times.values())}


def _slice_of(case: Case, device: Device) -> Case | None:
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
