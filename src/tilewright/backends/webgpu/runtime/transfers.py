"""Operands between host arrays and buffers. An array is copied on every call, unless it is kept."""

import ctypes
import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilewright.backends.webgpu.runtime.gpu import Gpu
from tilewright.backends.webgpu.runtime.pieces import Piece, Region
from tilewright.kernel.calling import Array

_CARRIERS = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64, 16: np.complex128}


@dataclass
class _Kept:
    guard_bytes: int
    buffers: dict[object, Any] = field(default_factory=dict)


_KEPT: dict[int, _Kept] = {}  # By the array's address, for as long as it lives.


def keep(array: Array, guard_bytes: int) -> None:
    if array.size and (address := array.ctypes.data) not in _KEPT:
        _KEPT[address] = _Kept(guard_bytes)
        weakref.finalize(array, _KEPT.pop, address, None)


class Transfer:
    """One operand of one piece."""

    def __init__(self, gpu: Gpu, address: int, piece: Piece, role: str, binding_bytes: int) -> None:
        self._gpu, self._address = gpu, address
        self._host, self._device = piece.on_host[role], piece.on_device[role]
        kept = _KEPT.get(address)
        self._size = self._device.span_bytes
        # The guard band and the gaps of a kept array travel too, so that a check sees stray writes.
        self._mirrored = kept is not None and piece.is_whole and self._size > 0
        if kept is not None and self._mirrored:
            self._size = min(self._size + kept.guard_bytes, binding_bytes)
        buffers, key = kept.buffers if kept else {}, (gpu, self._host, self._device, self._size)
        self.is_new = key not in buffers
        if self.is_new:
            buffers[key] = gpu.buffer(self._size)
        self.buffer = buffers[key]

    def upload(self) -> None:
        if self._host.strides == self._device.strides:
            self._gpu.write(self.buffer, self._host_bytes(self._size))
        elif self._size:
            staged = np.empty(self._size, np.uint8)
            _elements(staged, self._device)[...] = _elements(
                self._host_bytes(self._host.span_bytes), self._host
            )
            self._gpu.write(self.buffer, staged)

    def prepare_output(self) -> None:
        if self._mirrored:
            self.upload()

    def download(self) -> None:
        if self._mirrored or (self._host.strides == self._device.strides and self._host.is_dense):
            self._gpu.read(self.buffer, self._host_bytes(self._size))
            return
        staged = np.empty(self._size, np.uint8)
        self._gpu.read(self.buffer, staged)
        _elements(self._host_bytes(self._host.span_bytes), self._host)[...] = _elements(staged, self._device)

    def _host_bytes(self, count: int) -> Array:
        start = self._address + self._host.offset * self._host.size
        if not count:
            return np.empty(0, "u1")
        return np.ctypeslib.as_array((ctypes.c_uint8 * count).from_address(start))


def _elements(memory: Array, region: Region) -> Array:
    strides = [stride * region.size for stride in region.strides]
    return np.ndarray(region.shape, _CARRIERS[region.size], memory, 0, strides)
