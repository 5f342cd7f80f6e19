"""The one op that compiled graphs call for every product. It is not public.

Only products that need no derivatives become this op, so it has none of the layers that the public ones have,
which would take longer than a small product.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilewright.backends import backend_for
from tilewright.dispatch.launcher import LAUNCHER
from tilewright.dispatch.torch.ops import LIBRARY
from tilewright.dispatch.torch.products import product_shape
from tilewright.dispatch.view import named_dtype
from tilewright.kernel.calling import Packed

LIBRARY.define(
    "_fused(Tensor a, Tensor b, Tensor? bias, int[] packed_shape, bool trans_b, float alpha, float beta,"
    " str? activation, str precision, Tensor? residual) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides),
)


def backend_of(tensor: Tensor) -> str:
    return backend_for(tensor.device.index if tensor.is_cuda else None)


def packed_contents(weight: Tensor, trans_b: bool) -> Tensor:
    """As a tensor, so that it can be an input of a graph, whose address a CUDA graph then watches."""
    contents = LAUNCHER.pack(weight, trans_b, backend_of(weight)).contents
    return torch.as_tensor(contents, device=weight.device)


def run_fused(
    a: Tensor,
    b: Any,
    bias: Tensor | None,
    packed_shape: Sequence[int],
    trans_b: bool,
    alpha: float,
    beta: float,
    activation: str | None,
    precision: str,
    residual: Tensor | None,
) -> Any:
    """With a `packed_shape`, `b` is from `packed_contents`."""
    backend = backend_of(a)
    if packed_shape:
        dtype = named_dtype(str(a.dtype).removeprefix("torch."), "a")
        b = Packed(backend, a.device.index or 0, dtype, tuple(packed_shape), trans_b, b)
    options = ("Gemm", backend, False, trans_b, True, precision, True, activation)
    arrays = {"a": a, "b": b, "bias": bias, "residual": residual, "out": None}
    return LAUNCHER.run(options, arrays, {"alpha": alpha, "beta": beta})


def _fake_fused(
    a: Tensor, b: Tensor, bias: Any, packed_shape: Sequence[int], trans_b: bool, *_: Any
) -> Tensor:
    return a.new_empty(product_shape(a.shape, packed_shape or b.shape, trans_b=trans_b and not packed_shape))


LIBRARY.impl("_fused", run_fused, "CompositeExplicitAutograd")
torch.library.register_fake("tilewright::_fused", _fake_fused, lib=LIBRARY)
FUSED = torch.ops.tilewright._fused.default
