"""Whether what is stored about a kernel still holds on this machine."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Literal

from tilewright.kernel.backend import Backend
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.library.rows import DeviceModel
from tilewright.library.verdicts import Verdict
from tilewright.library.winners import Winner
from tilewright.problem.errors import TilewrightError
from tilewright.problem.keys import problem_from_key

Standing = Literal[
    "current",
    "other driver",
    "other compiler",
    "other source",
    "illegal",
    "absent device",
    "unknown problem",  # A later release stored it.
]


class StandingCheck:
    def __init__(self, backend_named: Callable[[str], Backend]) -> None:
        self._backend_named = backend_named
        self._device = cache(self._find_device)
        self._problem = lru_cache(maxsize=1)(problem_from_key)  # Rows come grouped by problem.

    def winner(self, winner: Winner) -> Standing:
        built_with = winner.driver, winner.compiler, winner.source_hash
        return self.kernel(winner.device, winner.key, winner.candidate, built_with)

    def verdict(self, verdict: Verdict) -> Standing:
        """One whose kernels have changed is replaced by the next race."""
        if (device := self._device(verdict.device)) is None:
            return "absent device"
        if verdict.driver != device.driver:
            return "other driver"
        return "current" if verdict.compiler == device.compiler else "other compiler"

    def kernel(
        self, model: DeviceModel, key: str, candidate: Candidate, built_with: tuple[str, str, str]
    ) -> Standing:
        """`built_with` is the driver, the compiler and the source's hash."""
        if (device := self._device(model)) is None:
            return "absent device"
        if (problem := self._problem(key)) is None:
            return "unknown problem"
        backend, (driver, compiler, source_hash) = self._backend_named(model.backend), built_with
        if (today := backend.todays_hash(problem, candidate, device)) is None:
            return "illegal"
        if driver != device.driver:
            return "other driver"
        if compiler != device.compiler:
            return "other compiler"
        return "current" if source_hash == today else "other source"

    def _find_device(self, model: DeviceModel) -> Device | None:
        devices = []
        with suppress(TilewrightError):
            backend = self._backend_named(model.backend)
            devices = list(backend.devices(model.units))  # Each count of threads is a device of its own.
            devices += [backend.within_browser_limits(device) for device in devices]
        return next((device for device in devices if DeviceModel.of(device) == model), None)
