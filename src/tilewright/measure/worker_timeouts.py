"""How long a step may take before it counts as hung."""

from dataclasses import dataclass

from tilewright.kernel.device import Device
from tilewright.problem.case import Case


@dataclass(frozen=True, slots=True)
class Timeouts:
    """Generous, since a candidate that is called hung is never tried again."""

    compile_s: float = 60.0
    base_s: float = 30.0  # Covers loading a kernel, and a library's first call.

    def candidate_s(self, case: Case, device: Device, runs_on_host: bool) -> float:
        """To check and time one candidate: ten calls of a kernel far slower than any that could win."""
        if device.emulated:
            flops_per_s, bytes_per_s = 1e6, 1e5
        elif device.software:
            flops_per_s, bytes_per_s = 5e7, 2e7
        elif runs_on_host:
            flops_per_s, bytes_per_s = 2e9 * device.units, 2e8
        else:
            flops_per_s, bytes_per_s = 2e9 * device.units, 2e9
        return self.base_s + 10 * (case.problem.flops / flops_per_s + case.bytes_moved / bytes_per_s)

    def setup_s(self, case: Case, device: Device, runs_on_host: bool) -> float:
        return 60.0 + 4 * self.candidate_s(case, device, runs_on_host)
