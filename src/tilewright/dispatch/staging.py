"""From whatever a caller passes to arrays that a kernel can take, refusing what makes no sense."""

from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any

import numpy as np

from tilewright.dispatch.arrays import copy_into, dtype_of, like, numpy_dtype
from tilewright.dispatch.forms import is_tensor
from tilewright.dispatch.place import Place
from tilewright.kernel.calling import Array, Packed
from tilewright.problem.dtypes import PRODUCT_FLOATS, PRODUCT_INTEGERS, DType
from tilewright.problem.errors import InputError


def checked_array(value: Any, name: str) -> Array:
    """A plain NumPy array or a dense tensor, of a type that we know."""
    if is_tensor(value):
        if str(value.layout) != "torch.strided" or value.is_nested:
            raise InputError(f"{name} is a sparse or nested tensor; pass a dense one")
        if not (value.is_cpu or value.is_cuda):
            raise InputError(f"{name} is on {value.device}; tensors must be on the CPU or a CUDA device")
    elif type(value) is not np.ndarray:
        if not isinstance(value, np.ndarray | np.generic | list | tuple):
            raise InputError(f"{name} is a {type(value).__name__}; pass a NumPy array or a torch tensor")
        if isinstance(value, np.ma.MaskedArray):
            raise InputError(
                f"{name} is a masked array, and its mask would be ignored; pass {name}.filled(0)"
            )
        value = _array_from(value, name)
    dtype_of(value, name)
    return value


def checked_out(out: Any) -> Array:
    if not (isinstance(out, np.ndarray) or is_tensor(out)):
        raise InputError(f"out is a {type(out).__name__}; pass a NumPy array or a torch tensor")
    out = checked_array(out, "out")
    if not is_tensor(out) and not out.flags.writeable:
        raise InputError("out is read-only")
    strides = out.stride() if is_tensor(out) else out.strides
    if 0 not in out.shape and any(e > 1 and s == 0 for e, s in zip(out.shape, strides, strict=True)):
        raise InputError("out is a broadcast view: several of its elements share one address")
    return out


def is_literal(value: object) -> bool:
    """Numbers with no array type or device of their own."""
    return isinstance(value, Number | np.generic | list | tuple)


def literal_as(value: Any, dtype: DType, name: str) -> Array:
    """A bias or a zero point in the type of its operand, if that type can hold it."""
    given = _array_from(value, name)
    if dtype not in (*PRODUCT_FLOATS, *PRODUCT_INTEGERS):
        return np.zeros(given.shape, numpy_dtype(dtype))  # Lowering refuses the operand's type.
    if dtype.kind != "float":
        limits = np.iinfo(dtype.name)
        if given.dtype.kind not in "iu" or (given < limits.min).any() or (given > limits.max).any():
            raise InputError(f"{name} must hold integers from {limits.min} to {limits.max}, as {dtype} does")
        return given.astype(dtype.name)
    if not np.can_cast(given.dtype, np.float64):
        raise InputError(f"{name} must hold real numbers")
    with np.errstate(over="ignore"):
        converted = given.astype(np.float64).astype(numpy_dtype(dtype))
    if (np.isinf(converted) != np.isinf(given)).any():
        raise InputError(f"{name} is beyond the range of {dtype}")
    return converted


def common_gpu(arrays: Mapping[str, Array]) -> int | None:
    """The index of the GPU that all the arrays are on, or None for the host."""
    gpus = {name: x.device.index if is_tensor(x) and x.is_cuda else None for name, x in arrays.items()}
    (first, gpu), *others = gpus.items()
    for name, other in others:
        if other != gpu:
            raise InputError(f"{first} is on {_where(gpu)}, but {name} is on {_where(other)}")
    return gpu


def check_packed_for(place: Place, b: Packed) -> None:
    device = place.device
    made_for, runs_on = f"{b.backend}:{b.device_index}", f"{device.backend}:{device.index}"
    if made_for != runs_on:
        raise InputError(f"b was packed for {made_for}, but the call runs on {runs_on}")


def deliver(run: Callable[[Array | None], Array], place: Place, model: Array, out: Array | None) -> Array:
    """Give `run` a view of `out` where there is one, and hand its result back as the caller expects it."""
    if out is None:
        return like(model, run(None))
    if place.can_write(out):
        run(place.adopt(out))
        return out
    result = run(None)
    wanted, given = ((dtype_of(x), list(x.shape)) for x in (result, out))
    if wanted != given:
        raise InputError(f"out is {given[0]} {given[1]}, but the result is {wanted[0]} {wanted[1]}")
    copy_into(out, result)
    return out


def _array_from(value: Any, name: str) -> Array:
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from None


def _where(gpu: int | None) -> str:
    return "the host" if gpu is None else f"cuda:{gpu}"
