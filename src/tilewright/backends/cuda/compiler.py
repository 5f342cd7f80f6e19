"""Compiles one kernel for a device's architecture. Needs neither the device nor torch."""

import hashlib
import importlib.util
import sys
from typing import Any

from tilewright.backends.cuda.program import Argument, Launch, Pointer, Size, TensorMap, Value
from tilewright.backends.cuda.rendering import Rendered
from tilewright.kernel.cache import cache_folder, write_atomically
from tilewright.kernel.device import Device
from tilewright.problem.dtypes import DType


def import_kernel(launch: Launch, rendered: Rendered) -> Any:
    """Triton reads a function's source from its file, so the source goes to the cache first."""
    name = f"{launch.kernel}_{hashlib.sha256(rendered.source.encode()).hexdigest()[:32]}"
    if name not in sys.modules:
        path = cache_folder("cuda") / f"{name}.py"
        if not path.is_file() or path.read_bytes() != rendered.source.encode():
            write_atomically(path, rendered.source.encode())
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        module = importlib.util.module_from_spec(spec)
        exec(compile(rendered.source, path, "exec"), vars(module))
        sys.modules[name] = module
    return getattr(sys.modules[name], launch.kernel)


def signature_of(launch: Launch, rendered: Rendered) -> tuple[tuple[str, str, int], ...]:
    """Each parameter's name, its Triton type, and what its value is a multiple of."""
    return tuple(
        (name, _triton_type(argument, launch.wide), _multiple_of(argument))
        for name, argument in rendered.parameters.items()
    )


def compile_kernel(launch: Launch, rendered: Rendered, device: Device) -> Any:
    """The compiled kernel, from Triton's disk cache if it is there."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource
    from triton.experimental.gluon._runtime import GluonASTSource

    signature = signature_of(launch, rendered)
    source = (GluonASTSource if launch.gluon else ASTSource)(
        import_kernel(launch, rendered),
        {name: kind for name, kind, _ in signature},
        attrs={(i,): [["tt.divisibility", by]] for i, (_, _, by) in enumerate(signature) if by > 1},
    )
    architecture = device.architecture
    options: dict[str, object] = {"num_warps": launch.warps, "num_stages": launch.stages}
    if architecture.startswith("sm_"):
        target = GPUTarget("cuda", int(architecture.removeprefix("sm_")), 32)
        options |= {"launch_pdl": launch.follows, "maxnreg": launch.most_registers}
    else:
        target = GPUTarget("hip", architecture, 64 if architecture.startswith("gfx9") else 32)
    return triton.compile(source, target=target, options=options)


def build_launcher(compiled: Any) -> None:
    """Triton builds a C launcher for each signature on first use. This caches it ahead of time."""
    from triton.backends.nvidia.driver import CudaLauncher

    CudaLauncher(compiled.src, compiled.metadata)


def _element_type(dtype: DType) -> str:
    prefix = "bf" if dtype.name == "bfloat16" else {"float": "fp", "signed": "i"}.get(dtype.kind, "u")
    return f"{prefix}{8 * dtype.size}"


def _triton_type(argument: Argument, wide: bool) -> str:
    match argument:
        case Pointer(dtype=dtype) | Value(held_as=DType() as dtype):
            return f"*{_element_type(dtype)}"
        case Value(dtype=dtype):
            return _element_type(dtype)
        case TensorMap(start=start, block=block):
            layout = f"NVMMASharedLayout({argument.swizzle_bytes}, {8 * start.dtype.size})"
            return f"tensordesc<{_element_type(start.dtype)}{list(block)},{layout}>"
    return "i64" if wide else "i32"


def _multiple_of(argument: Argument) -> int:
    if isinstance(argument, Pointer):
        return 16 if argument.aligned else 1
    return argument.multiple_of if isinstance(argument, Size) else 1
