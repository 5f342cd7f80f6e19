"""All that depends on Triton's version."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from inspect import getclosurevars, isfunction
from typing import Any

# The releases on which every family compiles, and on which `direct_launch` has run on a GPU.
TESTED_TRITONS = ("3.6.0", "3.7.1", "3.8.0", "3.9.0")

# How a Gluon source finds the functions that have been renamed.
GLUON_NAMES = {
    "barrier": 'gl.barrier if hasattr(gl, "barrier") else gl.thread_barrier',
    "tma_load": 'tma.async_load if hasattr(tma, "async_load") else tma.async_copy_global_to_shared',
    "tma_store": 'tma.async_store if hasattr(tma, "async_store") else tma.async_copy_shared_to_global',
}


def triton_version() -> str:
    import triton

    return str(triton.__version__)


def compile_function(
    function: Any, signature: Mapping[str, tuple[str, int]], options: Mapping[str, object], architecture: str
) -> Any:
    """With the given type and divisor for each parameter, where `function[grid]` would guess from values."""
    import triton
    from triton.backends.compiler import GPUTarget

    if function.is_gluon():
        from triton.experimental.gluon._runtime import GluonASTSource as Source
    else:
        from triton.compiler import ASTSource as Source
    divisors = enumerate(divisor for _, divisor in signature.values())
    source = Source(
        function,
        {name: kind for name, (kind, _) in signature.items()},
        attrs={(index,): [["tt.divisibility", divisor]] for index, divisor in divisors if divisor > 1},
    )
    if architecture.startswith("sm_"):
        target = GPUTarget("cuda", int(architecture.removeprefix("sm_")), 32)
    else:
        target = GPUTarget("hip", architecture, 64 if architecture.startswith("gfx9") else 32)
    return triton.compile(source, target=target, options=dict(options))


def start_driver() -> None:
    """A launcher of Triton 3.6 that is built before the driver has started refuses every tensor map."""
    import triton

    triton.runtime.driver.active.get_current_target()


def build_launcher(compiled: Any) -> None:
    """Triton 3.6 builds a C launcher for each signature on first use. This caches it ahead of time."""
    if triton_version() == "3.6.0" and compiled.metadata.target.backend == "cuda":
        from triton.backends.nvidia.driver import CudaLauncher

        CudaLauncher(compiled.src, compiled.metadata)


def tensor_descriptor(
    base: Any, shape: Sequence[int], row_stride: int, block: Sequence[int], swizzle: int
) -> Any:
    """A tensor map, as the public launch takes it. `base` has a tensor's `dtype` and `data_ptr`."""
    return _describer(swizzle, 8 * base.dtype.itemsize)(base, list(shape), [row_stride, 1], list(block))


@cache
def _describer(swizzle: int, bits: int) -> Callable[..., Any]:
    from triton.experimental.gluon.language import NVMMASharedLayout
    from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

    return partial(TensorDescriptor, layout=NVMMASharedLayout(swizzle, bits))


def direct_launch(compiled: Any, grid: tuple[int, int, int]) -> Callable[[int, list[Any]], None] | None:
    """Triton's C function, given a stream and the arguments; None where only the public launch will do.

    The public launch walks the arguments and encodes each tensor map every time, which takes longer than
    launching. Here a tensor map is an `encoded_tensor_map`, followed by its shape and its strides.
    """
    import triton

    if triton_version() not in TESTED_TRITONS or compiled.metadata.target.backend != "cuda":
        return None
    run = compiled.run  # Reading this loads the binary, and so sets `function`.
    if run.global_scratch_size or run.profile_scratch_size or getattr(run, "gsan_enabled", False):
        return None  # Triton's profiler and sanitisers add arguments of their own.
    (x, y, z), handle = grid, (compiled.function, run.launch_cooperative_grid, run.launch_pdl)
    no_scratch, metadata = (None, None), (compiled.packed_metadata, None, None, None)
    if triton_version() == "3.6.0":
        launch = _unwrapped(run.launch)
        fixed = (*handle, *no_scratch, *metadata)
        return lambda stream, arguments: launch(x, y, z, stream, *fixed, *arguments)
    launch = triton.runtime.driver.active.utils.launch
    described = (*handle, *metadata, *no_scratch, run.arg_annotations, run.kernel_signature)
    return lambda stream, arguments: launch(x, y, z, stream, *described, arguments)


@cache
def _unwrapped(launch: Any) -> Any:
    """Triton 3.6 wraps the C function in a Python one if the kernel has tensor maps."""
    return getclosurevars(launch).nonlocals["launcher"] if isfunction(launch) else launch


def encoded_tensor_map(compiled: Any, number: int, descriptor: Any) -> Any:
    """For `direct_launch`. The kernel's tensor maps are numbered from 0."""
    from triton.backends.nvidia.driver import make_tensordesc_arg

    unused = () if triton_version() in ("3.6.0", "3.7.1") else (None,)
    return make_tensordesc_arg(descriptor, compiled.metadata.tensordesc_meta[number], *unused)[0]
