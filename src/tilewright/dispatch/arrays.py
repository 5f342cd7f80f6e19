"""NumPy arrays and torch tensors: their types and layouts, and the way from one kind to the other."""

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from tilewright.dispatch.forms import address_of, is_tensor
from tilewright.kernel.calling import Array
from tilewright.problem.dtypes import DTYPES, DType
from tilewright.problem.errors import InputError
from tilewright.problem.signature import ALIGNMENT, Layout

# Data moves as these types, by element size: both libraries have them, with every operator.
_CARRIERS = {1: "int8", 2: "int16", 4: "int32", 8: "int64", 16: "complex128"}


@cache
def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    if dtype.name.startswith(("bfloat", "float8")):
        import_module("ml_dtypes")  # Registers these names with NumPy.
    return np.dtype(dtype.name)


@cache
def _type_name(dtype: Any) -> str:
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def dtype_of(array: Array, name: str = "the array") -> DType:
    dtype = DTYPES.get(_type_name(array.dtype))
    if dtype is None:
        raise InputError(f"{name} has the type {array.dtype}; the types are {', '.join(DTYPES)}")
    return dtype


def layout_of(array: Array) -> Layout:
    """For an array that `is_addressable`."""
    dtype, shape = dtype_of(array), tuple(array.shape)
    if 0 in shape:
        return Layout.dense(dtype, shape)
    steps = array.stride() if is_tensor(array) else [stride // dtype.size for stride in array.strides]
    strides = tuple(step if extent > 1 else 0 for extent, step in zip(shape, steps, strict=True))
    return Layout(dtype, shape, strides, aligned=address_of(array) % ALIGNMENT == 0)


def is_addressable(array: Array) -> bool:
    """Whether a kernel finds the values from the first one's address, by whole elements and forwards."""
    size = array.itemsize
    if address_of(array) % size:
        return False
    if is_tensor(array):
        return not (array.is_conj() or array.is_neg())
    return array.dtype.isnative and all(stride >= 0 and stride % size == 0 for stride in array.strides)


def addressable(array: Array) -> Array:
    """The array itself if possible, or else a copy."""
    if is_addressable(array):
        return array
    if is_tensor(array):
        return array.detach().resolve_conj().resolve_neg().clone()
    return np.array(array, dtype=numpy_dtype(dtype_of(array)), order="K")


def as_numpy(array: Array) -> Array:
    """A view of an addressable array on the host, or a copy of one on a GPU."""
    if not is_tensor(array):
        return array
    dtype = dtype_of(array)
    return _carried(array.detach()).cpu().numpy().view(numpy_dtype(dtype))


def as_tensor(array: Array, device: Any) -> Array:
    """A view of an addressable array that is on the device already, or else a copy."""
    if is_tensor(array) and array.device == device:
        return array
    import torch

    dtype = dtype_of(array)
    if is_tensor(array):
        carried = _carried(array.detach())
    else:
        # torch has no read-only tensors, and warns of them.
        writable = array if array.flags.writeable else array.copy(order="K")
        carried = torch.from_numpy(writable.view(_CARRIERS[dtype.size]))
    return carried.to(device).view(getattr(torch, dtype.name))


def like(model: Array, array: Array) -> Array:
    """The array as the same kind as the model, and on its device."""
    return as_tensor(array, model.device) if is_tensor(model) else as_numpy(array)


def copy_into(out: Array, result: Array) -> None:
    result = like(out, result)
    if not is_tensor(out):
        np.copyto(out, result)
    elif out.is_conj() or out.is_neg():
        out.detach().copy_(result)
    else:
        _carried(out.detach()).copy_(_carried(result))


def _carried(tensor: Array) -> Array:
    import torch

    return tensor.view(getattr(torch, _CARRIERS[tensor.itemsize]))
