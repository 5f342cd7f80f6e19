"""The sites of PyTorch's products of quantised tensors."""

from collections.abc import Callable
from math import prod
from typing import Any

from torch.fx import Node

from tilewright.kernel.sizes import ceil_div
from tilewright.plan.fx.nodes import (
    INT4_WEIGHTS,
    INT8_WEIGHTS,
    SCALED_FLOAT8,
    arguments,
    is_never_written,
    layout_of,
    name_of,
)
from tilewright.plan.fx.site import Site
from tilewright.problem.blocks import Blocks
from tilewright.problem.case import Case
from tilewright.problem.dtypes import FLOAT8, FLOAT32, UINT8
from tilewright.problem.signature import Layout, Signature

_MOST_INT4_LEVELS = 2**31 - 1  # Their positions are counted in int32.
_FLOAT8_BLOCK = 128


def _scaled_product(node: Node, constants: set[Node]) -> Site | None:
    if (given := arguments(node, ("input", "mat2", "scales"))) is None:
        return None
    nodes: list[Any] = [given.get(name) for name in ("input", "mat2", "scales")]
    a, b, scale = map(layout_of, nodes)
    if a is None or b is None or scale is None or scale.shape != b.shape[:1]:
        return None
    case = Case(name_of(node), Signature("Gemm", a, b, trans_b=True, b_scale=scale))
    return Site(node, case, nodes[0], nodes[1], b_scale=nodes[2])


def _four_bit_product(node: Node, constants: set[Node]) -> Site | None:
    """The case has our copy of the weights, which only constants can get."""
    names = ("input", "mat2", "qGroupSize", "qScaleAndZeros")
    given: list[Any] = list(map((arguments(node, names) or {}).get, names))
    (a, b, size, pairs), result = given, layout_of(node)
    own, stored, values = layout_of(a), layout_of(b), layout_of(pairs)
    if not (own and stored and values and result) or type(size) is not int:
        return None
    if not all(x in constants and is_never_written(x) for x in (b, pairs)):
        return None
    blocks, n = Blocks(4, size, own.shape[-1]), result.shape[-1]
    # What PyTorch would refuse, or has padded, stays with it.
    is_whole = (
        size in (32, 64, 128, 256) and blocks.depth % size == 0 and n * blocks.depth <= _MOST_INT4_LEVELS
    )
    if not (is_whole and stored.is_dense and stored.span * stored.dtype.size * 2 == n * blocks.depth):
        return None
    if values.shape != (blocks.per_column, n, 2) or values.dtype != own.dtype or n % 16:
        return None
    levels = Layout.dense(UINT8, (n, blocks.per_column, size // 2))
    parts = Layout.dense(FLOAT32, levels.shape[:2])
    signature = Signature("Gemm", own, levels, b_zero=parts, b_scale=parts, blocks=blocks)
    return Site(node, Case(name_of(node), signature), a, b, b_scale=pairs)


def _float8_product(node: Node, constants: set[Node]) -> Site | None:
    names = ("input", "mat2", "scale_a", "scale_b", "bias", "scale_result", "out_dtype", "use_fast_accum")
    given: list[Any] = list(map((arguments(node, names) or {}).get, names))
    (a, b, scale_a, scale_b, bias), result = map(layout_of, given[:5]), layout_of(node)
    if not (a and b and scale_a and scale_b and result) or given[5] or (given[4] and not bias):
        return None
    if not (a.dtype in FLOAT8 and b.dtype in FLOAT8 and scale_a.dtype == scale_b.dtype == FLOAT32):
        return None
    (m, k), n, shapes = a.shape, b.shape[-1], (scale_a.shape, scale_b.shape)
    depths, across = ceil_div(k, _FLOAT8_BLOCK), ceil_div(n, _FLOAT8_BLOCK)
    if prod(scale_a.shape) == prod(scale_b.shape) == 1 or shapes == ((m, 1), (1, n)):
        scales: dict[str, Any] = {"scale_a": scale_a, "scale_b": scale_b}
    elif shapes in (((m, depths), (depths, n)), ((m, depths), (depths, across))):
        scales = {"a_block_scale": scale_a, "b_block_scale": scale_b}
    else:
        return None
    signature = Signature("Gemm", a, b, bias, extended=True, out_dtype=result.dtype, **scales)
    return Site(
        node, Case(name_of(node), signature), given[0], given[1], given[4], float8_scales=(*given[2:4],)
    )


QUANTISED_PRODUCTS: dict[str, Callable[[Node, set[Node]], Site | None]] = {
    INT8_WEIGHTS: _scaled_product,
    **dict.fromkeys(INT4_WEIGHTS, _four_bit_product),
    SCALED_FLOAT8: _float8_product,
}
