"""The exact values that quantised operands stand for."""

from collections.abc import Mapping

from tilewright.kernel.calling import Array
from tilewright.problem.blocks import Blocks
from tilewright.problem.signature import Role
from tilewright.reference.toolkit import Toolkit


def weights_in_blocks(toolkit: Toolkit, blocks: Blocks, inputs: Mapping[Role, Array], dtype: str) -> Array:
    """As K×N."""
    n, count = len(inputs["b"]), blocks.per_column
    weights = toolkit.cast(_fields(toolkit, inputs["b"], blocks.bits), dtype)
    if (zero := inputs.get("b_zero")) is None:
        weights -= 2 ** (blocks.bits - 1)
    else:
        if str(zero.dtype).endswith("uint8"):
            zero = _fields(toolkit, zero.reshape(n, blocks.zero_bytes), blocks.bits)[:, :count]
        weights -= toolkit.cast(zero, dtype).reshape(n, count, 1)
    weights *= toolkit.cast(inputs["b_scale"], dtype).reshape(n, count, 1)
    return weights.reshape(n, count * blocks.size)[:, : blocks.depth].T


def _fields(toolkit: Toolkit, packed: Array, bits: int) -> Array:
    fields = [packed // 2**shift % 2**bits if bits < 8 else packed for shift in range(0, 8, bits)]
    return toolkit.xp.stack(fields, -1).reshape(*packed.shape[:-1], packed.shape[-1] * len(fields))


def block_scales(toolkit: Toolkit, scales: Array, shape: tuple[int, ...]) -> Array:
    """One for each element. A block's side is the least power of two with which the scales reach the end."""
    places = []
    for extent, count in zip(shape[-2:], scales.shape[-2:], strict=True):
        side = next(2**power for power in range(64) if count * 2**power >= extent)
        places.append(toolkit.arange(extent) // side)
    return scales[..., places[0][:, None], places[1]]
