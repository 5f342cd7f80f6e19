"""The back ends by name. Each is imported when first used."""

from contextlib import suppress
from functools import cache
from importlib import import_module

from tilewright.kernel.backend import Backend
from tilewright.kernel.device import Device
from tilewright.problem.errors import InputError, UnsupportedError

BACKEND_NAMES = ("cuda", "webgpu", "cpu")  # In the order that `auto` prefers them.


@cache
def backend_named(name: str) -> Backend:
    if name not in BACKEND_NAMES:
        raise InputError(f"unknown back end {name!r}; the back ends are {', '.join(BACKEND_NAMES)}")
    backend: Backend = import_module(f"{__name__}.{name}.backend").BACKEND
    return backend


def unit_of(name: str) -> str | None:
    """The name may come from a file that a later release wrote."""
    return backend_named(name).unit if name in BACKEND_NAMES else None


def backend_for(gpu: int | None) -> str:
    """The one that runs where data is: on that GPU, or on the host."""
    return "cpu" if gpu is None else "cuda"


def find_device(backend: str = "auto", index: int = 0, threads: int | None = None) -> Device:
    devices = _best_devices(threads) if backend == "auto" else backend_named(backend).devices(threads)
    if not 0 <= index < len(devices):
        raise InputError(f"{devices[0].backend} has no device {index}; see `tilewright devices`")
    return devices[index]


def _best_devices(threads: int | None) -> list[Device]:
    for name in BACKEND_NAMES[:-1]:
        with suppress(UnsupportedError):
            devices = backend_named(name).devices(threads)
            if not (devices[0].emulated or devices[0].software):
                return devices
    return backend_named(BACKEND_NAMES[-1]).devices(threads)
