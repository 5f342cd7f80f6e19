"""The operators as `torch.library` custom ops. Each fake implementation works on symbolic sizes."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from tilewright.dispatch.dispatcher import DISPATCHER
from tilewright.problem.signature import Precision


@torch.library.custom_op("tilewright::gemm", mutates_args=())
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    precision: str = "full",
) -> Tensor:
    options: dict[str, Any] = {"alpha": alpha, "beta": beta, "trans_a": trans_a, "trans_b": trans_b}
    return _own(DISPATCHER.gemm(a, b, c, precision=cast(Precision, precision), **options))


@torch.library.custom_op("tilewright::matmul", mutates_args=())
def matmul(a: Tensor, b: Tensor, *, precision: str = "full") -> Tensor:
    return _own(DISPATCHER.matmul(a, b, precision=cast(Precision, precision)))


@torch.library.custom_op("tilewright::matmul_integer", mutates_args=())
def matmul_integer(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    return _own(DISPATCHER.matmul_integer(a, b, a_zero_point, b_zero_point))


@torch.library.custom_op("tilewright::trilu", mutates_args=())
def trilu(x: Tensor, k: int = 0, *, upper: bool = True) -> Tensor:
    out = x.new_empty(x.shape)
    DISPATCHER.trilu(x, k, upper=upper, out=out)
    return out


@gemm.register_fake
def _fake_gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, *, trans_a: bool = False, trans_b: bool = False, **_: Any
) -> Tensor:
    return a.new_empty(product_shape(a.shape, b.shape, trans_a, trans_b))


@matmul.register_fake
def _fake_matmul(a: Tensor, b: Tensor, **_: Any) -> Tensor:
    return a.new_empty(product_shape(a.shape, b.shape))


@matmul_integer.register_fake
def _fake_matmul_integer(a: Tensor, b: Tensor, *_: Any) -> Tensor:
    return a.new_empty(product_shape(a.shape, b.shape), dtype=torch.int32)


@trilu.register_fake
def _fake_trilu(x: Tensor, *_: Any, **__: Any) -> Tensor:
    return x.new_empty(x.shape)


def product_shape(
    a: Sequence[int], b: Sequence[int], trans_a: bool = False, trans_b: bool = False
) -> list[int]:
    """A vector has no row or column axis in the result."""
    *rows, a_depth = a[-2:][:: -1 if trans_a else 1]
    b_depth, *columns = b[-2:][:: -1 if trans_b else 1]
    torch._check(a_depth == b_depth, lambda: f"a has K={a_depth}, and b has K={b_depth}")
    return [*torch.broadcast_shapes(tuple(a[:-2]), tuple(b[:-2])), *rows, *columns]


def _own(result: Tensor) -> Tensor:
    """With the strides that the fake implementation gives, which NumPy's may not be for an empty result."""
    return result if result.numel() else result.new_empty(result.shape)
