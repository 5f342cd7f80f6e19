"""The vendor's libraries on a GPU, through torch."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import torch

from tilewright.kernel.absent_peer import absent_peer
from tilewright.kernel.expanding import zero_points
from tilewright.kernel.measuring import Call, OperandSet, Peer
from tilewright.kernel.sizes import round_up
from tilewright.kernel.torch_peer import epilogue_parts, float_product, trilu
from tilewright.problem.case import Case
from tilewright.problem.dtypes import BFLOAT16, FLOAT8
from tilewright.problem.signature import (
    BLOCK_SCALES,
    COMPLEX_FACTORS,
    FLOAT8_FACTORS,
    FLOATS_FROM_BYTES,
    QUANTISED_WEIGHTS,
    SUM_SCALES,
)

_BARE_PRODUCT = "the bare product: padded s8, B transposed beforehand, no zero points"


def torch_peers(case: Case) -> list[Peer]:
    amd = bool(torch.version.hip)
    if case.signature.op == "Trilu":
        return [Peer("torch", partial(trilu, case))]
    signature = case.signature
    if signature.offsets and not signature.has_float8 and case.alpha == 1:
        return [Peer("torch._grouped_mm", partial(_grouped_product, case))]
    if signature.a.dtype.is_integer:
        caveat = _BARE_PRODUCT + ", no scales or floats" * case.lowered.out.dtype.is_float
        peer = Peer("hipBLASLt" if amd else "cuBLASLt", partial(_bare_product, case), caveat)
        lacking = [part for part in signature.rare_parts if part not in (*SUM_SCALES, FLOATS_FROM_BYTES)]
    else:
        peer = Peer("rocBLAS" if amd else "cuBLAS", partial(_float_product, case))
        able = (*epilogue_parts(signature), COMPLEX_FACTORS, QUANTISED_WEIGHTS, FLOAT8_FACTORS, *BLOCK_SCALES)
        lacking = [part for part in signature.rare_parts if part not in able]
    others = [Peer("torch int4", partial(_int4_product, case))] * _has_int4_product(case)
    others += [Peer("torch._scaled_mm", partial(_float8_product, case))] * _has_float8_product(case)
    return [absent_peer(peer.name, lacking) if lacking else peer, *others]


def _has_int4_product(case: Case) -> bool:
    signature, blocks = case.signature, case.signature.blocks
    if blocks is None or signature.bias or signature.extended or signature.trans_a or case.alpha != 1:
        return False
    fits = blocks.depth % max(blocks.size, 128) == case.lowered.n % 8 == 0 and len(signature.a.shape) == 2
    return fits and signature.a.dtype == BFLOAT16 and blocks.bits == 4 and 32 <= blocks.size <= 256


def _int4_product(case: Case, operands: OperandSet) -> Call:
    """torch has a byte's first weight in its high bits, and takes a weight as (q − 8)·scale + offset."""
    inputs, blocks, n = operands.inputs, case.signature.blocks, case.lowered.n
    assert blocks is not None
    values, scales = inputs["b"].flatten(1), inputs["b_scale"].float().reshape(n, -1, 1)
    packed = torch._convert_weight_to_int4pack(values << 4 | values >> 4, 8)
    offsets = (8 - zero_points(inputs.get("b_zero"), blocks, n)) * scales
    parts = torch.cat([scales, offsets], -1).transpose(0, 1).contiguous().bfloat16()
    return partial(torch._weight_int4pack_mm, inputs["a"], packed, blocks.size, parts)


def _has_float8_product(case: Case) -> bool:
    signature, sizes = case.signature, case.lowered
    factors = [x for x in (signature.a, signature.b) if x and len(x.shape) == 2 and x.dtype in FLOAT8]
    roles = signature.inputs.keys() - {"a", "b", "bias"}
    is_plain = (roles <= {"scale_a", "scale_b"} or roles == {*BLOCK_SCALES}) and not signature.activation
    is_whole = sizes.n % 16 == (sizes.k or 0) % 16 == 0
    return len(factors) == 2 and is_plain and is_whole and case.alpha == case.beta == 1


def _float8_product(case: Case, operands: OperandSet) -> Call:
    """Beforehand, the factors and their scales get the layouts that it asks for."""
    (a, b), inputs = operands.factors(case.signature), operands.inputs
    if case.signature.a_block_scale:
        a_scales, b_scales = (inputs[role].float().T.contiguous().T for role in BLOCK_SCALES)
        scales = [a_scales, b_scales.contiguous() if b_scales.shape[1] == b.shape[1] else _in_fours(b_scales)]
    else:
        scales = [inputs.get(x, torch.ones((), device=a.device)).float() for x in ("scale_a", "scale_b")]
        shapes = [(1, 1)] * 2 if all(x.numel() == 1 for x in scales) else [(len(a), 1), (1, b.shape[1])]
        scales = [x.expand(shape).contiguous() for x, shape in zip(scales, shapes, strict=True)]
    rest: dict[str, Any] = {"bias": inputs.get("bias"), "out_dtype": operands.out.dtype}
    return partial(torch._scaled_mm, a.contiguous(), b.T.contiguous().T, scales[0], scales[1], **rest)


def _in_fours(scales: torch.Tensor) -> torch.Tensor:
    """cuBLAS takes K's blocks to be padded to a multiple of four, whatever strides torch asks for."""
    padded = torch.nn.functional.pad(scales.T, (0, -len(scales) % 4)).contiguous()
    return padded.as_strided(scales.shape, (1, len(scales)))


def _grouped_product(case: Case, operands: OperandSet) -> Call:
    (a, b), offsets = operands.factors(case.signature), operands.inputs["offsets"].int()
    return partial(torch._grouped_mm, a, b, offsets, out_dtype=operands.out.dtype)


def _float_product(case: Case, operands: OperandSet) -> Call:
    torch.backends.cuda.matmul.allow_tf32 = case.signature.precision == "tf32"
    return float_product(case, operands)


def _bare_product(case: Case, operands: OperandSet) -> Call:
    a, b = operands.factors(case.signature)
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    if prod(b.shape[:-2]) == 1:
        a, b = a.reshape(prod(a.shape[:-1]), a.shape[-1]), b.reshape(b.shape[-2:])
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (m, k), n = a.shape[-2:], b.shape[-1]
    # cuBLASLt's fast kernels need 16-byte rows, and torch more than 16 rows.
    rows, columns, depth = max(m, 32), round_up(n, 16), round_up(k, 16)

    def padded(lines: torch.Tensor, count: int) -> torch.Tensor:
        result = torch.zeros((*batch, count, depth), dtype=torch.int8, device=lines.device)
        result[..., : lines.shape[-2], :k] = lines.view(torch.int8)
        return result.view(prod(batch), count, depth)

    out = torch.empty((prod(batch), rows, columns), dtype=torch.int32, device=a.device)
    products: list[Callable[[], object]] = [
        partial(torch._int_mm, left, right.T, out=target)
        for left, right, target in zip(padded(a, rows), padded(b.mT, columns), out, strict=True)
    ]
    return lambda: [product() for product in products]
