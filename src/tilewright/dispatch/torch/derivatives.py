"""Gradients and tangents. Each is made of our own ops, and so has derivatives in turn.

They run at one level of autograd, as PyTorch's own operators do, which lets `torch.func` nest them.
`mT` and `flatten` are avoided, since `is_grads_batched` has no rule for them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from tilewright.dispatch.torch.products import TensorProduct


def differentiated(
    function: Any, compute: Callable[[], Tensor], details: Any, *inputs: Tensor | None
) -> Tensor:
    """`compute`, with the function's derivatives by the inputs if any can be asked for."""
    modes = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
    recording = modes[0] and any(x is not None and x.requires_grad for x in inputs)
    if not recording and forward_ad._current_level < 0:
        return compute()

    def compute_in_callers_modes() -> Tensor:  # Which the outer levels of `torch.func` go by.
        with torch.set_grad_enabled(modes[0]), forward_ad._set_fwd_grad_enabled(modes[1]):
            return compute()

    with enable_single_level_autograd_function():
        result: Tensor = function.apply(compute_in_callers_modes, details, *inputs)
    return result


class ProductDerivatives(_SingleLevelFunction):
    @staticmethod
    def forward(
        context: Any,
        compute: Callable[[], Tensor],
        product: TensorProduct,
        a: Tensor,
        b: Tensor,
        c: Tensor | None,
    ) -> Tensor:
        result = compute()
        context.product = replace(product, a=None, b=None, c=None)  # type: ignore[arg-type]
        context.shapes = a.shape, product.b_shape, c is not None and c.shape, result.shape
        context.set_materialize_grads(False)
        # Only what a gradient reads, so that the rest may be changed in place afterwards.
        read = (b, *product.parts) if a.requires_grad else (None,)
        context.save_for_backward(a if b.requires_grad else None, *read)
        context.save_for_forward(a, b)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return (None,) * 5
        product, (a, b, *_), (a_shape, b_shape, c_shape, _) = (
            context.product,
            context.saved_tensors,
            context.shapes,
        )
        if gradient.is_complex():
            a, b = (x if x is None else x.conj() for x in (a, b))
        wants_a, wants_b, wants_c = context.needs_input_grad[2:]
        times = partial(_times, product)
        matrices = gradient.unsqueeze(-1) if len(b_shape) == 1 else gradient
        matrices = matrices.unsqueeze(-2) if len(a_shape) == 1 else matrices
        a_gradient = b_gradient = None
        if wants_a:
            b = replace(product, a=gradient, b=b).unpacked().b
            columns = b[None] if b.ndim == 1 else b if product.trans_b else b.transpose(-1, -2)
            a_gradient = _summed(times(matrices, columns), a_shape, product.trans_a and len(a_shape) > 1)
        if wants_b:
            rows = a[None] if a.ndim == 1 else a.transpose(-1, -2) if product.trans_a else a
            if len(b_shape) <= 2:  # One long sum, in place of a product for each batch.
                rows, matrices = (x.reshape(prod(x.shape[:-1]), x.shape[-1]) for x in (rows, matrices))
            b_gradient = _summed(
                times(rows.transpose(-1, -2), matrices), b_shape, product.trans_b or len(b_shape) == 1
            )
        c_gradient = (gradient * product.beta).sum_to_size(c_shape) if wants_c else None
        return None, None, a_gradient, b_gradient, c_gradient

    @staticmethod
    def jvp(context: Any, *tangents: Tensor | None) -> Tensor:
        a_tangent, b_tangent, c_tangent = tangents[2:]
        with forward_ad._set_fwd_grad_enabled(True):
            a, b = (forward_ad.unpack_dual(x).primal for x in context.saved_tensors)
            terms = [
                replace(context.product, a=left, b=right).call()
                for left, right in ((a_tangent, b), (a, b_tangent))
                if left is not None and right is not None
            ]
            if c_tangent is not None:
                beta = context.product.beta
                terms.append(
                    (c_tangent * beta if beta else torch.zeros_like(c_tangent)).expand(context.shapes[-1])
                )
            tangent: Tensor = sum(terms[1:], terms[0]).contiguous()
        return tangent


def _times(product: TensorProduct, left: Tensor, right: Tensor) -> Tensor:
    precision = "full" if product.precision == "int8" else product.precision
    kept: dict[str, Any] = {"alpha": product.alpha, "precision": precision, "backend": product.backend}
    if product.out_dtype is not None:  # The gradient has that type, and a factor another.
        narrow = min(left.dtype, right.dtype, key=lambda dtype: dtype.itemsize)
        if narrow.itemsize == 1:
            kept["out_dtype"] = product.out_dtype
        elif left.dtype != right.dtype:
            common = narrow if product.out_dtype.itemsize > 2 else torch.float32
            left, right = left.to(common), right.to(common)
    return TensorProduct(left, right, extended=True, **kept).call()


def _summed(matrices: Tensor, shape: tuple[int, ...], transposed: bool) -> Tensor:
    """Over the axes along which an operand was broadcast. A vector's gradient is to end as rows."""
    return (matrices.transpose(-1, -2) if transposed else matrices).sum_to_size(shape)


class TriluDerivatives(_SingleLevelFunction):
    """Trilu is linear and its own transpose, so `again` applies it to a gradient or a tangent."""

    @staticmethod
    def forward(
        context: Any, compute: Callable[[], Tensor], again: Callable[..., Tensor], x: Tensor, k: Tensor | None
    ) -> Tensor:
        context.again = again
        context.save_for_backward(k)
        context.save_for_forward(k)
        return compute()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, context.again(gradient, *context.saved_tensors), None

    @staticmethod
    def jvp(context: Any, *tangents: Tensor | None) -> Tensor:
        with forward_ad._set_fwd_grad_enabled(True):
            tangent: Tensor = context.again(tangents[2], *context.saved_tensors)
        return tangent
