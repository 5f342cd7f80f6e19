"""Runs a program on torch tensors: on the current stream, or in Triton's interpreter."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from tilewright.backends.cuda.compiler import compile_kernel, import_kernel, signature_of
from tilewright.backends.cuda.launcher import Bindings, Step, launching_step
from tilewright.backends.cuda.program import Argument, Launch, Pointer, Program, Size, Value
from tilewright.backends.cuda.rendering import render
from tilewright.kernel.device import Device
from tilewright.problem.dtypes import DType, dtype_named

_loaded: dict[object, Any] = {}


def torch_device(device: Device) -> torch.device:
    return torch.device("cpu") if device.emulated else torch.device("cuda", device.index)


def torch_dtype(dtype: DType) -> torch.dtype:
    named: torch.dtype = getattr(torch, dtype.name)
    return named


def dtype_of(tensor: torch.Tensor) -> DType:
    return dtype_named(str(tensor.dtype).removeprefix("torch."))


class Runner:
    def __init__(self, program: Program, device: Device) -> None:
        self._program = program
        self._device = device
        self._place = torch_device(device)
        self._values = {
            name: argument.dtype
            for launch in program.launches
            for name, argument in launch.arguments.items()
            if isinstance(argument, Value)
        }
        # Steps by which values arrive as device tensors, and of what type.
        self._variants: dict[tuple[tuple[str, DType], ...], list[Step]] = {}
        if not device.emulated:
            with torch.cuda.device(device.index):
                self._variants[()] = self._steps({})

    def __call__(self, bindings: Bindings) -> None:
        if self._device.emulated:
            # The interpreter would round a Python float to float32.
            for name, dtype in self._values.items():
                if not isinstance(bindings[name], torch.Tensor):
                    bindings[name] = torch.tensor(bindings[name], dtype=torch_dtype(dtype))
        elif torch._C._cuda_getDevice() != self._device.index:
            with torch.cuda.device(self._device.index):
                return self(bindings)
        held: tuple[tuple[str, DType], ...] = ()
        for name in self._values:
            if hasattr(bindings[name], "data_ptr"):
                held += ((name, dtype_of(bindings[name])),)
        if held not in self._variants:
            self._variants[held] = self._steps(dict(held))
        if size := self._program.workspace_bytes:
            # torch's allocator keeps this private to the stream, and to a graph that is being captured.
            bindings["workspace"] = torch.empty(size, dtype=torch.uint8, device=self._place)
        for step in self._variants[held]:
            step(bindings)
        return None

    def _steps(self, held: Mapping[str, DType]) -> list[Step]:
        make = _interpreted_step if self._device.emulated else _compiled_step
        return [make(launch.holding(held), self._device) for launch in self._program.launches]


def _compiled_step(launch: Launch, device: Device) -> Step:
    rendered = render(launch)
    key = (device.index, rendered.source, signature_of(launch, rendered))
    if key not in _loaded:
        _loaded[key] = compile_kernel(launch, rendered, device)
    stream = partial(torch._C._cuda_getCurrentRawStream, device.index)
    return launching_step(_loaded[key], launch.grid, rendered.parameters, stream)


def _interpreted_step(launch: Launch, device: Device) -> Step:
    rendered = render(launch)
    kernel = import_kernel(launch, rendered)

    def value(name: str, argument: Argument, bindings: Bindings) -> Any:
        if not isinstance(argument, Pointer):
            return argument.value if isinstance(argument, Size) else bindings[name]
        tensor = bindings[argument.buffer]
        first = (
            tensor.storage_offset() * tensor.element_size() + argument.byte_offset
        ) // argument.dtype.size
        view = torch.empty(0, dtype=torch_dtype(argument.dtype))
        return view.set_(tensor.untyped_storage(), first, (min(tensor.numel(), 1),), (1,))

    def step(bindings: Bindings) -> None:
        with np.errstate(all="ignore"):
            kernel[launch.grid](*(value(*entry, bindings) for entry in rendered.parameters.items()))

    return step
