"""Runs a program on the current stream, or in Triton's interpreter."""

from collections.abc import Callable, Iterable

import torch

from tilewright.backends.cuda.codegen.program import Program
from tilewright.backends.cuda.codegen.rendering import triton_kernel
from tilewright.backends.cuda.row_ranges import Rendering
from tilewright.backends.cuda.runtime.kernels import Bindings, Step, TritonKernel
from tilewright.kernel.calling import Held
from tilewright.kernel.device import Device
from tilewright.problem.dtypes import DType


def torch_device(device: Device) -> torch.device:
    return torch.device("cpu") if device.emulated else torch.device("cuda", device.index)


class Runner:
    def __init__(self, rendering: Rendering, program: Callable[[], Program], device: Device) -> None:
        """The program is needed again only if a value arrives as a device tensor."""
        self._program, self._device, self._place = program, device, torch_device(device)
        self._values, self._workspace_bytes = rendering.values, rendering.workspace_bytes
        # Steps by which values arrive as device tensors, and of what type.
        self._variants: dict[tuple[tuple[str, DType], ...], list[Step]] = {(): self._steps(rendering.kernels)}

    @classmethod
    def of(cls, program: Program, device: Device) -> "Runner":
        return cls(Rendering.of(program, device), lambda: program, device)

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
            launches = (launch.holding(dict(held)) for launch in self._program().launches)
            self._variants[held] = self._steps(triton_kernel(launch, self._device) for launch in launches)
        if size := self._workspace_bytes:
            # torch's allocator keeps this private to the stream, and to a graph that is being captured.
            workspace = torch.empty(size, dtype=torch.uint8, device=self._place)
            bindings["workspace"] = workspace.data_ptr()
        for step in self._variants[held]:
            step(bindings)
        return None

    def _steps(self, kernels: Iterable[TritonKernel]) -> list[Step]:
        device = self._device
        if device.emulated:
            return [kernel.interpret for kernel in kernels]
        with torch.cuda.device(device.index):
            return [kernel.load(device.architecture, device.index) for kernel in kernels]
