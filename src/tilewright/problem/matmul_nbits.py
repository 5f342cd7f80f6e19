"""ONNX Runtime's MatMulNBits as a signature, for the files that spell it as that operator."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tilewright.problem.blocks import Blocks
from tilewright.problem.errors import InputError
from tilewright.problem.lowering import b_matrices
from tilewright.problem.signature import Layout, Role, Signature

NAME = "MatMulNBits"
# In its order. The one with no role is g_idx, which is deprecated.
INPUTS: tuple[Role, ...] = ("a", "b", "b_scale", "b_zero", "", "bias")
ATTRIBUTES = ("K", "N", "bits", "block_size", "accuracy_level")
_INT8_ALLOWED = 4


def signature_of(layouts: Mapping[Role, Layout], attributes: Mapping[str, int]) -> Signature:
    if missing := [name for name in ("K", "N", "block_size") if name not in attributes]:
        raise InputError(f"{NAME} needs the attribute {missing[0]}")
    if not 0 <= (level := attributes.get("accuracy_level", 0)) <= _INT8_ALLOWED:
        raise InputError(f"accuracy_level is from 0 to {_INT8_ALLOWED}, not {level}")
    n, blocks = attributes["N"], Blocks(attributes.get("bits", 4), attributes["block_size"], attributes["K"])
    blocks.check()
    if (b := layouts.get("b")) and b.shape[:1] != (n,):
        wanted = [n, blocks.per_column, blocks.size // blocks.per_byte]
        raise InputError(f"b has shape {list(b.shape)}; with N={n} it must be {wanted}")
    tensors: Mapping[Role, Any] = layouts
    return replace(
        Signature("Gemm", **tensors), blocks=blocks, precision="int8" if level == _INT8_ALLOWED else "full"
    )


def attributes_of(signature: Signature) -> dict[str, int]:
    blocks, n = signature.blocks, b_matrices(signature).shape[-1]
    assert blocks is not None
    level = _INT8_ALLOWED * (signature.precision == "int8")
    return dict(zip(ATTRIBUTES, (blocks.depth, n, blocks.bits, blocks.size, level), strict=True))


def can_say(signature: Signature, alpha: float, beta: float) -> bool:
    """Whether the operator computes all that comes before any activation."""
    if signature.blocks is None or signature.b is None or signature.trans_a or alpha != 1:
        return False
    return signature.bias is None or (signature.bias.shape == signature.b.shape[:1] and beta == 1)
