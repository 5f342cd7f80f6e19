"""Triton kernels with their arguments as plain data, and their launch on a GPU or in the interpreter."""

import ctypes
import hashlib
import linecache
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

from tilewright.backends.cuda.runtime.triton_versions import (
    compile_function,
    direct_launch,
    encoded_tensor_map,
    tensor_descriptor,
)

# Addresses by buffer name, and alpha, beta or the diagonal by theirs.
Bindings = dict[str, Any]
Step = Callable[[Bindings], None]

_MOST_TENSOR_MAPS = 256  # Addresses that one parameter remembers.
_TYPE_PREFIXES = {"bf": "bfloat", "fp": "float", "i": "int", "u": "uint"}
_FLOAT8_TYPES = {"fp8e4nv": "float8_e4m3fn", "fp8e5": "float8_e5m2"}


@dataclass(frozen=True)
class Number:
    """A size or a stride; or, where `value` is a name, that scalar of the call."""

    type: str  # As Triton names it.
    value: int | str
    multiple_of: int = 1


@dataclass(frozen=True)
class Address:
    element: str
    buffer: str
    byte_offset: int = 0
    multiple_of: int = 1

    @property
    def type(self) -> str:
        return f"*{self.element}"


@dataclass(frozen=True)
class Descriptor:
    """A matrix as TMA addresses it."""

    start: Address
    shape: tuple[int, int]
    row_stride: int
    block: tuple[int, int]
    swizzle_bytes: int
    multiple_of = 1

    @property
    def type(self) -> str:
        bits = self.start.element.lstrip("bfpiu").partition("e")[0]
        layout = f"NVMMASharedLayout({self.swizzle_bytes}, {bits})"
        return f"tensordesc<{self.start.element}{list(self.block)},{layout}>"

    def at(self, buffer_address: int) -> Any:
        address = buffer_address + self.start.byte_offset
        base = SimpleNamespace(dtype=_torch_type(self.start.element), data_ptr=lambda: address)
        return tensor_descriptor(base, self.shape, self.row_stride, self.block, self.swizzle_bytes)


Parameter = Number | Address | Descriptor


class _TensorMaps(dict[int, Any]):
    """By address. A tensor map holds only that and a layout, so it outlives its tensor safely."""

    def __init__(self, make: Callable[[int], Any]) -> None:
        self._make = make

    def __missing__(self, address: int) -> Any:
        if len(self) >= _MOST_TENSOR_MAPS:
            self.clear()
        made = self[address] = self._make(address)
        return made


@dataclass(frozen=True)
class TritonKernel:
    name: str  # Of the function in the source.
    source: str = field(repr=False)
    grid: tuple[int, int, int]
    options: Mapping[str, object]
    parameters: Mapping[str, Parameter]

    @property
    def signature(self) -> dict[str, tuple[str, int]]:
        return {name: (parameter.type, parameter.multiple_of) for name, parameter in self.parameters.items()}

    def compile(self, architecture: str) -> Any:
        """From Triton's disk cache if it is there. This needs neither the device nor torch."""
        return compile_function(_function(self.source, self.name), self.signature, self.options, architecture)

    def load(self, architecture: str, index: int) -> Step:
        """For the current stream of GPU `index`, which must be the current device now and at each launch."""
        import torch

        key = (index, self.source, *self.signature.values())
        if key not in _loaded:
            _loaded[key] = self.compile(architecture)
        return self.step(_loaded[key], partial(torch._C._cuda_getCurrentRawStream, index))

    def step(self, compiled: Any, stream: Callable[[], int]) -> Step:
        """All that never changes is worked out here, once."""
        direct = direct_launch(compiled, self.grid)
        launch = direct or _public_launch(compiled, self.grid)
        template: list[Any] = []
        addresses, scalars, tensor_maps = [], [], list[tuple[int, str, _TensorMaps]]()
        for parameter in self.parameters.values():
            place = len(template)
            if isinstance(parameter, Number):  # A `match` would be most of what a new row count costs.
                template.append(parameter.value)
                if isinstance(parameter.value, str):
                    scalars.append((place, parameter.value))
            elif isinstance(parameter, Address):
                template.append(None)
                addresses.append((place, parameter.buffer, parameter.byte_offset))
            else:
                make = partial(_encoded, compiled, len(tensor_maps), parameter) if direct else parameter.at
                template += [None, *parameter.shape, parameter.row_stride, 1] if direct else [None]
                tensor_maps.append((place, parameter.start.buffer, _TensorMaps(make)))

        def step(bindings: Bindings) -> None:
            arguments = template.copy()
            for place, buffer, offset in addresses:
                arguments[place] = bindings[buffer] + offset
            for place, buffer, tensor_map in tensor_maps:
                arguments[place] = tensor_map[bindings[buffer]]
            for place, name in scalars:
                arguments[place] = bindings[name]
            launch(stream(), arguments)

        return step

    def interpret(self, bindings: Bindings) -> None:
        import numpy as np

        arguments = [_interpreted(parameter, bindings) for parameter in self.parameters.values()]
        with np.errstate(all="ignore"):
            _function(self.source, self.name)[self.grid](*arguments)


_loaded: dict[object, Any] = {}


@cache
def _function(source: str, name: str) -> Any:
    # Triton reads a function's text through `inspect`, which looks in `linecache`.
    label = f"{name}_{hashlib.sha256(source.encode()).hexdigest()[:32]}"
    linecache.cache[f"{label}.py"] = (len(source), None, source.splitlines(keepends=True), f"{label}.py")
    namespace: dict[str, Any] = {"__name__": label}
    exec(compile(source, f"{label}.py", "exec"), namespace)
    return namespace[name]


def _public_launch(compiled: Any, grid: tuple[int, int, int]) -> Callable[[int, list[Any]], None]:
    run = compiled[grid]
    return lambda stream, arguments: run(*arguments, stream=stream)


def _encoded(compiled: Any, number: int, parameter: Descriptor, buffer_address: int) -> Any:
    return encoded_tensor_map(compiled, number, parameter.at(buffer_address))


@cache
def _torch_type(element: str) -> Any:
    import torch

    prefix = element.rstrip("0123456789")
    return getattr(torch, _FLOAT8_TYPES.get(element) or element.replace(prefix, _TYPE_PREFIXES[prefix]))


def _interpreted(parameter: Parameter, bindings: Bindings) -> Any:
    import torch

    if isinstance(parameter, Number):
        return bindings[parameter.value] if isinstance(parameter.value, str) else parameter.value
    assert isinstance(parameter, Address)
    value, dtype = bindings[parameter.buffer], _torch_type(parameter.element)
    if isinstance(value, float) or not value:  # A scalar that must not be rounded, or an empty tensor.
        return torch.tensor([value], dtype=dtype, device="cpu")
    # The interpreter wants a tensor, and goes by its address alone.
    return torch.frombuffer((ctypes.c_char * 8).from_address(value + parameter.byte_offset), dtype=dtype)
