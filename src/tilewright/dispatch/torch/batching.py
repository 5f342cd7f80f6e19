"""`vmap`: its axis becomes one more batch axis of a single call."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from tilewright.dispatch.torch.products import TensorProduct


def batched_product(product: TensorProduct, axes: Mapping[str, int | None], size: int) -> Tensor:
    """`axes` says where each tensor has vmap's axis. The result has it first."""
    given = {name: tensor for name in axes if (tensor := getattr(product, name)) is not None}
    # All get that axis, so that a tensor's own axes are those after the first.
    tensors = {
        name: x[None] if (axis := axes[name]) is None else x.movedim(axis, 0) for name, x in given.items()
    }
    tensors["a"] = tensors["a"].expand(size, *tensors["a"].shape[1:]) if axes["b"] is None else tensors["a"]
    a_is_vector, b_is_vector = (
        tensors["a"].ndim == 2,
        len(product.packed_shape or tensors["b"].shape[1:]) == 1,
    )

    def insert(name: str, position: int, where: Callable[[int], bool]) -> None:
        if name in tensors and where(tensors[name].ndim - 1):
            tensors[name] = tensors[name].unsqueeze(position)

    insert("a", -2, lambda rank: a_is_vector)
    insert("b", -1, lambda rank: b_is_vector)
    insert("c", -1, lambda rank: b_is_vector)
    insert("c", -2, lambda rank: a_is_vector and rank > 0)
    insert("a_zero", -1, lambda rank: rank == 1)
    packed_shape = product.packed_shape and [*product.packed_shape, *[1] * b_is_vector]
    rank = max(tensors["a"].ndim - 1, len(packed_shape or tensors["b"].shape[1:]))
    aligned = {name: x[(slice(None), *[None] * (rank + 1 - x.ndim))] for name, x in tensors.items()}
    result = replace(
        product,
        **(aligned | {"b": product.b} if packed_shape else aligned),
        extended=product.op == "Gemm",
        trans_a=product.trans_a and not a_is_vector,
        trans_b=product.trans_b and not b_is_vector,
        packed_shape=packed_shape,
    ).call()
    result = result.squeeze(-2) if a_is_vector else result
    return result.squeeze(-1) if b_is_vector else result


def batched_trilu(
    trilu: Callable[[Tensor, Tensor | None], Tensor],
    x: Tensor,
    k: Tensor | None,
    x_axis: int | None,
    k_axis: int | None,
) -> Tensor:
    torch._check(x.ndim - (x_axis is not None) >= 2, lambda: "Trilu needs at least two axes")
    if k is None or k_axis is None:
        return trilu(x.movedim(x_axis or 0, 0), k)
    # A launch takes one diagonal.
    return torch.stack(
        [trilu(x if x_axis is None else x.select(x_axis, i), one) for i, one in enumerate(k.unbind(k_axis))]
    )
