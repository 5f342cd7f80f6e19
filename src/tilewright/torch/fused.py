"""The ops that stand for the products in a rewritten graph. They are not public.

Only products that need no derivatives become these, so they have none of the layers that the public ones
have, which would take longer than a small product.
"""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright.backends import backend_for, backend_named, find_device
from tilewright.dispatch.launcher import LAUNCHER
from tilewright.dispatch.torch.ops import LIBRARY
from tilewright.dispatch.torch.products import product_shape
from tilewright.dispatch.view import named_dtype
from tilewright.kernel.calling import Packed
from tilewright.kernel.device import Device
from tilewright.problem.signature import BLOCK_SCALES, Precision

LIBRARY.define(
    "_fused(Tensor a, Tensor b, Tensor? bias, int[] packed_shape, bool trans_b, float alpha, float beta,"
    " str? activation, str precision, Tensor? residual) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides),
)
LIBRARY.define(
    "_scaled(Tensor a, Tensor b, Tensor? bias, Tensor scale_a, Tensor scale_b, bool in_blocks,"
    " str precision, ScalarType dtype) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides),
)


def backend_of(tensor: Tensor) -> str:
    return backend_for(tensor.device.index if tensor.is_cuda else None)


def device_at(place: torch.device) -> Device:
    return find_device(backend_for(place.index if place.type == "cuda" else None), place.index or 0)


def torchs_precision(tensor: Tensor) -> Precision:
    """What PyTorch is set to use for a product of such tensors."""
    may_round = tensor.is_cuda and tensor.dtype in (torch.float32, torch.complex64)
    return "tf32" if may_round and torch.backends.cuda.matmul.fp32_precision == "tf32" else "full"


def share_threads_for(tensor: Tensor) -> None:
    if torch.backends.openmp.is_available():
        _share_threads(backend_of(tensor))


@cache
def _share_threads(backend: str) -> None:
    backend_named(backend).share_threads(torch._C.__file__)


def packed_contents(weight: Tensor, trans_b: bool) -> Tensor:
    """As a tensor, so that it can be an input of a graph, whose address a CUDA graph then watches."""
    contents = LAUNCHER.pack(weight, trans_b, backend_of(weight)).contents
    return torch.as_tensor(contents, device=weight.device)


class Settings(NamedTuple):
    """The op's arguments between its bias and its residual."""

    packed_shape: Sequence[int]  # If it has any axes, b is from `packed_contents`.
    trans_b: bool
    alpha: float
    beta: float
    activation: str | None
    precision: str

    def run(self, arrays: dict[str, Any], note: Hashable = None) -> Any:
        a, backend = arrays["a"], backend_of(arrays["a"])
        if self.packed_shape:
            dtype, shape = named_dtype(str(a.dtype).removeprefix("torch."), "a"), tuple(self.packed_shape)
            arrays["b"] = Packed(backend, a.device.index or 0, dtype, shape, self.trans_b, arrays["b"])
        options = ("Gemm", backend, False, self.trans_b, True, self.precision, True, self.activation)
        return LAUNCHER.run(
            options, arrays, {"alpha": float(self.alpha), "beta": float(self.beta)}, note=note
        )


def run_fused(a: Tensor, b: Tensor, bias: Tensor | None, *rest: Any) -> Any:
    return Settings(*rest[:-1]).run({"a": a, "b": b, "bias": bias, "residual": rest[-1], "out": None})


def _fake_fused(
    a: Tensor, b: Tensor, bias: Any, packed_shape: Sequence[int], trans_b: bool, *_: Any
) -> Tensor:
    return a.new_empty(product_shape(a.shape, packed_shape or b.shape, trans_b=trans_b and not packed_shape))


def scaled_call(*given: Any) -> tuple[dict[str, Any], Settings]:
    """The operands by role, from the arguments of `SCALED`."""
    *tensors, in_blocks, precision, _ = given
    roles = ("a", "b", "bias", *(BLOCK_SCALES if in_blocks else ("scale_a", "scale_b")))
    return dict(zip(roles, tensors, strict=True)), Settings((), False, 1.0, 1.0, None, precision)


def _run_scaled(*given: Any) -> Any:
    operands, settings = scaled_call(*given)
    return settings.run(operands | {"out": _scaled_result(*given)})


def _scaled_result(a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    return a.new_empty(product_shape(a.shape, b.shape), dtype=rest[-1])


LIBRARY.impl("_scaled", _run_scaled, "CompositeExplicitAutograd")
torch.library.register_fake("tilewright::_scaled", _scaled_result, lib=LIBRARY)
LIBRARY.impl("_fused", run_fused, "CompositeExplicitAutograd")
torch.library.register_fake("tilewright::_fused", _fake_fused, lib=LIBRARY)
FUSED, SCALED = torch.ops.tilewright._fused.default, torch.ops.tilewright._scaled.default
