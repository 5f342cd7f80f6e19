"""ONNX Runtime's attention nodes, as the products that they replaced: Q, K, Q·Kᵀ, V and the mix."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import ml_dtypes
import numpy as np
from onnx import TensorProto

from tilewright.plan.onnx.fused import dequantised, integer_product
from tilewright.plan.onnx.steps import Expansion
from tilewright.problem.errors import InputError

_PARTS = ("query", "key", "value")


def attention(fused: Expansion) -> None:
    x, weights, bias, mask, past, added = fused.inputs(6)
    widths = fused.options.get("qkv_hidden_sizes") or [fused.tensors[weights].shape[1] // 3] * 3
    projected = []
    for part, b, c in zip(_PARTS, _cut(fused, weights, widths), _cut(fused, bias, widths), strict=True):
        product = fused.add("MatMul", x, b)
        projected.append(fused.add("Add", product, c) if c else product)
        fused.is_product(part, "Gemm", {"a": x, "b": b, "bias": c}, extended=True)
    _self_attention(fused, projected, widths[0], like=x, mask=mask, past=past, added=added)


def quantised_attention(fused: Expansion) -> None:
    x, weights, bias, x_scale, scale, mask, x_zero, zero, past = fused.inputs(9)
    widths, projected = [fused.tensors[weights].shape[1] // 3] * 3, []
    pieces = (_cut(fused, name, widths) for name in (weights, bias, scale, zero))
    for part, b, c, b_scale, b_zero in zip(_PARTS, *pieces, strict=True):
        floats = dequantised(fused, integer_product(fused, part, x, b, x_zero, b_zero), x_scale, b_scale)
        projected.append(fused.add("Add", fused.add("CastLike", floats, c), c))
    _self_attention(fused, projected, widths[0], like=bias, mask=mask, past=past, added="")


def multi_head_attention(fused: Expansion) -> None:
    query, key, value, bias, mask, added, *past = fused.inputs(8)
    if not (key and value) or any(fused.node.input[8:]) or any(fused.node.output[3:]):
        raise InputError(
            "attention with packed inputs, a shared cache or its scores as an output is not planned"
        )
    shapes = [fused.tensors[name].shape for name in (query, key, value)]
    # The key and the value of a cross attention may come in heads already, and then take no bias.
    widths = [shape[2] if len(shape) == 3 else shape[1] * shape[3] for shape in shapes]
    q, *kv = (
        _in_heads(fused, fused.add("Add", name, c) if c else name) if len(shape) == 3 else name
        for name, shape, c in zip((query, key, value), shapes, _cut(fused, bias, widths), strict=True)
    )
    k, v = (fused.add("Concat", old, new, axis=2) if old else new for old, new in zip(past, kv, strict=True))
    keys = shapes[1][-2] + (fused.tensors[past[0]].shape[2] if past[0] else 0)
    masks = _masks(fused, mask, added, query, (*shapes[0][:2], keys))
    fused.give(_mixed(fused, q, k, v, widths[0], query, masks), k, v)


def _self_attention(
    fused: Expansion, projected: Sequence[str], width: int, *, like: str, mask: str, past: str, added: str
) -> None:
    if fused.options.get("do_rotary") or fused.options.get("past_present_share_buffer"):
        raise InputError("attention with a rotary embedding or a shared cache is not planned")
    batch, queries, _ = fused.tensors[fused.node.input[0]].shape
    q, *kv = (_in_heads(fused, name) for name in projected)
    if past:
        kv = [fused.add("Concat", fused.add("Gather", past, i), new, axis=2) for i, new in enumerate(kv)]
    keys = queries + (fused.tensors[past].shape[3] if past else 0)
    k, v = kv
    results = [_mixed(fused, q, k, v, width, like, _masks(fused, mask, added, like, (batch, queries, keys)))]
    if any(fused.node.output[1:]):
        results.append(fused.add("Concat", *(fused.add("Unsqueeze", name, [0]) for name in kv), axis=0))
    fused.give(*results)


def _mixed(fused: Expansion, q: str, k: str, v: str, width: int, like: str, masks: Sequence[str]) -> str:
    scale = fused.options.get("scale") or (width // fused.options["num_heads"]) ** -0.5
    scaled = fused.add("Mul", q, np.array(scale, fused.dtype(like)))
    scores = fused.add("MatMul", scaled, fused.add("Transpose", k, perm=[0, 1, 3, 2]))
    fused.is_product("scores", "Gemm", {"a": q, "b": k}, options={"alpha": scale, "transB": 1}, extended=True)
    for mask in masks:
        scores = fused.add("Add", scores, mask)
    shares = fused.add("Softmax", scores, axis=-1)
    mixed = fused.add("MatMul", shares, v)
    fused.is_product("mix", "MatMul", {"a": shares, "b": v})
    return fused.add("Reshape", fused.add("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])


def _masks(fused: Expansion, mask: str, added: str, like: str, sizes: tuple[int, ...]) -> list[str]:
    """What is added to the scores."""
    (batch, queries, keys), dtype, masks = sizes, fused.dtype(like), [added] if added else []
    zero, positions = np.zeros((), dtype), fused.add("Range", 0, keys, 1)
    if mask:
        shape, whole = fused.tensors[mask].shape, fused.add("Cast", mask, to=TensorProto.INT64)
        if shape == (batch,):  # The length of each sequence.
            seen = fused.add("Less", positions, fused.add("Reshape", whole, [batch, 1, 1, 1]))
        elif shape in ((batch, keys), (batch, queries, keys)):
            seen = fused.add("Greater", fused.add("Reshape", whole, [batch, 1, -1, keys]), 0)
        else:
            raise InputError(f"attention with a mask of shape {list(shape)} is not planned")
        hidden = max(fused.options.get("mask_filter_value", -10000.0), float(ml_dtypes.finfo(dtype).min))
        masks.append(fused.add("Where", seen, zero, np.array(hidden, dtype)))
    if fused.options.get("unidirectional"):
        own = fused.add("Unsqueeze", fused.add("Range", keys - queries, keys, 1), [1])
        masks.append(fused.add("Where", fused.add("Greater", positions, own), np.array(-np.inf, dtype), zero))
    return masks


def _in_heads(fused: Expansion, name: str) -> str:
    heads = fused.add("Reshape", name, [0, 0, fused.options["num_heads"], -1])
    return fused.add("Transpose", heads, perm=[0, 2, 1, 3])


def _cut(fused: Expansion, name: str, widths: Sequence[int]) -> list[str]:
    """Q's, K's and V's part of the last axis. All three share a single number."""
    if not name or fused.tensors[name].shape in ((), (1,)):
        return [name] * 3
    return [
        fused.add("Slice", name, [start], [end], [-1]) for start, end in pairwise([0, *accumulate(widths)])
    ]
