"""What reaches Triton's C launcher by our route and by Triton's own, with no device."""

from collections import defaultdict
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

import triton
from triton.backends.nvidia import driver

from tilewright.backends.cuda.launcher import launching_step
from tilewright.backends.cuda.program import Pointer, Size, TensorMap
from tilewright.backends.cuda.rendering import render

STREAM, FUNCTION = 7, 11


def at(address):
    return SimpleNamespace(data_ptr=lambda: address)


def for_triton(name, argument, bindings):
    match argument:
        case Pointer():
            return bindings[argument.buffer].data_ptr() + argument.byte_offset
        case TensorMap():
            base, strides = at(for_triton(name, argument.start, bindings)), (argument.row_stride, 1)
            return SimpleNamespace(base=base, shape=argument.shape, strides=strides, padding="zero")
    return argument.value if isinstance(argument, Size) else bindings[name]


def launches_as_triton_does(launch, kernel):
    triton.set_allocator(lambda *request: request)
    return all(_arguments_agree(launch, kernel, scratch_bytes) for scratch_bytes in (0, 64))


def _arguments_agree(launch, kernel, scratch_bytes):
    """Over two sets of operands, and the first again."""
    received, parameters, addresses = [], render(launch).parameters, count(1 << 40, 1 << 36)
    # Like a C function, a staticmethod can be called but is no Python function.
    module = SimpleNamespace(launch=staticmethod(lambda *arguments: received.append(arguments)))
    encoder = SimpleNamespace(utils=SimpleNamespace(fill_tma_descriptor=lambda *fields: fields))
    with (
        patch.multiple(driver, compile_module_from_src=lambda **_: module, library_dirs=list),
        patch.object(triton.runtime, "driver", SimpleNamespace(active=encoder)),
    ):
        run, packed = driver.CudaLauncher(kernel.src, kernel.metadata), kernel.packed_metadata
        run.global_scratch_size = scratch_bytes
        loaded = SimpleNamespace(run=run, function=FUNCTION, metadata=kernel.metadata, packed_metadata=packed)
        step = launching_step(loaded, launch.grid, parameters, lambda: STREAM)
        first, second = (defaultdict(lambda: at(next(addresses))) for _ in range(2))
        for bindings in (first, second, first):
            step(bindings)
            values = [for_triton(*entry, bindings) for entry in parameters.items()]
            run(*launch.grid, STREAM, FUNCTION, packed, None, None, None, *values)
    return received[0::2] == received[1::2] and received[0] != received[2]
