"""What another card can do at most, beside the H100 that the cost model is fitted to."""

from typing import NamedTuple

from tilewright.kernel.device import Device

_H100_UNITS = 132


class Limits(NamedTuple):
    """Shares of the H100's, for one multiprocessor."""

    memory: float
    products: float
    float64: float


# Rough nominal peaks of the T4, A100, RTX 3090, RTX 4090, H100, B200, RTX 5090, MI250 and MI300X. None counts
# as faster than the H100, since the other rates are not known to keep up.
_LIMITS = {
    "sm_75": Limits(0.31, 0.4, 0.012),
    "sm_80": Limits(0.74, 0.39, 0.36),
    "sm_86": Limits(0.45, 0.12, 0.013),
    "sm_89": Limits(0.31, 0.17, 0.02),
    "sm_90": Limits(1, 1, 1),
    "sm_100": Limits(1, 1, 0.49),
    "sm_120": Limits(0.41, 0.16, 0.019),
    "gfx90a": Limits(0.62, 0.43, 0.86),
    "gfx942": Limits(0.69, 0.57, 1),
}
_UNKNOWN = Limits(*map(min, zip(*_LIMITS.values(), strict=True)))


def is_fitted(device: Device) -> bool:
    return device.architecture == "sm_90" or device.emulated


def limits_of(device: Device) -> Limits:
    return _LIMITS["sm_90"] if device.emulated else _LIMITS.get(device.architecture, _UNKNOWN)


def memory_share(device: Device) -> float:
    """Of the whole H100's bandwidth."""
    return 1 if device.emulated else limits_of(device).memory * min(device.units / _H100_UNITS, 1)
