"""Finding and opening adapters. Only this module knows whether wgpu or Dawn runs the kernels."""

import ctypes
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import psutil

from tilewright.backends.webgpu.runtime.capabilities import BROWSER_LIMITS, PACKED_DOT, SUBGROUPS, MatrixShape
from tilewright.kernel.device import Device
from tilewright.problem.errors import InputError, UnsupportedError

_NO_PACKAGE = {
    "wgpu": "wgpu is not installed; in a clone, run pip install '.[webgpu]'",
    "dawn": "Dawn is not installed; in a clone, run pip install '.[dawn]'",
}
_NO_ADAPTER = (
    "{} found no adapter; install your GPU's Vulkan driver, or Mesa's software one "
    "(on Debian and Ubuntu: apt install mesa-vulkan-drivers)"
)
_DAWN_TOGGLES = ("allow_unsafe_apis", "vulkan_enable_f16_on_nvidia", "use_vulkan_memory_model")
_DAWN_MATRICES = "chromium-experimental-subgroup-matrix"
_KINDS = ("discretegpu", "integratedgpu", "unknown", "cpu")  # In the order that devices are numbered.
# WebGPU does not tell how many compute units an adapter has. These only steer estimates and budgets.
_ASSUMED_UNITS = {"discretegpu": 132, "integratedgpu": 16, "unknown": 16, "cpu": 2}
# An element's index, and the sum of two, must fit 32 bits.
_MOST_BINDING_BYTES = (1 << 31) - 256


@dataclass(frozen=True)
class Opened:
    """A device in wgpu-py's API, which wgpudawn shares."""

    device: Any
    is_dawn: bool
    tick_ns: float | None  # Of its timestamps, if it has them.

    def dialect(self, source: str) -> str:
        """wgpu turns subgroups on by the device's feature alone, and refuses the directive."""
        return source if self.is_dawn else source.replace("enable subgroups;\n", "")


def find_devices() -> list[Device]:
    """On Dawn where that is installed and has as good an adapter, unless TILEWRIGHT_WEBGPU names one."""
    asked = os.environ.get("TILEWRIGHT_WEBGPU", "").lower()
    if asked and asked not in _NO_PACKAGE:
        raise InputError(f"TILEWRIGHT_WEBGPU is wgpu or dawn, not {asked!r}")
    if asked:
        return _devices(asked)
    try:
        on_dawn = _devices("dawn")
    except UnsupportedError:
        return _devices("wgpu")
    try:
        return _devices("wgpu") if on_dawn[0].software and not _devices("wgpu")[0].software else on_dawn
    except UnsupportedError:
        return on_dawn


def open_device(device: Device) -> Opened:
    """Under browser limits, the device itself refuses a kernel that passes them."""
    engine = device.compiler.split()[0]
    adapter = _adapters(engine)[device.index]
    wanted, limits = {"timestamp-query"}, dict(adapter.limits)
    if BROWSER_LIMITS in device.features:
        limits["max-compute-workgroup-storage-size"] = device.shared_bytes
        limits["max-compute-invocations-per-workgroup"] = device.group_threads
        limits["max-storage-buffer-binding-size"] = device.binding_bytes
    else:
        wanted |= {"subgroup", "subgroups", "shader-f16", _DAWN_MATRICES}
    features = sorted(wanted & set(adapter.features))
    opened = adapter.request_device_sync(required_features=features, required_limits=limits)
    tick_ns = (
        None if "timestamp-query" not in features else 1.0 if engine == "dawn" else _wgpu_tick_ns(opened)
    )
    return Opened(opened, engine == "dawn", tick_ns)


def _wgpu_tick_ns(opened: Any) -> float | None:
    """wgpu gives raw ticks, and only its C interface has their length."""
    try:
        library = import_module("wgpu.backends.wgpu_native._ffi").lib
        return float(library.wgpuQueueGetTimestampPeriod(opened.queue._internal)) or None
    except (ImportError, AttributeError):
        return None


def _devices(engine: str) -> list[Device]:
    adapters = _adapters(engine)
    if not adapters:
        raise UnsupportedError(_NO_ADAPTER.format(engine))
    return [_described(adapter, index, engine) for index, adapter in enumerate(adapters)]


@cache
def _package(engine: str) -> Any:
    try:
        package = import_module("wgpudawn" if engine == "dawn" else "wgpu")
    except ImportError:
        raise UnsupportedError(_NO_PACKAGE[engine]) from None
    logging.getLogger(package.__name__).setLevel(logging.CRITICAL)  # Errors are raised as well.
    if engine == "dawn":
        with suppress(RuntimeError):  # The program started Dawn itself, and its settings stand.
            _dawn_extras().set_instance_extras(
                enable_toggles=_DAWN_TOGGLES, disable_toggles=["timestamp_quantization"]
            )
    return package


def _dawn_extras() -> Any:
    return import_module("wgpudawn.backends.dawn.extras")


@contextmanager
def _without_dawns_remarks() -> Iterator[None]:
    """Dawn writes to descriptor 2 of each limit that it lowers, and has no setting for that."""
    with TemporaryFile() as held:
        real = os.dup(2)
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(real, 2)
            os.close(real)
            held.seek(0)
            os.write(2, b"".join(line for line in held if b" artificially reduced " not in line))


def _load_tritons_library() -> None:
    """Mesa's OpenGL makes its own LLVM global, and a Triton that is loaded after that crashes the process."""
    if (triton := find_spec("triton")) and triton.origin:
        for library in Path(triton.origin).parent.glob("_C/libtriton*.so"):
            with suppress(OSError):
                ctypes.CDLL(str(library))


@cache
def _adapters(engine: str) -> list[Any]:
    _load_tritons_library()
    with _without_dawns_remarks() if engine == "dawn" else nullcontext():
        found = _package(engine).gpu.enumerate_adapters_sync()
    # OpenGL lists the same hardware again, with less of it.
    native = [a for a in found if a.info["backend_type"] in ("Vulkan", "Metal", "D3D12")]
    fallbacks = [a for a in found if a.info["backend_type"] in ("OpenGL", "OpenGLES", "D3D11")]
    better = [a for a in fallbacks if all(_KINDS.index(_kind(a)) < _KINDS.index(_kind(n)) for n in native)]
    return sorted(native + better, key=lambda adapter: _KINDS.index(_kind(adapter)))


def _kind(adapter: Any) -> str:
    kind = adapter.info["adapter_type"].lower()
    return str(kind) if kind in _KINDS else "unknown"


def _described(adapter: Any, index: int, engine: str) -> Device:
    info, limits, kind = adapter.info, adapter.limits, _kind(adapter)
    features = [PACKED_DOT]
    if {"subgroup", "subgroups"} & set(adapter.features):
        features.append(SUBGROUPS)
    if _DAWN_MATRICES in adapter.features:
        features += [shape.feature for shape in _matrix_shapes(adapter)]
    binding_bytes = min(
        limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], _MOST_BINDING_BYTES
    )
    return Device(
        backend="webgpu",
        index=index,
        name=info["device"] + " (software adapter)" * (kind == "cpu"),
        architecture=f"{info['backend_type']} on {engine}",
        driver=info["description"],
        compiler=f"{engine} {_package(engine).__version__}",
        units=_ASSUMED_UNITS[kind],
        memory_bytes=psutil.virtual_memory().total,  # The operands and the reference live on the host.
        shared_bytes=limits["max-compute-workgroup-storage-size"],
        features=tuple(features),
        software=kind == "cpu",
        group_threads=min(
            limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"]
        ),
        binding_bytes=binding_bytes // 16 * 16,
    )


def _matrix_shapes(adapter: Any) -> list[MatrixShape]:
    """The largest for each type. A kernel's layout needs one subgroup size."""
    summed_in = {"i8": "i32", **({"f16": "f32"} if "shader-f16" in adapter.features else {})}
    shapes = [
        MatrixShape(c["component_type"], c["m"], c["n"], c["k"], c["max_subgroup_size"])
        for c in _dawn_extras().get_adapter_properties(adapter).get("subgroup_matrix_configs", ())
        if summed_in.get(c["component_type"]) == c["result_component_type"]
        and c["min_subgroup_size"] == c["max_subgroup_size"]
        and not any(c[side] % 8 for side in "mnk")
    ]
    shapes.sort(key=lambda shape: shape.m * shape.n * shape.k)
    return list({shape.component: shape for shape in shapes}.values())
