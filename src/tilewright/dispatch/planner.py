"""What a dispatcher remembers: its places and plans. Only a call that is not warm comes here."""

import os
import threading
from collections.abc import Hashable, Mapping

from tilewright.backends import BACKEND_NAMES, find_device
from tilewright.dispatch.place import Place, place_on
from tilewright.dispatch.plan import Plan, make_plan
from tilewright.dispatch.staging import check_packed_for, common_gpu
from tilewright.kernel.calling import Array, Packed
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.problem.errors import InputError
from tilewright.problem.signature import Signature

MAX_PLANS = 4096

# Threads that meet a new form together compile it once. Warm calls only read, and take no lock.
_planning = threading.RLock()


def _unlock_in_child() -> None:
    global _planning
    _planning = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)


class Planner:
    def __init__(self, candidate: Candidate | None, device: Device | None) -> None:
        self.plans: dict[Hashable, Plan] = {}
        self._candidate = candidate
        self._fixed_place = None if device is None else place_on(device)
        self._places: dict[tuple[str, int], Place] = {}

    def place(self, backend: str | None, arrays: Mapping[str, Array], packed: Packed | None = None) -> Place:
        """Where a call runs: on the back end that was asked for, or else where its data is."""
        if backend is not None and not (isinstance(backend, str) and backend in ("auto", *BACKEND_NAMES)):
            raise InputError(f"unknown back end {backend!r}; the back ends are {', '.join(BACKEND_NAMES)}")
        gpu = common_gpu(arrays)
        if backend is None or backend == "auto":
            backend = "cuda" if gpu is not None else packed.backend if packed else "cpu"
        index = gpu if gpu is not None and backend == "cuda" else packed.device_index if packed else 0
        place = self._fixed_place or self._places.get((backend, index))
        if place is None:
            with _planning:
                place = self._places[backend, index] = place_on(find_device(backend, index))
        if packed:
            check_packed_for(place, packed)
        return place

    def plan(self, key: Hashable, signature: Signature, place: Place) -> Plan:
        with _planning:
            plan = self.plans.get(key)
            if plan is None:
                plan = self.plans[key] = make_plan(signature, place, self._candidate)
                if len(self.plans) > MAX_PLANS:
                    del self.plans[next(iter(self.plans))]
            return plan

    def forget(self) -> None:
        with _planning:
            self.plans.clear()
            self._places.clear()
