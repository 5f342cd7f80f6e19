"""What every race against PyTorch has: made-up tensors, PyTorch's plain modes, and a clock."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

import torch
from torch import Tensor

from tilewright.backends import backend_named
from tilewright.kernel.device import Device
from tilewright.kernel.measuring import Call
from tilewright.problem.signature import Layout
from tilewright.torch.device_clock import device_times_us
from tilewright.torch.host_clock import host_times_us, threaded_op

RIVAL = "PyTorch"
# On a thread that races, PyTorch's operators must stay PyTorch's, even where `enable` has replaced them.
IS_RACING = ContextVar("is_racing", default=False)


class Racetrack:
    def __init__(self, place: torch.device, device: Device, captured: bool) -> None:
        self._place, self._device, self._captured = place, device, captured
        # The model's own stream of numbers stays as it is.
        self._random = torch.Generator(place).manual_seed(0)

    @contextmanager
    def _racing(self) -> Iterator[None]:
        token = IS_RACING.set(True)
        try:
            with (
                torch.cuda.device(self._place) if self._place.type == "cuda" else nullcontext(),
                torch.inference_mode(False),
                torch.no_grad(),
                torch.autocast(self._place.type, enabled=False),
            ):
                yield
        finally:
            IS_RACING.reset(token)

    def _timed(self, contenders: Sequence[Sequence[Call]]) -> list[float]:
        if backend_named(self._device.backend).runs_on_host:
            # In a model, PyTorch's threads have work between any two products.
            return host_times_us(contenders, threaded_op())
        host_us = host_times_us(contenders)
        device_us = device_times_us(contenders, host_us)
        if self._captured:
            return device_us
        # Either the host or the device may hold a model up, so a gain on one must cover a loss on the other.
        return [sum(both) for both in zip(device_us, host_us, strict=True)]

    def _tensor(self, layout: Layout) -> Tensor:
        flat = self._memory(layout)
        if flat.is_complex() or (flat.is_floating_point() and flat.itemsize > 1):
            flat.uniform_(-1, 1, generator=self._random)
        return laid_out(flat, layout)

    def _memory(self, layout: Layout) -> Tensor:
        offset, dtype = 0 if layout.aligned else 1, getattr(torch, layout.dtype.name)
        return torch.zeros(layout.span + offset, dtype=dtype, device=self._place)[offset:]


def laid_out(memory: Tensor, layout: Layout) -> Tensor:
    # An axis of one element may have any stride, but PyTorch's kernels look for the usual one.
    usual = Layout.dense(layout.dtype, layout.shape).strides
    axes = zip(layout.shape, layout.strides, usual, strict=True)
    return memory.detach().as_strided(layout.shape, [own if n > 1 else dense for n, own, dense in axes])
