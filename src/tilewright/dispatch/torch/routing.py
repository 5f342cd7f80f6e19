"""Whether a call on tensors can go straight to its kernel, and its way through the ops where it cannot.

`torch.compile` traces this module, so it keeps to plain Python.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from tilewright.dispatch import scalars
from tilewright.dispatch.arrays import view_of
from tilewright.dispatch.launcher import Options
from tilewright.dispatch.staging import as_array, is_literal, literal_as
from tilewright.dispatch.tensors import TORCH_TENSORS, TensorError
from tilewright.dispatch.torch import ops
from tilewright.dispatch.torch.grouped import SCALES, grouped
from tilewright.dispatch.torch.products import TensorProduct, scaled
from tilewright.dispatch.torch.quantised import QuantisedProduct
from tilewright.dispatch.view import named_dtype
from tilewright.kernel.calling import FARTHEST_DIAGONAL, Packed
from tilewright.kernel.expanding import scaled_in_blocks
from tilewright.problem.dtypes import FLOAT32, DType
from tilewright.problem.errors import InputError
from tilewright.problem.signature import ARGUMENTS, BLOCK_SCALES

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_C = torch._C


def is_plain(*values: object) -> bool:
    """Whether PyTorch's own operator would do no more with these than compute."""
    if (
        torch.compiler.is_dynamo_compiling()
        or _C._len_torch_dispatch_stack()
        or _C._is_torch_function_mode_enabled()
        or _C._are_functorch_transforms_active()
        or _C._is_any_autocast_enabled()
        or _C._is_tracing()
        or forward_ad._current_level >= 0
    ):
        return False
    for value in values:
        if type(value) in _PLAIN_TYPES:
            if (value.requires_grad and torch.is_grad_enabled()) or not _C._has_storage(value):  # type: ignore[attr-defined, arg-type]
                return False
        elif value is not None and type(value) is not float and isinstance(value, Tensor):
            return False
    return True


def through_ops(given: tuple[Any, ...], arrays: dict[str, Any], numbers: dict[str, Any]) -> Any:
    options, out = Options(*given).checked(), arrays["out"]
    compute = _trilu if options.op == "Trilu" else _scaled_factors if "scale_a" in arrays else _product
    compute = _grouped if "offsets" in arrays else compute
    if out is None:
        return compute(options, arrays, numbers)
    values = [*arrays.values(), *numbers.values()]
    if torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in values):
        raise TensorError(
            "functions with out=... arguments don't support automatic differentiation, but one of the "
            "arguments requires grad; leave out `out`, or call this under torch.no_grad()"
        )
    with torch.autocast(arrays["a"].device.type, enabled=False):  # As for PyTorch's own `out=`.
        result = compute(options, arrays, numbers)
    if not isinstance(out, Tensor):
        target = view_of(as_array(out, "out"))
        _check_out(target.dtype.name, target.shape, result)
        target.library.fill(target, view_of(result))
        return out
    _check_out(_type_name(out), out.shape, result)
    return out.copy_(result)


def _check_out(type_name: str, shape: tuple[int, ...], result: Tensor) -> None:
    if type_name != _type_name(result) or tuple(shape) != tuple(result.shape):
        raise InputError(
            f"out is {type_name} {list(shape)}, but the result is {_type_name(result)} {list(result.shape)}"
        )


def _trilu(options: Options, arrays: dict[str, Any], numbers: dict[str, Any]) -> Any:
    x, k = _dense(arrays["a"], "x"), numbers["diagonal"]
    if not isinstance(k, Tensor | torch.SymInt):
        whole: Any = k if isinstance(k, int) else scalars.diagonal(k, "k")
        k = max(-FARTHEST_DIAGONAL, min(whole, FARTHEST_DIAGONAL))
    if _any_foreign(x):
        return ops.foreign_trilu(x, k, options.upper)
    if isinstance(k, Tensor) or options.backend is not None:
        k = k if isinstance(k, Tensor) else torch.scalar_tensor(k, dtype=torch.int64, device="cpu")
        return torch.ops.tilewright._trilu(x, k, upper=options.upper, backend=options.backend)
    return ops.trilu(x, k, upper=options.upper)


def _product(options: Options, arrays: dict[str, Any], numbers: dict[str, Any]) -> Any:
    a, b = _dense(arrays["a"], "a"), arrays["b"]
    settings: dict[str, Any] = {"trans_b": options.trans_b, "backend": options.backend}
    scale, out_dtype = arrays.get("b_scale"), _torch_dtype(options.out_dtype)
    if isinstance(b, Packed):
        settings, b_type = _packed_settings(b, options), getattr(torch, b.dtype.name)
        b = b.contents if isinstance(b.contents, Tensor) else torch.from_numpy(b.contents)
    else:
        b = _tensor(b, "b", a.dtype, a.device)
        b_type = b.dtype
    c, a_zero, b_zero = (
        None if arrays.get(role) is None else _tensor(arrays[role], ARGUMENTS[role].spoken, dtype, a.device)
        for role, dtype in (("bias", out_dtype or a.dtype), ("a_zero", a.dtype), ("b_zero", b_type))
    )
    settings |= {"extended": options.extended, "out_dtype": out_dtype}
    product = TensorProduct(
        a, b, c, a_zero, b_zero, options.op, trans_a=options.trans_a, precision=options.precision, **settings
    )
    alpha, beta = (_factor(numbers.get(name, 1.0), name, a.is_complex()) for name in ("alpha", "beta"))
    if scale is not None:
        b = b.mT if options.trans_b and b.ndim > 1 else b
        tensors = a, b, c, b_zero, _tensor(scale, "b's scale", torch.float32, a.device)
        rest = options.op, options.extended, 1.0, 1.0, options.trans_a, options.precision, options.backend
        product = QuantisedProduct.of(*tensors, list(options.blocks or ()), *rest, out_dtype)
    if isinstance(alpha, Tensor | complex) or isinstance(beta, Tensor | complex):
        return _with_tensor_factors(product, alpha, beta)
    product = replace(product, alpha=alpha, beta=beta)
    if _any_foreign(a, b, c, a_zero, b_zero):
        return ops.foreign_product(product)
    if product.backend is not None or scale is not None or out_dtype is not None:
        return product.call()
    if options.op == "Gemm":
        transposes = {"trans_a": options.trans_a, "trans_b": options.trans_b}
        return ops.gemm(a, b, c, alpha=alpha, beta=beta, **transposes, precision=options.precision)
    if options.op == "MatMul":
        return ops.matmul(a, b, precision=options.precision)
    return ops.matmul_integer(a, b, a_zero, b_zero)


def _grouped(options: Options, arrays: dict[str, Any], numbers: dict[str, Any]) -> Any:
    a = _dense(arrays["a"], "a")
    b, offsets = (_tensor(arrays[role], role, a.dtype, a.device) for role in ("b", "offsets"))
    if forward_ad._current_level >= 0 or _any_foreign(a, b, offsets):
        raise TensorError("grouped_matmul takes plain tensors, and has no forward-mode derivatives")
    if torch.is_autocast_enabled(a.device.type):
        a, b = (x.to(torch.get_autocast_dtype(a.device.type)) if x.itemsize in (2, 4) else x for x in (a, b))
    given = [arrays.get(role) for role in SCALES] if "scale_a" in arrays else []
    scales = [None if x is None else _tensor(x, "a scale", torch.float32, a.device) for x in given]
    dtype = _torch_dtype(options.out_dtype) or a.dtype
    return grouped(a, b, offsets, scales, options.precision, options.backend, dtype)


def _scaled_factors(options: Options, arrays: dict[str, Any], numbers: dict[str, Any]) -> Any:
    """The sums come from our op, and PyTorch's own operators give the scales their derivatives."""
    a, b = arrays["a"], arrays["b"]
    if options.trans_b and not isinstance(b, Packed):
        b = b.swapaxes(-1, -2)
    factors = {"a": a.mT if options.trans_a and a.ndim > 1 else a, "b": b}
    factors |= {"a_zero": arrays["a_zero"], "b_zero": arrays["b_zero"]}
    if isinstance(b, Packed):
        _packed_settings(b, options)
    if any(role in arrays for role in BLOCK_SCALES):  # No op has scales inside its sums.
        for name in "ab":
            own, scales = _tensor(factors[name], name, a.dtype, a.device), arrays.get(f"{name}_block_scale")
            scales = None if scales is None else _tensor(scales, "a scale", torch.float32, a.device)
            factors[name] = own.float() if scales is None else scaled_in_blocks(name, own, scales)
    plain = Options("MatMulInteger", options.backend)
    if a.is_floating_point():
        plain = plain._replace(op="Gemm", precision=options.precision, extended=True, out_dtype=FLOAT32)
    with torch.autocast(a.device.type, enabled=False):
        result = _product(plain, factors, {}).float()
    for role in ("scale_a", "scale_b"):
        if arrays[role] is not None:
            result = result * _tensor(arrays[role], "a scale", torch.float32, a.device)
    dtype = getattr(torch, str(options.out_dtype))
    if dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise InputError(
            f"out_dtype is {options.out_dtype}; scaled factors give float32, float16 or bfloat16"
        )
    result = scaled(_factor(numbers.get("alpha", 1.0), "alpha", False), result)
    if arrays.get("bias") is not None:
        c = _tensor(arrays["bias"], "c", dtype, a.device)
        if c.dtype != dtype:
            raise InputError(f"the bias is {_type_name(c)}, but the result is {options.out_dtype}")
        result = result + scaled(_factor(numbers["beta"], "beta", False), c.float().expand(result.shape))
    return result.to(dtype)


def _with_tensor_factors(product: TensorProduct, alpha: Any, beta: Any) -> Tensor:
    """Or complex ones. The sums stay in float32 until they are scaled, as in a kernel."""

    def multiply(a: Tensor, b: Tensor) -> Tensor:
        return TensorProduct(a, b, precision=product.precision, backend=product.backend).call()

    product, device = product.unpacked(), product.a.device.type
    if product.out_dtype is not None:
        with torch.autocast(device, enabled=False):
            return product.composed(alpha, beta, multiply)
    given = [x for x in (product.a, product.b, product.c) if x is not None]
    dtype = product.a.dtype
    if torch.is_autocast_enabled(device) and dtype != torch.float64 and not dtype.is_complex:
        dtype = torch.get_autocast_dtype(device)
    elif any(x.dtype != dtype for x in given) or not (dtype.is_floating_point or dtype.is_complex):
        raise InputError(f"a, b and c must be floats of one type, not {', '.join(map(_type_name, given))}")
    wide = dtype if dtype == torch.float64 or dtype.is_complex else torch.float32
    a, b, *c = (x.to(dtype).to(wide) for x in given)
    with torch.autocast(device, enabled=False):
        result = replace(product, a=a, b=b, c=c[0] if c else None).composed(alpha, beta, multiply)
    return result.to(dtype)


def _packed_settings(b: Packed, options: Options) -> dict[str, Any]:
    if options.trans_b and not b.trans_b:
        raise InputError("trans_b=True, but b was packed without it; use pack(b, trans_b=True)")
    if options.backend not in (None, "auto", b.backend):
        raise InputError(
            f"b was packed for {b.backend}:{b.device_index}, but the call runs on {options.backend}"
        )
    packing = {"packed_shape": list(b.shape), "packed_type": b.dtype.name, "packed_index": b.device_index}
    return {"backend": b.backend, **packing}


def _any_foreign(*tensors: Tensor | None) -> bool:
    """The ops look too, but not in inference mode."""
    return not torch.compiler.is_dynamo_compiling() and any(map(ops.is_foreign, tensors))


def _factor(value: Any, name: str, may_be_complex: bool) -> Any:
    if may_be_complex and type(value) is complex:
        return value
    if not isinstance(value, Tensor):
        is_usual = type(value) in (float, int) and abs(value) < 1e300
        convert = scalars.complex_factor if may_be_complex else scalars.factor
        return float(value) if is_usual else convert(value, name)
    if value.numel() != 1 or (value.is_complex() and not may_be_complex) or value.dtype == torch.bool:
        raise InputError(f"{name} is {_type_name(value)} {list(value.shape)}; it must be one real number")
    return value.reshape(())


def _tensor(value: Any, name: str, dtype: torch.dtype, device: torch.device) -> Tensor:
    if isinstance(value, Tensor):
        return _dense(value, name)
    if name != "b" and is_literal(value):
        if torch.compiler.is_dynamo_compiling():
            return torch.tensor(value, dtype=dtype, device=device)
        values = literal_as(value, named_dtype(str(dtype).removeprefix("torch."), "a"), name)
        values = values.astype("complex128" if dtype.is_complex else "float64")
        if not values.ndim:  # A fill can be captured in a graph, and a copy from the host cannot.
            return torch.full((), values.item(), dtype=dtype, device=device)
        return torch.tensor(values, dtype=dtype, device=device)
    array = as_array(value, name)
    if isinstance(array, Tensor) or torch.compiler.is_dynamo_compiling():
        return torch.as_tensor(array)
    tensor: Tensor = TORCH_TENSORS.adopt(view_of(array, name), None)
    return tensor


def _dense(tensor: Tensor, name: str) -> Tensor:
    if tensor.layout != torch.strided or tensor.is_nested:
        raise InputError(f"{name} is a sparse or nested tensor; pass a dense one")
    return tensor


def _torch_dtype(dtype: DType | None) -> Any:
    return dtype and getattr(torch, dtype.name)


def _type_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
