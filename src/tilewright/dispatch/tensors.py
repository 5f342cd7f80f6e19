"""torch tensors as arrays.

`numpy()` would bar a tensor's storage from ever being resized, and one from `from_numpy` never can be. So
neither is used on a tensor that the caller holds.
"""

from collections.abc import Callable, Hashable
from functools import cache, lru_cache, partial
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

from tilewright.dispatch.view import ArrayLibrary, View, named_dtype, numpy_dtype
from tilewright.kernel.calling import Array
from tilewright.problem.dtypes import UINT8, DType
from tilewright.problem.errors import InputError
from tilewright.problem.signature import ALIGNMENT, Layout

# Data moves as these types, by element size: both libraries have them, with every operator.
_CARRIERS = {1: "int8", 2: "int16", 4: "int32", 8: "int64", 16: "complex128"}


class TensorError(InputError, RuntimeError):
    """What PyTorch's own operators refuse too, with a RuntimeError."""


def has_own_operators(tensor: Tensor) -> bool:
    """Such a subclass, as DTensor or a quantised weight is, decides what its memory means."""
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


class TorchTensors(ArrayLibrary):
    @staticmethod
    def probe(array: Array) -> tuple[Hashable, int]:
        address = array.data_ptr()
        flags = array.is_conj(), array.is_neg(), _overruns_storage(array)
        return (array.shape, array.stride(), array.device, array.dtype, address % ALIGNMENT, flags), address

    address = staticmethod(Tensor.data_ptr)  # type: ignore[assignment]

    def view(self, array: Array, name: str) -> View:
        if array.layout != torch.strided or array.is_nested:
            raise InputError(f"{name} is a sparse or nested tensor; pass a dense one")
        if not (array.is_cpu or array.is_cuda):
            raise InputError(f"{name} is on {array.device}; tensors must be on the CPU or a CUDA device")
        if has_own_operators(array) or not torch._C._has_storage(array):
            raise InputError(f"{name} is a {type(array).__name__} with no plain memory of its own")
        dtype, shape = named_dtype(str(array.dtype).removeprefix("torch."), name), tuple(array.shape)
        if _overruns_storage(array):
            raise TensorError(f"{name} has elements, but its storage was freed or is too small for them")
        address = array.data_ptr()
        strides = None if address % dtype.size or array.is_conj() or array.is_neg() else array.stride()
        return View(
            address, dtype, shape, strides, array.device.index if array.is_cuda else None, array, self
        )

    def copy(self, view: View) -> Array:
        return view.array.detach().resolve_conj().resolve_neg().clone()

    def allocator(self, dtype: DType, shape: tuple[int, ...], gpu: int | None) -> Callable[[], Array]:
        return partial(torch.empty, shape, dtype=getattr(torch, dtype.name), device=torch_device(gpu))

    def adopt(self, view: View, gpu: int | None) -> Array:
        view = view.readable()
        if view.library is self:
            carried = _carried(view.array.detach()).to(torch_device(gpu))
        else:
            # torch has no read-only tensors, and warns of them.
            writable = view.array if view.array.flags.writeable else view.array.copy(order="K")
            carried = torch.from_numpy(writable.view(_CARRIERS[view.dtype.size])).to(
                torch_device(gpu), copy=True
            )
        return carried.view(getattr(torch, view.dtype.name))

    def to_numpy(self, view: View) -> Array:
        view = view.readable() if view.gpu is None else self.view(self.adopt(view, None), "a copy")
        return memory_as_numpy(view, owner=view.array.untyped_storage())

    def claim(self, out: Array) -> None:
        """So that autograd notices, if it saved this tensor."""
        torch.autograd.graph.increment_version(out)

    def fill(self, out: View, result: View) -> None:
        target, values = out.array.detach(), self.adopt(result, out.gpu)
        if target.is_conj() or target.is_neg():
            target.copy_(values)
        else:
            _carried(target).copy_(_carried(values))


def memory_as_numpy(view: View, owner: object) -> Array:
    """Of a tensor on the host. The array keeps `owner` alive."""
    if 0 in view.shape:
        return np.empty(view.shape, numpy_dtype(view.dtype))
    size, strides = view.dtype.size, view.array.stride()
    interface = {"version": 3, "data": (view.address, False), "typestr": np.dtype(_CARRIERS[size]).str}
    interface |= {"shape": view.shape, "strides": tuple(stride * size for stride in strides)}
    holder = SimpleNamespace(__array_interface__=interface, owner=owner)
    return np.asarray(holder).view(numpy_dtype(view.dtype))


def _overruns_storage(tensor: Tensor) -> bool:
    span = tensor.numel() if tensor.is_contiguous() else _span(tensor.shape, tensor.stride())
    return span > 0 and (tensor.storage_offset() + span) * tensor.itemsize > tensor.untyped_storage().nbytes()


@lru_cache(maxsize=4096)
def _span(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    return Layout(UINT8, shape, strides).span


@cache
def torch_device(gpu: int | None) -> torch.device:
    return torch.device("cpu") if gpu is None else torch.device("cuda", gpu)


def _carried(tensor: Tensor) -> Tensor:
    return tensor.view(getattr(torch, _CARRIERS[tensor.itemsize]))


TORCH_TENSORS = TorchTensors()
