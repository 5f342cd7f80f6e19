"""PyTorch's products with quantised weights: what stands for each in a graph, and what it races against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tilewright.kernel.measuring import Call
from tilewright.problem.signature import Signature

QUANTISED = torch.ops.tilewright._quantised.default
_MIDDLE_LEVEL = 8
_FAR_ZERO_POINT = 2.0**30  # Beside it, float32 loses any level.


def quantised_arguments(a: Any, b: Any, parts: Mapping[str, Any], signature: Signature) -> tuple[Any, ...]:
    """Of `QUANTISED`. Bytes that are not in blocks come as K×N."""
    operands = a, b, None, parts.get("b_zero"), parts["b_scale"], list(signature.blocks or ())
    return *operands, "Gemm", False, 1.0, 1.0, False, signature.precision, None, None


def pytorchs_product(a: Tensor, weights: Sequence[Tensor], scale: Tensor, signature: Signature) -> list[Call]:
    """For timing alone: it takes our bytes for its own layout."""
    if signature.blocks is None:
        return [partial(torch._weight_int8pack_mm, a, b, scale) for b in weights]
    size, (n, k) = signature.blocks.size, (len(scale), signature.blocks.depth)
    pairs = torch.stack([scale.T, scale.T], -1).to(a.dtype).contiguous()
    if not a.is_cuda:
        return [partial(torch._weight_int4pack_mm_for_cpu, a, b.view(n, -1), size, pairs) for b in weights]
    tiles = next(count for count in (8, 4, 2) if k % (16 * count) == 0)
    tiled = [b.view(torch.int32).view(n // 8, -1, 32, tiles // 2) for b in weights]
    return [partial(torch._weight_int4pack_mm, a, b, size, pairs) for b in tiled]


@dataclass(frozen=True, slots=True)
class FourBitLevels:
    """Makes our blocks from the weights of `_weight_int4pack_mm`.

    Their layout is private, and differs between devices. It only reorders the levels, so PyTorch's own
    packing of each level's position, a digit at a time, tells where that level went.
    """

    shape: tuple[int, ...]

    def __call__(self, weights: Sequence[Tensor]) -> Tensor:
        (packed,), (n, count, block_bytes) = weights, self.shape
        positions = torch.arange(n * count * block_bytes * 2, dtype=torch.int32, device=packed.device)
        sources = torch.zeros_like(positions)
        for shift in range(0, (len(positions) - 1).bit_length(), 4):
            sources |= _nibbles(_packed_like(packed, (positions >> shift & 15).view(n, -1))).int() << shift
        levels = torch.empty_like(positions, dtype=torch.uint8).index_put_((sources,), _nibbles(packed))
        return (levels[::2] | levels[1::2] << 4).view(self.shape)


def four_bit_scales(weights: Sequence[Tensor]) -> Tensor:
    scale, offset, is_constant = _block_values(*weights)
    return torch.where(is_constant, offset / _FAR_ZERO_POINT, scale).contiguous()


def four_bit_zero_points(weights: Sequence[Tensor]) -> Tensor:
    scale, offset, is_constant = _block_values(*weights)
    return torch.where(is_constant, -_FAR_ZERO_POINT, _MIDDLE_LEVEL - offset / scale).contiguous()


def _block_values(pairs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A weight of PyTorch's is (level − 8)·scale + offset. With no scale, a block has no zero point."""
    scale, offset = pairs.float().permute(2, 1, 0)
    return scale, offset, scale.abs() <= offset.abs() / _FAR_ZERO_POINT


def _packed_like(model: Tensor, levels: Tensor) -> Tensor:
    if not model.is_cuda:
        return torch._convert_weight_to_int4pack_for_cpu(levels, 1)
    pairs = (levels[:, ::2] << 4 | levels[:, 1::2]).to(torch.uint8)
    return torch._convert_weight_to_int4pack(pairs, 2 * model.shape[-1])


def _nibbles(packed: Tensor) -> Tensor:
    flat = packed.reshape(-1).view(torch.uint8)
    return torch.cat([flat & 15, flat >> 4])
