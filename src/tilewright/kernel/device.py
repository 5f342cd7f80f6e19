"""The description of a device: plain data, so that source can be generated where the device is absent."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Device:
    backend: str
    index: int
    name: str
    architecture: str  # Such as sm_90, gfx942 or znver4.
    driver: str
    compiler: str
    units: int  # Multiprocessors of a GPU, or the threads that a CPU kernel may use.
    memory_bytes: int
    cache_bytes: tuple[int, ...] = ()  # Innermost first.
    shared_bytes: int = 0  # The most that one thread block may use.
    features: tuple[str, ...] = ()
    emulated: bool = False  # Results are right, and times mean nothing.
    software: bool = False  # A GPU's interface that runs on the processor: slow, but its times are real.
    group_threads: int = 0  # The most in one thread block, where devices differ in that.
    binding_bytes: int = 0  # The most of a buffer that a kernel can address, where that is limited.
    # Features that only add kernels. They are no part of a library's key, so its winners outlive a new one.
    extensions: tuple[str, ...] = ()
