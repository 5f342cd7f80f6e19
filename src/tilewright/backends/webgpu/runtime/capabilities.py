"""What an adapter offers, as spelled in `Device.features`, and what is left of it in every browser."""

from dataclasses import dataclass, replace
from functools import cache

from tilewright.kernel.device import Device

SUBGROUPS = "subgroups"
PACKED_DOT = "packed-dot"
BROWSER_LIMITS = "browser-limits"

# The WebGPU specification's default limits.
_BROWSER = {"shared_bytes": 16 << 10, "group_threads": 256, "binding_bytes": 128 << 20}


@dataclass(frozen=True, slots=True)
class MatrixShape:
    """One subgroup-matrix product, summed in 32 bits."""

    component: str  # f16 or i8.
    m: int
    n: int
    k: int
    lanes: int  # Threads of a subgroup.

    @property
    def feature(self) -> str:
        return f"matrix-{self.component}-{self.m}-{self.n}-{self.k}-{self.lanes}"


def matrix_shape(device: Device, *, integer: bool) -> MatrixShape | None:
    return _matrix_shape(device.features, "i8" if integer else "f16")


def within_browser_limits(device: Device) -> Device:
    limits = {name: min(getattr(device, name), most) for name, most in _BROWSER.items()}
    return replace(device, features=(BROWSER_LIMITS,), **limits)  # type: ignore[arg-type]


@cache
def _matrix_shape(features: tuple[str, ...], component: str) -> MatrixShape | None:
    for feature in features:
        if feature.startswith(f"matrix-{component}-"):
            return MatrixShape(component, *map(int, feature.split("-")[2:]))
    return None
