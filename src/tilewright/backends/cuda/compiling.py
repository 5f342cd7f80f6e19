"""Compiling a program ahead of its first launch. Only `compile_together` needs the device."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from tilewright.backends.cuda.codegen.program import Program
from tilewright.backends.cuda.codegen.rendering import triton_kernel
from tilewright.backends.cuda.runtime.kernels import TritonKernel
from tilewright.backends.cuda.runtime.triton_versions import TESTED_TRITONS, build_launcher, start_driver
from tilewright.kernel.device import Device


def compile_program(program: Program, device: Device) -> None:
    for launch in () if device.emulated else program.launches:
        build_launcher(triton_kernel(launch, device).compile(device.architecture))


def compile_together(programs: Iterable[Program], device: Device) -> None:
    """Triton's passes, ptxas and the C compiler all run without the GIL. An error shows on loading."""

    def compile_kernel(kernel: TritonKernel) -> None:
        build_launcher(kernel.compile(device.architecture))

    kernels = [
        triton_kernel(launch, device) for x in programs for launch in x.launches if not device.emulated
    ]
    if kernels:
        start_driver()
    with ThreadPoolExecutor() as threads:
        for kernel in {(x.source, *x.signature.values()): x for x in kernels}.values():
            threads.submit(compile_kernel, kernel)


def compiles(program: Program, device: Device) -> bool:
    """Taken on trust, except with a Triton that was not tested."""
    if not device.compiler or device.compiler.removeprefix("triton ") in TESTED_TRITONS:
        return True
    try:
        compile_program(program, device)
    except Exception:
        return False
    return True
