"""Launches a compiled kernel through Triton's C function, with all that never changes worked out once.

Triton's Python around that function walks the arguments and encodes each tensor map on every launch, which
takes longer than the launch does.
"""

from collections.abc import Callable, Mapping
from copy import copy
from functools import lru_cache
from inspect import getclosurevars, isfunction
from types import SimpleNamespace
from typing import Any

from tilewright.backends.cuda.program import Argument, Pointer, Size, TensorMap

# Tensors by buffer name, and alpha, beta or the diagonal by theirs.
Bindings = dict[str, Any]
Step = Callable[[Bindings], None]

_STREAM = 3  # Its place among the arguments, after the grid.
_MOST_TENSOR_MAPS = 256  # Addresses that one argument remembers.


def launching_step(
    compiled: Any, grid: tuple[int, int, int], parameters: Mapping[str, Argument], stream: Callable[[], int]
) -> Step:
    launch, options = _entry_point(compiled.run)  # Reading `run` loads the binary, and so sets `function`.
    template = [*grid, None, compiled.function, *options, compiled.packed_metadata, None, None, None]
    layouts = iter(getattr(compiled.metadata, "tensordesc_meta", None) or ())
    pointers, tensor_maps, values = [], [], []
    for name, argument in parameters.items():
        place = len(template)
        template.append(None)
        match argument:
            case Size(value=value):
                template[place] = value
            case Pointer(buffer=buffer, byte_offset=offset):
                pointers.append((place, buffer, offset))
            case TensorMap(start=start, shape=shape, row_stride=row_stride):
                tensor_maps.append((place, start.buffer, _tensor_map_encoder(argument, next(layouts))))
                template += [*shape, row_stride, 1]
            case _:
                values.append((place, name))

    def step(bindings: Bindings) -> None:
        arguments = template.copy()
        arguments[_STREAM] = stream()
        for place, buffer, offset in pointers:
            arguments[place] = bindings[buffer].data_ptr() + offset
        for place, buffer, encode in tensor_maps:
            arguments[place] = encode(bindings[buffer].data_ptr())
        for place, name in values:
            arguments[place] = bindings[name]
        launch(*arguments)

    return step


def _entry_point(run: Any) -> tuple[Callable[..., None], tuple[object, ...]]:
    """What to call, and the options that it takes after the kernel's handle."""
    if not hasattr(run, "launch_pdl"):  # AMD's, whose kernels have no tensor maps.
        return run, ()
    # Triton wraps the C function in a Python one if the kernel has tensor maps.
    launch = getclosurevars(run.launch).nonlocals["launcher"] if isfunction(run.launch) else run.launch
    if run.global_scratch_size or run.profile_scratch_size:  # As under Triton's profiler.
        allocating = copy(run)
        allocating.launch = launch
        return allocating, ()
    return launch, (run.launch_cooperative_grid, run.launch_pdl, None, None)


def _tensor_map_encoder(argument: TensorMap, layout: Mapping[str, object]) -> Callable[[int], object]:
    """A tensor map holds no more than an address and a layout, so it outlives the tensor safely."""
    from triton.backends.nvidia.driver import make_tensordesc_arg

    @lru_cache(_MOST_TENSOR_MAPS)
    def encode(address: int) -> object:
        base = SimpleNamespace(data_ptr=lambda: address + argument.start.byte_offset)
        descriptor = SimpleNamespace(
            base=base, shape=argument.shape, strides=(argument.row_stride, 1), padding="zero"
        )
        return make_tensordesc_arg(descriptor, layout)[0]

    return encode
