"""A quantised B as floats, by PyTorch's own operators: for gradients, and for peers that need floats."""

import torch
from torch import Tensor

from tilewright.problem.block_scales import covered
from tilewright.problem.blocks import Blocks


def expanded(values: Tensor, scale: Tensor, zero: Tensor | None, blocks: Blocks | None) -> Tensor:
    """float32 [..., K, N]. With no `blocks`, the parts broadcast to the values."""
    if blocks is None:
        return (values.float() if zero is None else values.float() - zero.float()) * scale.float()
    n, count = values.shape[0], blocks.per_column
    levels = fields_of(values, blocks.bits).float() - zero_points(zero, blocks, n)
    return (levels * scale.float().reshape(n, count, 1)).flatten(1)[:, : blocks.depth].T


def zero_points(zero: Tensor | None, blocks: Blocks, n: int) -> Tensor | int:
    """[N, blocks, 1]"""
    if zero is None:
        return blocks.usual_zero
    if not zero.is_floating_point():
        zero = fields_of(zero.reshape(n, blocks.zero_bytes), blocks.bits)[:, : blocks.per_column]
    return zero.float().reshape(n, blocks.per_column, 1)


def fields_of(packed: Tensor, bits: int) -> Tensor:
    return torch.stack([packed >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], -1).flatten(-2)


def scaled_in_blocks(name: str, matrices: Tensor, scales: Tensor) -> Tensor:
    """Tensors of a factor and of its blocks' scales, as the float32 that they stand for."""
    sides = covered(name, tuple(matrices.shape[-2:]), tuple(scales.shape[-2:]))
    for axis, side in zip((-2, -1), sides, strict=True):
        if scales.shape[axis] > 1:
            scales = scales.repeat_interleave(side, axis).narrow(axis, 0, matrices.shape[axis])
    return matrices.float() * scales.float()
