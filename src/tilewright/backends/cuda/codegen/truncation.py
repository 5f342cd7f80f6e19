"""Tensor cores round each instruction's sum toward zero, so a block's sum is too small on average."""

from tilewright.backends.cuda.runtime.devices import HOPPER
from tilewright.kernel.device import Device

_PER_INSTRUCTION = 3.9e-8  # Relative, from benchmarks/cuda_accuracy.py.


def shrinkage(instructions: int, device: Device) -> float:
    """Of a sum that so many instructions build up in turn. Only Hopper's has been measured."""
    return _PER_INSTRUCTION * (instructions + 1) / 2 if HOPPER in device.features else 0.0
