"""An open device: its buffers and queue."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from tilewright.backends.webgpu.runtime.adapters import open_device
from tilewright.backends.webgpu.runtime.pipelines import Pipelines
from tilewright.backends.webgpu.runtime.program import Launch
from tilewright.kernel.calling import Array
from tilewright.kernel.device import Device
from tilewright.kernel.sizes import round_up

_TRANSFER_BYTES = 32 << 20  # At a time, so that staging memory stays small.
_MOST_UNIFORMS = 1024


@dataclass(frozen=True, slots=True)
class Dispatch:
    pipeline: Any
    bind_group: Any
    grid: tuple[int, int]


class Gpu:
    def __init__(self, device: Device) -> None:
        self._opened = open_device(device)
        self._device, self._queue = self._opened.device, self._opened.device.queue
        self.lock = threading.RLock()  # Held for a whole call.
        self.tape: list[Dispatch] | None = None
        self._workspace: dict[str, Any] = {}
        self.pipelines = Pipelines(self._opened)
        self._uniform = lru_cache(_MOST_UNIFORMS)(self._new_uniform)
        self._landing = self._device.create_buffer(size=256, usage="MAP_READ|COPY_DST")
        # Every dispatch binds this for writing, so none starts before the last one has ended.
        self._baton = self.buffer(16)
        if self.has_timestamps:
            self._stamps = self._device.create_query_set(type="timestamp", count=2)
            self._resolved = self._device.create_buffer(size=16, usage="QUERY_RESOLVE|COPY_SRC")

    @property
    def has_timestamps(self) -> bool:
        return self._opened.tick_ns is not None

    def buffer(self, size: int) -> Any:
        """Whole vectors long, so that a vector load which starts inside also ends inside."""
        return self._device.create_buffer(size=round_up(max(size, 1), 16), usage="STORAGE|COPY_SRC|COPY_DST")

    def workspace(self, name: str, size: int) -> Any:
        """Calls never overlap, so they share one buffer of each name, which grows as needed."""
        if name not in self._workspace or self._workspace[name].size < size:
            self._workspace[name] = self.buffer(size)
        return self._workspace[name]

    def write(self, buffer: Any, data: Array) -> None:
        """`data` is a flat array of bytes."""
        for start in range(0, len(data), _TRANSFER_BYTES):
            part = data[start : start + _TRANSFER_BYTES]
            if len(part) % 4:
                part = np.concatenate([part, np.zeros(-len(part) % 4, np.uint8)])
            self._queue.write_buffer(buffer, start, part)
            if start:
                self.wait()

    def read(self, buffer: Any, into: Array) -> None:
        """Waits for all earlier work."""
        needed = min(round_up(len(into), 8), _TRANSFER_BYTES)
        if self._landing.size < needed:
            self._landing = self._device.create_buffer(
                size=1 << (needed - 1).bit_length(), usage="MAP_READ|COPY_DST"
            )
        for start in range(0, len(into), _TRANSFER_BYTES):
            part = into[start : start + _TRANSFER_BYTES]
            size = round_up(len(part), 8)
            encoder = self._device.create_command_encoder()
            encoder.copy_buffer_to_buffer(buffer, start, self._landing, 0, size)
            self._queue.submit([encoder.finish()])
            self._landing.map_sync("READ", 0, size)
            try:
                part[...] = np.frombuffer(self._landing.read_mapped(0, size, copy=False), np.uint8, len(part))
            finally:
                self._landing.unmap()

    def wait(self) -> None:
        """Raises if the device is lost."""
        self.read(self._baton, np.empty(8, np.uint8))

    def bind(self, launch: Launch, buffers: Mapping[str, Any], scalars: Mapping[str, float]) -> Dispatch:
        bound = [
            self._uniform(launch.uniform(scalars)),
            *(buffers[b.buffer] for b in launch.bindings),
            self._baton,
        ]
        entries = [
            {"binding": place, "resource": {"buffer": buffer, "offset": 0, "size": buffer.size}}
            for place, buffer in enumerate(bound)
        ]
        group = self._device.create_bind_group(layout=self.pipelines.layout(launch), entries=entries)
        return Dispatch(self.pipelines.of(launch), group, launch.grid)

    def encode(self, dispatches: Sequence[Dispatch], *, stamped: bool = False) -> Any:
        """A command buffer. After a `stamped` one, `stamped_us` gives its time."""
        encoder = self._device.create_command_encoder()
        stamps = None
        if stamped:
            stamps = {
                "query_set": self._stamps,
                "beginning_of_pass_write_index": 0,
                "end_of_pass_write_index": 1,
            }
        compute, current = encoder.begin_compute_pass(timestamp_writes=stamps), None
        for dispatch in dispatches:
            if dispatch.pipeline is not current:
                compute.set_pipeline(current := dispatch.pipeline)
            compute.set_bind_group(0, dispatch.bind_group)
            compute.dispatch_workgroups(*dispatch.grid)
        compute.end()
        if stamped:
            encoder.resolve_query_set(self._stamps, 0, 2, self._resolved, 0)
        return encoder.finish()

    def submit(self, commands: Any) -> None:
        self._queue.submit([commands])

    def stamped_us(self) -> float:
        ticks = np.empty(2, np.uint64)
        self.read(self._resolved, ticks.view(np.uint8))
        return (int(ticks[1]) - int(ticks[0])) * (self._opened.tick_ns or 0.0) / 1000

    @contextmanager
    def recording(self) -> Iterator[list[Dispatch]]:
        """Calls made inside leave their dispatches in the list, and neither run nor return results."""
        with self.lock:
            self.tape = []
            try:
                yield self.tape
            finally:
                self.tape = None

    def _new_uniform(self, contents: bytes) -> Any:
        buffer = self._device.create_buffer(size=len(contents), usage="UNIFORM|COPY_DST")
        self._queue.write_buffer(buffer, 0, contents)
        return buffer


_GPUS: dict[tuple[object, ...], Gpu] = {}
_opening = threading.Lock()


def gpu_of(device: Device) -> Gpu:
    key = (device.compiler, device.index, device.features)
    with _opening:
        if key not in _GPUS:
            _GPUS[key] = Gpu(device)
        return _GPUS[key]
