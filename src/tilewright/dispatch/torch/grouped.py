"""The op of a grouped product, and its gradients."""

from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from tilewright.dispatch.launcher import LAUNCHER, Options
from tilewright.dispatch.tensors import TensorError
from tilewright.dispatch.view import named_dtype

SCALES = ("scale_a", "scale_b", "a_block_scale", "b_block_scale")


@torch.library.custom_op("tilewright::_grouped", mutates_args=())
def grouped(
    a: Tensor,
    b: Tensor,
    offsets: Tensor,
    scales: list[Tensor | None],
    precision: str,
    backend: str | None,
    dtype: torch.dtype,
) -> Tensor:
    """`scales` are those of SCALES, or else there are none."""
    result = named_dtype(str(dtype).removeprefix("torch."), "out_dtype")
    options = Options("Gemm", backend, precision=precision, extended=True, out_dtype=result)  # type: ignore[arg-type]
    arrays = {"a": a, "b": b, "offsets": offsets, **dict(zip(SCALES, scales, strict=False)), "out": None}
    product: Tensor = LAUNCHER.run(options, arrays, {})
    return product


@torch.library.custom_op("tilewright::_grouped_outer", mutates_args=())
def _outer(left: Tensor, right: Tensor, offsets: Tensor, precision: str, backend: str | None) -> Tensor:
    """leftᵀ·right over each group's rows. They are its products' depths, so the host reads them."""
    result = _fake_outer(left, right, offsets)
    edges = accumulate((min(x, len(left)) for x in offsets.tolist()), max, initial=0)
    for out, (start, end) in zip(result, pairwise(edges), strict=True):
        arrays = {"a": left[start:end].T, "b": right[start:end], "out": out}
        LAUNCHER.run(("MatMul", backend, False, False, True, precision), arrays, {})
    return result


def _fake_outer(left: Tensor, right: Tensor, offsets: Tensor, *_: Any) -> Tensor:
    return left.new_empty(offsets.shape[0], left.shape[1], right.shape[1])


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.rest = inputs[3:]


def _grouped_gradients(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    (a, b, offsets), (scales, *settings, _) = ctx.saved_tensors, ctx.rest
    if scales or a.dtype != b.dtype:
        raise TensorError("a grouped product of 8-bit floats has no gradients")
    gradient, (wants_a, wants_b) = gradient.to(a.dtype), ctx.needs_input_grad[:2]
    a_gradient = grouped(gradient, b.transpose(1, 2), offsets, [], *settings, a.dtype) if wants_a else None
    return (
        a_gradient,
        _outer(a, gradient, offsets, *settings) if wants_b else None,
        None,
        [],
        None,
        None,
        None,
    )


def _outer_gradients(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    left, right, offsets = ctx.saved_tensors
    pairs = (right, gradient.transpose(1, 2)), (left, gradient)
    return *(grouped(*pair, offsets, [], *ctx.rest, left.dtype) for pair in pairs), None, None, None


grouped.register_fake(lambda a, b, *rest: a.new_empty(a.shape[0], b.shape[-1], dtype=rest[-1]))
grouped.register_autograd(_grouped_gradients, setup_context=_remember)
_outer.register_fake(_fake_outer)
_outer.register_autograd(_outer_gradients, setup_context=_remember)
