"""alpha, beta and Trilu's diagonal, from any way of giving one number."""

from collections.abc import Callable
from numbers import Complex, Integral, Real

import numpy as np

from tilewright.dispatch.arrays import is_tensor, view_of, view_on
from tilewright.dispatch.staging import as_array, where
from tilewright.dispatch.view import View
from tilewright.kernel.calling import FARTHEST_DIAGONAL, Scalar
from tilewright.problem.dtypes import PRODUCT_FLOATS
from tilewright.problem.errors import InputError
from tilewright.problem.signature import Signature


def conversion(signature: Signature) -> tuple[type | None, Callable[..., complex | View]]:
    """The type that needs none, and the conversion of all others.

    It is given the GPU that the call runs on, and whether its kernel `holds` a tensor there. That then stays
    a view: to read it would wait for the device.
    """
    if signature.op == "Trilu":
        return int, diagonal
    if signature.a.dtype.is_complex:
        return float, complex_factor
    return (None, _whole_factor) if signature.extended and signature.is_integer else (float, factor)


def factor(value: Scalar, name: str, gpu: int | None = None, holds: bool = False) -> float | View:
    value = _unwrapped(value, name, gpu, holds)
    if isinstance(value, View):
        if value.dtype in PRODUCT_FLOATS or value.dtype.is_integer:
            return value
        raise InputError(f"{name} is a {value.dtype} tensor; it must hold a real number")
    if not isinstance(value, Real):
        raise InputError(f"{name} is {value!r}; it must be a real number")
    try:
        return float(value)
    except OverflowError:
        raise InputError(f"{name} is too large for a float") from None


def complex_factor(value: Scalar, name: str, gpu: int | None = None, holds: bool = False) -> complex | View:
    number = _unwrapped(value, name, gpu, holds)
    if isinstance(number, View):
        return number if number.dtype.is_complex else factor(value, name, gpu, holds)
    if not isinstance(number, Complex):
        raise InputError(f"{name} is {number!r}; it must be a number")
    return factor(number, name) if isinstance(number, Real) else complex(number)


def _whole_factor(value: Scalar, name: str, gpu: int | None = None, holds: bool = False) -> int:
    """Of an integer product."""
    number = factor(value, name)
    if isinstance(number, View) or not (number.is_integer() and -(2**31) <= number < 2**31):
        raise InputError(f"{name} is {value!r}; for integers it must be a whole number that fits int32")
    return int(number)


def diagonal(value: Scalar, name: str, gpu: int | None = None, holds: bool = False) -> int | View:
    value = _unwrapped(value, "k", gpu, holds)
    if isinstance(value, View):
        if not value.dtype.is_integer:
            raise InputError(f"k is a {value.dtype} tensor; it must hold an integer")
        return _saturated(value) if value.dtype.name == "uint64" else value
    if not isinstance(value, Integral):
        raise InputError(f"k is {value!r}; it must be an integer")
    return max(-FARTHEST_DIAGONAL, min(int(value), FARTHEST_DIAGONAL))


def _saturated(unsigned: View) -> View:
    """Kernels read the diagonal as int64, in which the upper half of uint64 would be negative."""
    import torch

    signed = unsigned.array.view(torch.int64)
    return view_of(signed.masked_fill(signed < 0, 2**63 - 1))


def _unwrapped(value: Scalar, name: str, gpu: int | None = None, holds: bool = False) -> Scalar:
    if not (hasattr(value, "__array__") or hasattr(value, "__dlpack__")):
        return value
    array = as_array(value, name)
    if np.prod(array.shape) != 1:
        raise InputError(f"{name} has shape {list(array.shape)}; it must be one number")
    view = view_of(array, name) if is_tensor(array) else None
    if view is not None and holds and view.gpu == gpu:
        return view_on(view, gpu)
    if view is not None and None not in (view.gpu, gpu):
        raise InputError(f"{name} is on {where(view.gpu)}, but the call runs on {where(gpu)}")
    return array.item()
