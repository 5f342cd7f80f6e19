"""What the families of this back end share: the price and the count of threads."""

from math import log2

from tilewright.kernel.device import Device

# Estimates count cycles. These turn them into a time, and price what every family pays for.
CYCLES_PER_US = 3500
SHARING_CYCLES = 1400  # To hand a stage to the pool, and to learn that it is done.
CYCLES_PER_WORKER = 600


def sharing_cycles(threads: int) -> int:
    return 0 if threads == 1 else SHARING_CYCLES + CYCLES_PER_WORKER * threads


def crowding(threads: int) -> float:
    """Doublings past two threads. With each, cores differ more, and a miss in the cache takes longer."""
    return log2(max(threads / 2, 1))


def thread_counts(device: Device, work: float, work_per_thread: float) -> list[int]:
    """As many threads as the work can keep busy and, where that is in doubt, fewer."""
    busy = max(1, int(work / work_per_thread))
    return sorted({min(max(busy // share, 1), device.units) for share in (1, 2, 4)}, reverse=True)


def why_illegal_threads(threads: int, device: Device) -> str | None:
    return None if 1 <= threads <= device.units else f"needs {threads} threads; {device.units} may be used"
