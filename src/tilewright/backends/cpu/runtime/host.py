"""The processor that this process runs on, and how much of it may be used."""

import ctypes
import math
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from tilewright.backends.cpu.codegen.isa import AMX_REQUEST, ARM_FEATURES, EXTENSIONS, FEATURES
from tilewright.backends.cpu.runtime.pool import MAX_THREADS
from tilewright.kernel.device import Device
from tilewright.problem.errors import InputError

# Where the system does not tell: level 1 data, level 2 and level 3.
_USUAL_CACHES = (32 << 10, 512 << 10, 8 << 20)


def host_device(threads: int | None) -> Device:
    import llvmlite.binding as llvm
    import psutil

    if threads is not None and threads < 1:
        raise InputError(f"threads is {threads}; it must be at least 1")
    return Device(
        backend="cpu",
        index=0,
        name=_processor_name(),
        architecture=llvm.get_host_cpu_name(),
        driver=platform.system(),
        compiler="LLVM " + ".".join(map(str, llvm.llvm_version_info)),
        units=min(threads or MAX_THREADS, usable_processors(), MAX_THREADS),
        memory_bytes=psutil.virtual_memory().total,
        cache_bytes=_cache_sizes(),
        features=features(),
        extensions=extensions(),
    )


def usable_processors(root: Path = Path("/")) -> int:
    """Those in the affinity mask, or fewer under a cgroup's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _control_groups(root, "cpu"):
        limit = _read(group / "cpu.max") or " ".join(
            _read(group / f"cpu.cfs_{name}_us") for name in ("quota", "period")
        )
        with suppress(ValueError):  # No limit reads as "max", or is absent.
            quota, period = map(int, limit.split())
            if quota > 0:
                allowed = min(allowed, math.ceil(quota / period))
    return allowed


def free_memory(root: Path = Path("/")) -> int:
    import psutil

    free: int = psutil.virtual_memory().available
    for group in _control_groups(root, "memory"):
        limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        if limit.isdigit():
            # File pages count as used too, but the kernel drops them under pressure.
            usage = dict(line.split() for line in _read(group / "memory.stat").splitlines())
            free = min(free, int(limit) - int(usage.get("anon") or usage.get("total_rss") or 0))
    return max(free, 0)


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and its ancestors, of version 1 and 2: the limits of each apply."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(path.lstrip("/"))
            yield from (mount / folder for folder in (group, *group.parents))


@cache
def features() -> tuple[str, ...]:
    machine, present = _reported()
    return (machine, *sorted(present & FEATURES))


@cache
def extensions() -> tuple[str, ...]:
    present = _reported()[1] & EXTENSIONS
    if "amx-tile" in present and not _may_use_amx():
        present = {name for name in present if not name.startswith("amx")}
    return tuple(sorted(present))


def _may_use_amx() -> bool:
    """Linux gives a process the tiles only on request, and may refuse."""
    return sys.platform == "linux" and not ctypes.CDLL(None).syscall(*map(ctypes.c_long, AMX_REQUEST))


@cache
def _reported() -> tuple[str, set[str]]:
    import llvmlite.binding as llvm

    machine = llvm.get_process_triple().split("-")[0].replace("arm64", "aarch64")
    present = set()
    with suppress(RuntimeError):  # LLVM cannot tell on every system.
        present = {name for name, enabled in llvm.get_host_cpu_features().items() if enabled}
    if machine == "aarch64":
        listed = _read(Path("/proc/cpuinfo")).split()
        present |= {"neon"} | {
            name
            for name, known in ARM_FEATURES.items()
            if known.cpuinfo in listed or _sysctl(f"hw.optional.arm.{known.sysctl}") == "1"
        }
    return machine, present


@cache
def _processor_name() -> str:
    for line in _read(Path("/proc/cpuinfo")).splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return _sysctl("machdep.cpu.brand_string") or platform.processor() or platform.machine()


@cache
def _cache_sizes() -> tuple[int, ...]:
    sizes = dict(enumerate(_USUAL_CACHES, start=1))
    for index in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        if _read(index / "type") != "Instruction":
            with suppress(ValueError):
                sizes[int(_read(index / "level"))] = int(_read(index / "size").removesuffix("K")) << 10
    for level, name in enumerate(("l1dcachesize", "l2cachesize", "l3cachesize"), start=1):
        with suppress(ValueError):
            sizes[level] = int(_sysctl(f"hw.{name}"))
    return tuple(sizes[level] or usual for level, usual in enumerate(_USUAL_CACHES, start=1))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _sysctl(name: str) -> str:
    if sys.platform == "darwin":
        with suppress(OSError):
            return subprocess.run(["sysctl", "-n", name], capture_output=True, text=True).stdout.strip()
    return ""
