"""From whatever a caller passes to views, refusing what makes no sense."""

from collections.abc import Mapping
from importlib import import_module
from numbers import Number
from typing import Any

import numpy as np

from tilewright.dispatch.arrays import is_tensor, view_of, view_on
from tilewright.dispatch.view import View, numpy_dtype
from tilewright.kernel.calling import Array
from tilewright.problem.dtypes import COMPLEX, PRODUCT_FLOATS, PRODUCT_INTEGERS, DType
from tilewright.problem.errors import InputError, require

_DLPACK_GPUS = (2, 10, 13)  # CUDA, ROCm, and CUDA's managed memory.


def is_on_a_gpu(value: Any) -> bool:
    """For another library's array."""
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_GPUS


def as_array(value: Any, name: str) -> Array:
    """A plain NumPy array or a tensor, on the value's own memory where it has any."""
    if type(value) is np.ndarray or is_tensor(value):
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise InputError(f"{name} is a masked array, and its mask would be ignored; pass {name}.filled(0)")
    try:
        if is_on_a_gpu(value):
            return _torch().from_dlpack(value)
        if isinstance(value, list | tuple) or hasattr(value, "__array__"):
            return np.asarray(value)
        if hasattr(value, "__dlpack__"):
            return np.from_dlpack(value)
    except (BufferError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from None
    raise InputError(f"{name} is a {type(value).__name__}; pass a NumPy array, a torch tensor or the like")


def out_view(out: Any) -> View:
    if not (isinstance(out, np.ndarray) or hasattr(out, "__dlpack__")):  # `__array__` may give a copy.
        raise InputError(f"out is a {type(out).__name__}; pass a NumPy array or a torch tensor")
    shared = isinstance(out, np.ndarray) or is_tensor(out) or is_on_a_gpu(out)
    view = view_of(as_array(out, "out") if shared else np.from_dlpack(out), "out")
    steps = view.array.strides if isinstance(view.array, np.ndarray) else view.array.stride()
    if 0 not in view.shape and any(e > 1 and s == 0 for e, s in zip(view.shape, steps, strict=True)):
        raise InputError("out is a broadcast view: several of its elements share one address")
    return view


def is_literal(value: object) -> bool:
    """Numbers with no array type or device of their own."""
    return isinstance(value, Number | np.generic | list | tuple)


def literal_as(value: Any, dtype: DType, name: str) -> Array:
    """A bias or a zero point in the type of its operand, if that type can hold it."""
    given = as_array([value], name)[0, ...]
    if dtype not in (*PRODUCT_FLOATS, *PRODUCT_INTEGERS, *COMPLEX):
        return np.zeros(given.shape, numpy_dtype(dtype))  # Lowering refuses the operand's type.
    if dtype.is_integer:
        limits = np.iinfo(dtype.name)
        if given.dtype.kind not in "iu" or (given < limits.min).any() or (given > limits.max).any():
            raise InputError(f"{name} must hold integers from {limits.min} to {limits.max}, as {dtype} does")
        return given.astype(dtype.name)
    widest = np.complex128 if dtype.is_complex else np.float64
    if not np.can_cast(given.dtype, widest):
        raise InputError(f"{name} must hold {'numbers' if dtype.is_complex else 'real numbers'}")
    with np.errstate(over="ignore"):
        converted = given.astype(widest).astype(numpy_dtype(dtype))
    if (np.isinf(converted) != np.isinf(given)).any():
        raise InputError(f"{name} is beyond the range of {dtype}")
    return converted


def literal_on(values: Array, gpu: int | None) -> View:
    if gpu is None or values.ndim:
        return view_on(view_of(values), gpu)
    torch = _torch()  # A fill can be captured in a graph, and a copy from the host cannot.
    return view_of(
        torch.full((), values.item(), dtype=getattr(torch, values.dtype.name), device=f"cuda:{gpu}")
    )


def common_gpu(views: Mapping[str, View]) -> int | None:
    """The GPU that all the arrays are on, or None for the host."""
    (first, leader), *others = views.items()
    for name, view in others:
        if view.gpu != leader.gpu:
            raise InputError(f"{first} is on {where(leader.gpu)}, but {name} is on {where(view.gpu)}")
    return leader.gpu


def where(gpu: int | None) -> str:
    return "the host" if gpu is None else f"cuda:{gpu}"


def flag(value: Any, name: str) -> bool:
    if getattr(value, "ndim", 0) or value not in (False, True):
        raise InputError(f"{name} is True or False, not {value!r}")
    return bool(value)


def _torch() -> Any:
    require("an array on a GPU", "cuda", "torch")
    return import_module("torch")
