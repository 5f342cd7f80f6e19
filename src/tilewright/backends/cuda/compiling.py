"""Compiling a program ahead of its first launch. This needs neither the device nor torch."""

from tilewright.backends.cuda.codegen.program import Program
from tilewright.backends.cuda.codegen.rendering import triton_kernel
from tilewright.backends.cuda.runtime.triton_versions import TESTED_TRITONS, build_launcher
from tilewright.kernel.device import Device


def compile_program(program: Program, device: Device) -> None:
    for launch in () if device.emulated else program.launches:
        build_launcher(triton_kernel(launch, device).compile(device.architecture))


def compiles(program: Program, device: Device) -> bool:
    """Taken on trust, except with a Triton that was not tested."""
    if not device.compiler or device.compiler.removeprefix("triton ") in TESTED_TRITONS:
        return True
    try:
        compile_program(program, device)
    except Exception:
        return False
    return True
