"""The operators in PyTorch's own calls, on any device: what the peers of `cuda` and `cpu` share."""

from collections.abc import Callable
from functools import partial, reduce
from math import prod
from typing import Any

import torch

from tilewright.kernel.expanding import expanded, scaled_in_blocks
from tilewright.kernel.measuring import Call, OperandSet
from tilewright.problem.case import Case
from tilewright.problem.epilogue import ACTIVATIONS
from tilewright.problem.signature import BLOCK_SCALES, FREELY_TYPED, SUM_SCALES, Signature


def epilogue_parts(signature: Signature) -> tuple[str, ...]:
    """The rare ones that it has. The library adds C itself, and then the sums cannot be scaled alone."""
    return FREELY_TYPED if signature.bias is None else ("bias_vector", "scale_out")


def trilu(case: Case, operands: OperandSet) -> Call:
    x, out, diagonal = operands.inputs["a"], operands.out, case.near_diagonal
    keep = torch.triu if case.signature.upper else torch.tril
    if x.dtype.is_complex or x.dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        return lambda: keep(x, diagonal, out=out)
    # torch lacks Trilu for some types, and signed integers of the same size move the same bits.
    word = getattr(torch, f"int{8 * x.element_size()}")
    source, target = x.view(word), out.view(word)

    def call() -> object:
        keep(source, diagonal, out=target)
        return out

    return call


def float_product(case: Case, operands: OperandSet) -> Call:
    (a, b), bias = operands.factors(case.signature), operands.inputs.get("bias")
    if (scale := operands.inputs.get("b_scale")) is not None:  # Beforehand, and as a Linear holds them.
        b = expanded(b, scale, operands.inputs.get("b_zero"), case.signature.blocks).to(a.dtype)
        b = b.mT.contiguous().mT if b.ndim > 1 else b
    if case.signature.has_float8:  # Beforehand too.
        pairs = zip("ab", (a, b), map(operands.inputs.get, BLOCK_SCALES), strict=True)
        a, b = (
            (x if scales is None else scaled_in_blocks(name, x, scales)).to(operands.out.dtype)
            for name, x, scales in pairs
        )
    a, b = a.conj() if case.signature.conjugate_a else a, b.conj() if case.signature.conjugate_b else b
    return followed_by_epilogue(case, operands, _scaled_product(case, a, b, bias, operands.out))


def followed_by_epilogue(case: Case, operands: OperandSet, product: Callable[[], torch.Tensor]) -> Call:
    """The steps after alpha·A·B + beta·C, each in place."""

    def applying(method: Callable[..., torch.Tensor], *roles: str) -> list[Callable[..., torch.Tensor]]:
        return [partial(method, other=operands.inputs[role]) for role in roles if role in operands.inputs]

    steps = applying(torch.Tensor.mul_, *SUM_SCALES) + applying(torch.Tensor.add_, "bias_vector")
    if case.signature.activation:
        activation = ACTIVATIONS[case.signature.activation]
        steps.append(partial(getattr(torch.ops.aten, f"{activation.torch}_"), **activation.options))
    steps += applying(torch.Tensor.mul_, "scale_out") + applying(
        torch.Tensor.add_, *case.signature.late_addends
    )
    return (lambda: reduce(lambda x, step: step(x), steps, product())) if steps else product


def _scaled_product(
    case: Case, a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None, out: torch.Tensor
) -> Callable[[], torch.Tensor]:
    if bias is None and case.alpha == 1 and out.dtype == a.dtype:
        return lambda: torch.matmul(a, b, out=out)
    if b.ndim > 2 or out.dtype != a.dtype:
        return _batched_product(case, a, b, bias, out)
    flat = out.view(prod(out.shape[:-1]), out.shape[-1])
    # With beta = 0, addmm ignores its addend; naming the output saves it a copy.
    addend, beta = (flat, 0.0) if bias is None else (bias, case.beta)

    def call() -> torch.Tensor:
        rows = addend if addend.ndim <= 1 or addend is flat else addend.expand(out.shape).reshape(flat.shape)
        torch.addmm(rows, a.reshape(len(flat), a.shape[-1]), b, beta=beta, alpha=case.alpha, out=flat)
        return out

    return call


def _batched_product(
    case: Case, a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None, out: torch.Tensor
) -> Callable[[], torch.Tensor]:
    """The strided-batched GEMM."""
    batch = out.shape[:-2]
    flat = out.view(prod(batch), *out.shape[-2:])
    addend, beta = (out, 0.0) if bias is None else (bias.expand(out.shape), case.beta)
    widening: dict[str, Any] = {} if out.dtype == a.dtype else {"out_dtype": out.dtype}

    def call() -> torch.Tensor:
        batches = (x.expand(*batch, -1, -1).reshape(len(flat), *x.shape[-2:]) for x in (addend, a, b))
        torch.baddbmm(*batches, **widening, beta=beta, alpha=case.alpha, out=flat)
        return out

    return call
