"""alpha, beta and Trilu's diagonal, from any way of giving one number."""

from numbers import Integral, Real

import numpy as np

from tilewright.dispatch.arrays import addressable, dtype_of
from tilewright.dispatch.forms import is_tensor
from tilewright.dispatch.place import Place
from tilewright.kernel.calling import Array, Scalar
from tilewright.problem.dtypes import PRODUCT_FLOATS
from tilewright.problem.errors import InputError


def factor(value: Scalar, name: str, place: Place, out: Array | None) -> Scalar:
    value = _unwrapped(value, name, place, out)
    if is_tensor(value):
        dtype = dtype_of(value, name)
        if dtype in PRODUCT_FLOATS or dtype.kind in ("signed", "unsigned"):
            return value
        raise InputError(f"{name} is a {dtype} tensor; it must hold a real number")
    if not isinstance(value, Real):
        raise InputError(f"{name} is {value!r}; it must be a real number")
    try:
        return float(value)
    except OverflowError:
        raise InputError(f"{name} is too large for a float") from None


def whole(value: Scalar, name: str) -> int:
    """A factor of an integer product."""
    if is_tensor(value) or not (float(value).is_integer() and -(2**31) <= value < 2**31):
        raise InputError(f"{name} is {value!r}; for integers it must be a whole number that fits int32")
    return int(value)


def diagonal(value: Scalar, place: Place, out: Array | None) -> Scalar:
    value = _unwrapped(value, "k", place, out)
    if is_tensor(value):
        dtype = dtype_of(value, "k")
        if dtype.kind not in ("signed", "unsigned"):
            raise InputError(f"k is a {dtype} tensor; it must hold an integer")
        return _saturated(value) if dtype.name == "uint64" else value
    if not isinstance(value, Integral):
        raise InputError(f"k is {value!r}; it must be an integer")
    return int(value)


def _saturated(unsigned: Array) -> Array:
    """Kernels read the diagonal as int64, in which the upper half of uint64 would be negative."""
    import torch

    signed = unsigned.view(torch.int64)
    return signed.masked_fill(signed < 0, 2**63 - 1)


def _unwrapped(value: Scalar, name: str, place: Place, out: Array | None) -> Scalar:
    """A Python number, but for a tensor on the place's device: to read that would wait for the device."""
    tensor = is_tensor(value)
    if not (tensor or isinstance(value, np.ndarray | np.generic)):
        return value
    if (value.numel() if tensor else value.size) != 1:
        raise InputError(f"{name} has shape {list(value.shape)}; it must be one number")
    if tensor and value.device == place.torch_device:
        inside_out = (
            out is not None and value.untyped_storage().data_ptr() == out.untyped_storage().data_ptr()
        )
        return addressable(value.clone() if inside_out else value)
    if tensor and not value.is_cpu and not (value.is_cuda and place.torch_device is None):
        raise InputError(
            f"{name} is on {value.device}, but the call runs on {place.torch_device or 'the host'}"
        )
    return value.item()
