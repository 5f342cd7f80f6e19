"""Runs a program on the current stream, or in Triton's interpreter."""

from collections.abc import Mapping

import torch

from tilewright.backends.cuda.codegen.program import Program, Value
from tilewright.backends.cuda.codegen.rendering import triton_kernel
from tilewright.backends.cuda.runtime.kernels import Bindings, Step
from tilewright.kernel.calling import Held
from tilewright.kernel.device import Device
from tilewright.problem.dtypes import DType


def torch_device(device: Device) -> torch.device:
    return torch.device("cpu") if device.emulated else torch.device("cuda", device.index)


class Runner:
    def __init__(self, program: Program, device: Device) -> None:
        self._program = program
        self._device = device
        self._place = torch_device(device)
        self._values = dict.fromkeys(
            name
            for launch in program.launches
            for name, argument in launch.arguments.items()
            if isinstance(argument, Value)
        )
        # Steps by which values arrive as device tensors, and of what type.
        self._variants: dict[tuple[tuple[str, DType], ...], list[Step]] = {}
        if not device.emulated:
            with torch.cuda.device(device.index):
                self._variants[()] = self._steps({})

    def __call__(self, bindings: Bindings) -> None:
        if not self._device.emulated and torch._C._cuda_getDevice() != self._device.index:
            with torch.cuda.device(self._device.index):
                return self(bindings)
        held: tuple[tuple[str, DType], ...] = ()
        for name in self._values:
            if type(value := bindings[name]) is Held:
                held += ((name, value.dtype),)
                bindings = bindings | {name: value.address}
        if held not in self._variants:
            self._variants[held] = self._steps(dict(held))
        if size := self._program.workspace_bytes:
            # torch's allocator keeps this private to the stream, and to a graph that is being captured.
            workspace = torch.empty(size, dtype=torch.uint8, device=self._place)
            bindings["workspace"] = workspace.data_ptr()
        for step in self._variants[held]:
            step(bindings)
        return None

    def _steps(self, held: Mapping[str, DType]) -> list[Step]:
        device = self._device
        kernels = [triton_kernel(launch.holding(held), device) for launch in self._program.launches]
        return [
            k.interpret if device.emulated else k.load(device.architecture, device.index) for k in kernels
        ]
