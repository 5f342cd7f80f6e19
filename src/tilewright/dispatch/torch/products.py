"""A product of tensors as one value, whichever op it came in by, and how it is computed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from tilewright.backends import backend_named, find_device
from tilewright.dispatch.arrays import as_numpy, view_of
from tilewright.dispatch.launcher import LAUNCHER
from tilewright.dispatch.result_type import with_result_type
from tilewright.dispatch.tensors import TORCH_TENSORS
from tilewright.dispatch.view import named_dtype
from tilewright.kernel.calling import Packed
from tilewright.problem.signature import ARGUMENTS


@dataclass(frozen=True)
class TensorProduct:
    """The fields are the parameters of the op `_product`, in order. Its Gemm may be `extended`."""

    a: Tensor
    b: Tensor
    c: Tensor | None = None
    a_zero: Tensor | None = None
    b_zero: Tensor | None = None
    op: str = "Gemm"
    extended: bool = False
    alpha: float = 1.0
    beta: float = 1.0
    trans_a: bool = False
    trans_b: bool = False
    precision: str = "full"
    backend: str | None = None
    # With these, `b` is the contents of a `Packed`.
    packed_shape: Sequence[int] | None = None
    packed_type: str | None = None
    packed_index: int = 0
    out_dtype: torch.dtype | None = None

    @property
    def b_shape(self) -> Sequence[int]:
        return self.packed_shape or self.b.shape

    @property
    def parts(self) -> list[Tensor]:
        """Those of a quantised B that may have derivatives."""
        return []

    def call(self) -> Tensor:
        """Through PyTorch's dispatcher."""
        tensors = (self.a, self.b, self.c, self.a_zero, self.b_zero)
        options = (self.op, self.extended, self.alpha, self.beta, self.trans_a, self.trans_b, self.precision)
        packing = (self.backend, self.packed_shape, self.packed_type, self.packed_index)
        result: Tensor = torch.ops.tilewright._product.default(*tensors, *options, *packing, self.out_dtype)
        return result

    def launch(self) -> Tensor:
        b: Any = self.b
        if self.packed_shape and self.packed_type and self.backend:
            dtype = named_dtype(self.packed_type, "b")
            b = Packed(self.backend, self.packed_index, dtype, tuple(self.packed_shape), False, b)
        options = (self.op, self.backend, self.trans_a, self.trans_b, True, self.precision, self.extended)
        arrays = dict(zip(ARGUMENTS, (self.a, b, self.c, self.a_zero, self.b_zero), strict=False), out=None)
        return self._run(options, arrays)

    def _run(self, options: tuple[Any, ...], arrays: dict[str, Any]) -> Tensor:
        if self.out_dtype is not None:
            options, arrays = with_result_type(options, arrays, self.out_dtype)
        result: Tensor = LAUNCHER.run(options, arrays, {"alpha": self.alpha, "beta": self.beta})
        return result

    def fake(self) -> Tensor:
        shape = product_shape(self.a.shape, self.b_shape, self.trans_a, self.trans_b)
        return self.a.new_empty(shape, dtype=torch.int32 if self.op == "MatMulInteger" else self.out_dtype)

    def unpacked(self) -> "TensorProduct":
        if not self.packed_shape:
            return self
        packing = (self.backend, self.packed_shape, self.packed_type, self.packed_index)
        b = torch.ops.tilewright._unpack.default(self.b, *packing).to(self.a.device)
        return replace(self, b=b, packed_shape=None, packed_type=None)

    def composed(self, alpha: Any, beta: Any, multiply: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """From `multiply` and PyTorch's elementwise operators. The factors may be tensors."""
        a = self.a.mT if self.trans_a and self.a.ndim > 1 else self.a
        b = self.b.mT if self.trans_b and self.b.ndim > 1 else self.b
        if self.op == "MatMulInteger":
            a_zero = (
                self.a_zero[:, None] if self.a_zero is not None and self.a_zero.ndim == 1 else self.a_zero
            )
            shifted = [
                x.double() - (0 if zero is None else zero) for x, zero in ((a, a_zero), (b, self.b_zero))
            ]
            return multiply(*shifted).long().int()
        if self.out_dtype is not None:
            wide = torch.promote_types(self.out_dtype, torch.float32)
            widened = replace(self, a=self.a.to(wide), b=self.b.to(wide), out_dtype=None)
            return widened.composed(alpha, beta, multiply).to(self.out_dtype)
        result = scaled(alpha, multiply(a, b))
        return result if self.c is None else result + scaled(beta, self.c)


def scaled(factor: Any, tensor: Tensor) -> Tensor:
    """A factor of 0 hides even a NaN, and still has its gradient."""
    if isinstance(factor, Tensor):
        return factor * torch.where((factor == 0) & ~tensor.isfinite(), 0, tensor)
    return tensor if factor == 1 else factor * (tensor if factor else tensor.nan_to_num(0, 0, 0))


def unpack(contents: Tensor, backend: str, shape: Sequence[int], type_name: str, index: int) -> Tensor:
    owner, dtype = backend_named(backend), named_dtype(type_name, "b")
    matrices = (*shape, 1) if len(shape) == 1 else tuple(shape)
    result = contents.new_empty(matrices, dtype=getattr(torch, type_name))
    if result.numel():
        held = contents if owner.takes_tensors else as_numpy(contents)
        TORCH_TENSORS.fill(
            view_of(result), view_of(owner.unpack(held, dtype, matrices, find_device(backend, index)))
        )
    return result.view(shape)


def product_shape(
    a: Sequence[int], b: Sequence[int], trans_a: bool = False, trans_b: bool = False
) -> list[int]:
    """A vector has no row or column axis in the result."""
    *rows, a_depth = a[-2:][:: -1 if trans_a else 1]
    b_depth, *columns = b[-2:][:: -1 if trans_b else 1]
    torch._check(a_depth == b_depth, lambda: f"a has K={a_depth}, and b has K={b_depth}")
    return [*torch.broadcast_shapes(tuple(a[:-2]), tuple(b[:-2])), *rows, *columns]
