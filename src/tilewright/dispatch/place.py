"""Where a call runs: a device, with the kind of array that its kernels take."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from tilewright.backends import backend_named
from tilewright.dispatch.arrays import addressable, as_numpy, as_tensor, is_addressable, numpy_dtype
from tilewright.dispatch.choice import most_frugal
from tilewright.dispatch.forms import is_tensor
from tilewright.kernel.calling import Array
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.problem.problem import Problem
from tilewright.problem.signature import Layout

Launch = Callable[..., None]


class Place:
    """A device whose kernels take NumPy arrays."""

    torch_device: Any = None

    def __init__(self, device: Device) -> None:
        self.device = device
        self.backend = backend_named(device.backend)

    def adopt(self, array: Array) -> Array:
        """The array as kernels take it: a view if possible, or else a copy."""
        return as_numpy(addressable(array))

    def can_write(self, out: Array) -> bool:
        """Whether `adopt` gives a view."""
        return is_addressable(out) and (not is_tensor(out) or out.is_cpu)

    def constant(self, values: Array) -> Array:
        """For a NumPy array made from Python numbers."""
        return values

    def allocator(self, layout: Layout) -> Callable[[], Array]:
        return partial(np.empty, layout.shape, numpy_dtype(layout.dtype))

    def selected(self) -> AbstractContextManager[object]:
        """Makes this the thread's current device."""
        return nullcontext()

    def load(self, problem: Problem, candidate: Candidate) -> Launch:
        return self.backend.load(problem, candidate, self.device)

    def load_with_fallback(self, problem: Problem, candidate: Candidate) -> Launch:
        """A kernel that still gives its result when its workspace cannot be allocated."""
        return self.load(problem, candidate)


class TorchPlace(Place):
    """A device whose kernels take torch tensors."""

    def __init__(self, device: Device) -> None:
        import torch

        super().__init__(device)
        backend: Any = self.backend
        self._torch = torch
        self.torch_device = backend.torch_device(device)

    def adopt(self, array: Array) -> Array:
        return as_tensor(addressable(array), self.torch_device)

    def can_write(self, out: Array) -> bool:
        return is_addressable(out) and is_tensor(out) and out.device == self.torch_device

    def constant(self, values: Array) -> Array:
        if values.ndim:
            return self.adopt(values)
        # A fill can be captured in a graph, and a copy from the host cannot.
        dtype = getattr(self._torch, values.dtype.name)
        return self._torch.full((), values.item(), dtype=dtype, device=self.torch_device)

    def allocator(self, layout: Layout) -> Callable[[], Array]:
        dtype = getattr(self._torch, layout.dtype.name)
        return partial(self._torch.empty, layout.shape, dtype=dtype, device=self.torch_device)

    def selected(self) -> AbstractContextManager[object]:
        return nullcontext() if self.device.emulated else self._torch.cuda.device(self.torch_device)

    def load_with_fallback(self, problem: Problem, candidate: Candidate) -> Launch:
        kernel = self.load(problem, candidate)
        if not self.backend.workspace_bytes(problem, candidate, self.device):
            return kernel
        fallback: Launch | None = None

        def launch(*arguments: Any) -> None:
            nonlocal fallback
            try:
                return kernel(*arguments)
            except self._torch.OutOfMemoryError:
                pass  # Leaving the handler frees the part of the workspace that its traceback holds.
            fallback = fallback or self.load(problem, most_frugal(self.backend, problem, self.device))
            return fallback(*arguments)

        return launch


def place_on(device: Device) -> Place:
    return TorchPlace(device) if device.backend == "cuda" else Place(device)
