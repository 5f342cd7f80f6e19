"""A device's compiled shaders. Sizes are uniforms, so one pipeline serves many problems."""

import hashlib
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from typing import Any

import psutil

from tilewright.backends.webgpu.runtime.adapters import Opened
from tilewright.backends.webgpu.runtime.program import Launch

_MOST_PIPELINES = 8192  # An exhaustive search goes through all of its kernels again for each size.


class Pipelines:
    def __init__(self, opened: Opened) -> None:
        self._opened, self._device = opened, opened.device
        self._layout = lru_cache(None)(self._new_layout)
        self._known: dict[bytes, Any] = {}  # By the source's digest, the least recently used first.
        self._lock = threading.Lock()

    def of(self, launch: Launch) -> Any:
        key = _digest(launch.source)
        pipeline = self._known.get(key) or self._device.create_compute_pipeline(**self._described(launch))
        self._keep(key, pipeline)
        return pipeline

    def compile_together(self, launches: Iterable[Launch]) -> None:
        """On several cores. One that fails is left for its own first use to report."""
        new = {key: launch for launch in launches if (key := _digest(launch.source)) not in self._known}
        if not self._opened.is_dawn:
            with ThreadPoolExecutor(psutil.cpu_count()) as threads:
                threads.map(self.of, new.values())
            return
        # A Dawn device belongs to one thread, and has workers of its own.
        promises = {}
        for key, launch in new.items():
            with suppress(Exception):
                promises[key] = self._device.create_compute_pipeline_async(**self._described(launch))
        for key, promise in promises.items():
            with suppress(Exception):
                self._keep(key, promise.sync_wait())

    def layout(self, launch: Launch) -> Any:
        return self._layout(tuple(binding.writable for binding in launch.bindings))

    def _keep(self, key: bytes, pipeline: Any) -> None:
        with self._lock:
            self._known.pop(key, None)
            self._known[key] = pipeline
            if len(self._known) > _MOST_PIPELINES:
                del self._known[next(iter(self._known))]

    def _described(self, launch: Launch) -> dict[str, Any]:
        module = self._device.create_shader_module(code=self._opened.dialect(launch.source))
        layout = self._device.create_pipeline_layout(bind_group_layouts=[self.layout(launch)])
        return {"layout": layout, "compute": {"module": module, "entry_point": "main"}}

    def _new_layout(self, writable: tuple[bool, ...]) -> Any:
        kinds = ["uniform", *("storage" if each else "read-only-storage" for each in writable), "storage"]
        entries = [
            {"binding": place, "visibility": "COMPUTE", "buffer": {"type": kind}}
            for place, kind in enumerate(kinds)
        ]
        return self._device.create_bind_group_layout(entries=entries)


@lru_cache(maxsize=256)
def _digest(source: str) -> bytes:
    """Without the heading, which names settings that are uniforms, such as the parts of K."""
    code = (line for line in source.splitlines() if not line.startswith("//"))
    return hashlib.sha256("\n".join(code).encode()).digest()
