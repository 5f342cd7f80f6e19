"""The one op that compiled graphs call for every product. It is not public.

It is registered without `custom_op`, whose checks would take longer than a small product.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilewright.dispatch.arrays import addressable, as_numpy, as_tensor, dtype_of
from tilewright.dispatch.dispatcher import DISPATCHER
from tilewright.kernel.calling import Packed
from tilewright.torch.ops import product_shape

_LIBRARY = torch.library.Library("tilewright", "FRAGMENT")
_LIBRARY.define(
    "_fused(Tensor a, Tensor b, Tensor? bias, int[] packed_shape, bool trans_b, float alpha, float beta,"
    " str? activation, str precision) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides),
)


def backend_for(tensor: Tensor) -> str:
    return "cuda" if tensor.is_cuda else "cpu"


def packed_contents(weight: Tensor, trans_b: bool) -> Tensor:
    """As a tensor, so that it can be an input of a graph, whose address a CUDA graph then watches."""
    contents = DISPATCHER.pack(weight.detach(), trans_b=trans_b, backend=backend_for(weight)).contents
    tensor: Tensor = as_tensor(contents, weight.device)
    return tensor


def run_fused(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None,
    packed_shape: Sequence[int],
    trans_b: bool,
    alpha: float,
    beta: float,
    activation: Any,
    precision: Any,
) -> Tensor:
    """With a `packed_shape`, `b` is from `packed_contents`."""
    backend = backend_for(a)
    # The cpu back end takes NumPy arrays, and views made here spare each call the dispatcher's staging.
    left, right, addend = (a, b, bias) if backend == "cuda" else (_on_host(a), _on_host(b), _on_host(bias))
    if packed_shape:
        right = Packed(backend, a.device.index or 0, dtype_of(a), tuple(packed_shape), trans_b, right)
    result = DISPATCHER.fused(
        *(left, right, addend),
        alpha=alpha,
        beta=beta,
        trans_b=trans_b,
        activation=activation,
        precision=precision,
        backend=backend,
    )
    out: Tensor = result if backend == "cuda" else _from_host(result, a)
    return out


def _on_host(tensor: Tensor | None) -> Any:
    if tensor is None:
        return None
    return as_numpy(addressable(tensor)) if tensor.dtype == torch.bfloat16 else tensor.numpy(force=True)


def _from_host(result: Any, a: Tensor) -> Any:
    if not result.size:
        return a.new_empty(result.shape)
    return as_tensor(result, a.device) if a.dtype == torch.bfloat16 else torch.from_numpy(result)


def _fake_fused(
    a: Tensor, b: Tensor, bias: Any, packed_shape: Sequence[int], trans_b: bool, *_: Any
) -> Tensor:
    return a.new_empty(product_shape(a.shape, packed_shape or b.shape, trans_b=trans_b and not packed_shape))


_LIBRARY.impl("_fused", run_fused, "CompositeExplicitAutograd")
torch.library.register_fake("tilewright::_fused", _fake_fused, lib=_LIBRARY)
FUSED = torch.ops.tilewright._fused.default
