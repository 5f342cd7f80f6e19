"""What reaches Triton's C launcher by the direct route and by the public one, with no device."""

from collections import defaultdict
from contextlib import ExitStack
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

import triton
from triton.backends.nvidia import driver

from tilewright.backends.cuda.runtime import triton_versions

STREAM, FUNCTION = 7, 11


class Loaded:
    """A compiled kernel, as if a device had loaded it."""

    function = FUNCTION

    def __init__(self, kernel):
        self.metadata, self.packed_metadata = kernel.metadata, kernel.packed_metadata
        self.run = driver.CudaLauncher(kernel.src, kernel.metadata)

    def __getitem__(self, grid):
        fixed = (FUNCTION, self.packed_metadata, None, None, None)
        return lambda *arguments, stream: self.run(*grid, stream, *fixed, *arguments)


def launches_as_triton_does(kernel, compiled):
    """Over two sets of operands, and the first again."""
    received, addresses = [], count(1 << 40, 1 << 36)

    def record(*arguments):
        *fixed, last = arguments
        received.append((*fixed, list(last) if isinstance(last, tuple | list) else last))

    # Like a C function, a staticmethod can be called but is no Python function.
    native = SimpleNamespace(launch=staticmethod(record), build_signature_metadata=tuple)
    native.fill_tma_descriptor = native.fill_tma_descriptor_tiled = lambda *fields: fields
    stand_ins = {"compile_module_from_src": lambda **_: native, "library_dirs": list, "PyKernelArg": dict}
    with ExitStack() as patches:
        patches.enter_context(patch.multiple(driver, create=True, **stand_ins))
        active = SimpleNamespace(active=SimpleNamespace(utils=native))
        patches.enter_context(patch.object(triton.runtime, "driver", active))
        loaded = Loaded(compiled)
        is_direct = triton_versions.direct_launch(loaded, kernel.grid) is not None
        direct = kernel.step(loaded, lambda: STREAM)
        with patch.object(triton_versions, "TESTED_TRITONS", ()):
            public = kernel.step(loaded, lambda: STREAM)
        first, second = (defaultdict(lambda: next(addresses)) for _ in range(2))
        for bindings in (first, second, first):
            direct(bindings)
            public(bindings)
    is_tested = triton.__version__ in triton_versions.TESTED_TRITONS
    return is_direct == is_tested and received[0::2] == received[1::2] and received[0] != received[2]
