"""Quantities to three significant digits."""

from collections.abc import Sequence

from tilewright.backends import unit_of
from tilewright.kernel.device import Device


def figure(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return f"{value:.0f}" if rounded >= 100 else f"{rounded:#.3g}" if rounded >= 0.1 else f"{rounded:.2g}"


def duration(microseconds: float) -> str:
    return _scaled(microseconds, 1000, ("µs", "ms", "s"))


def size(count: float) -> str:
    return _scaled(count, 1024, ("B", "KiB", "MiB", "GiB", "TiB", "PiB")) if count >= 1000 else f"{count} B"


def operations(count: float) -> str:
    return _scaled(count / 1000, 1000, ("kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP"))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    for unit in units[:-1]:
        if value < 999.5:
            return f"{figure(value)} {unit}"
        value /= step
    return f"{figure(value)} {units[-1]}"


def threads_of(device: Device) -> str:
    """Empty for a device whose size is not the user's choice."""
    return counted(device.units, "thread") if unit_of(device.backend) == "thread" and device.units else ""


def joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))
