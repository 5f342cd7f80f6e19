"""Finds the GPUs that torch sees, and says what each architecture can do."""

import ctypes
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from tilewright.backends.cuda.runtime.triton_versions import triton_version
from tilewright.kernel.device import Device
from tilewright.problem.errors import UnsupportedError, require

TF32 = "tf32"  # Tensor cores that take TF32.
DEPENDENT_LAUNCH = "dependent-launch"
HOPPER = "tma+wgmma"

# Where `tl.dot` must not be given 8 or 16 bits. Before sm_80 Triton uses no tensor cores, and cannot
# multiply integers. The matrix instructions of MI100 and MI200 take 16-bit subnormals for zero.
WITHOUT_NARROW_DOT = ("sm_60", "sm_61", "sm_70", "sm_72", "sm_75", "gfx908", "gfx90a")


def features_of(architecture: str) -> tuple[str, ...]:
    """The library stores winners under these, so an architecture's features never change."""
    capability = int(architecture.removeprefix("sm_")) if architecture.startswith("sm_") else 0
    present = {TF32: capability >= 80, DEPENDENT_LAUNCH: capability >= 90, HOPPER: capability == 90}
    return tuple(feature for feature, has in present.items() if has)


@cache
def find_devices() -> list[Device]:
    interpreting = os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes")
    # Importing torch takes seconds, so look for a driver first.
    if not interpreting and not _has_driver():
        raise UnsupportedError("no NVIDIA or AMD GPU driver was found")
    require("cuda", "cuda", "torch", "triton")
    import torch

    if interpreting:
        return [_interpreter()]
    if not torch.cuda.is_available():
        raise UnsupportedError(f"torch {torch.__version__} sees no GPU; install a build for your driver")
    return [_describe(index) for index in range(torch.cuda.device_count())]


def _has_driver() -> bool:
    with suppress(OSError):
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
        return True
    return Path("/dev/kfd").exists()


def _interpreter() -> Device:
    import psutil

    return Device(
        "cuda",
        0,
        "Triton interpreter",
        architecture="interpreter",
        driver="none",
        compiler=f"triton {triton_version()}",
        units=2,  # Each program is a Python call, so few large tiles are quickest.
        memory_bytes=psutil.virtual_memory().total,
        cache_bytes=(1 << 25,),
        shared_bytes=1 << 17,
        features=(TF32,),
        emulated=True,
    )


def _describe(index: int) -> Device:
    import torch

    found = torch.cuda.get_device_properties(index)
    if torch.version.hip:
        architecture, driver = found.gcnArchName.split(":")[0], f"ROCm {torch.version.hip}"
    else:
        architecture, driver = f"sm_{found.major}{found.minor}", _nvidia_driver()
    return Device(
        "cuda",
        index,
        found.name,
        architecture=architecture,
        driver=driver,
        compiler=f"triton {triton_version()}",
        units=found.multi_processor_count,
        memory_bytes=found.total_memory,
        cache_bytes=(found.L2_cache_size,),
        shared_bytes=getattr(found, "shared_memory_per_block_optin", 0) or 1 << 16,
        features=features_of(architecture),
    )


def _nvidia_driver() -> str:
    with suppress(OSError):
        management = ctypes.CDLL("libnvidia-ml.so.1")
        text = ctypes.create_string_buffer(80)
        if management.nvmlInit_v2() == 0 and management.nvmlSystemGetDriverVersion(text, len(text)) == 0:
            return text.value.decode()
    version = ctypes.c_int()
    ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return f"CUDA {version.value // 1000}.{version.value % 1000 // 10}"
