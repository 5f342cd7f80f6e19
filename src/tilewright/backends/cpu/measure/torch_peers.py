"""PyTorch as a peer on `cpu`: MKL and oneDNN, on the arrays that the others get."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from tilewright.kernel.calling import Array
from tilewright.kernel.measuring import Call, OperandSet, Peer
from tilewright.kernel.torch_peer import epilogue_parts, float_product, followed_by_epilogue, trilu
from tilewright.problem.case import Case
from tilewright.problem.dtypes import BFLOAT16, FLOAT32
from tilewright.problem.signature import COMPLEX_FACTORS

Binder = Callable[[Case, OperandSet], Call]


def torch_peers(case: Case, threads: int) -> list[Peer]:
    return [Peer(name, partial(_on_arrays, bind, case, threads)) for name, bind in _ways(case).items()]


def _ways(case: Case) -> dict[str, Binder]:
    signature, sizes = case.signature, case.lowered
    layouts = [*signature.inputs.values(), sizes.out]
    if any(min(x.strides, default=0) < 0 or not hasattr(torch, x.dtype.name) for x in layouts):
        return {}
    if signature.op == "Trilu":
        return {"PyTorch": trilu}
    assert signature.b is not None
    are_matrices = len(signature.a.shape) == len(signature.b.shape) == 2
    if signature.a.dtype.is_integer:
        return {"PyTorch": _integer_product} if are_matrices and not signature.extended else {}
    able = (*epilogue_parts(signature), COMPLEX_FACTORS)
    if sizes.out.dtype != signature.a.dtype or any(part not in able for part in signature.rare_parts):
        return {}
    ways: dict[str, Binder] = {"PyTorch": float_product}
    is_layer = are_matrices and case.alpha == 1
    is_layer &= signature.bias is None or (case.beta == 1 and signature.bias.shape == (sizes.n,))
    if signature.packed and is_layer and torch.backends.mkldnn.is_available():
        if signature.a.dtype == FLOAT32 and torch.backends.mkl.is_available():
            ways["PyTorch (MKL, packed)"] = _mkl_layer
        if signature.a.dtype == FLOAT32 or (
            signature.a.dtype == BFLOAT16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        ):
            ways["PyTorch (oneDNN, packed)"] = _onednn_layer
    return ways


def _on_arrays(bind: Binder, case: Case, threads: int, operands: OperandSet) -> Call:
    torch.set_num_threads(threads)
    out = _tensor(operands.out)
    call = bind(case, OperandSet({role: _tensor(x) for role, x in operands.inputs.items()}, out))

    def as_array() -> Array:
        result = call()
        assert isinstance(result, torch.Tensor)
        if result.data_ptr() == out.data_ptr():
            return operands.out
        return result.view(torch.uint8).numpy().view(operands.out.dtype)

    return as_array


def _tensor(array: Array) -> torch.Tensor:
    """On the same memory. NumPy's bfloat16 and float8 are unknown to torch, so they go as integers."""
    words = array if array.dtype.isbuiltin == 1 else array.view(np.dtype(f"i{array.itemsize}"))
    return torch.from_numpy(words).view(getattr(torch, array.dtype.name))


def _mkl_layer(case: Case, operands: OperandSet) -> Call:
    """As Inductor runs a frozen Linear. It has no way to take its output."""
    (a, b), bias = operands.factors(case.signature), operands.inputs.get("bias")
    weights = b.T.contiguous()
    packed = torch.ops.mkl._mkl_reorder_linear_weight(weights, len(a))
    layer = partial(torch.ops.mkl._mkl_linear, a, packed, weights, bias, len(a))
    return followed_by_epilogue(case, operands, layer)


def _onednn_layer(case: Case, operands: OperandSet) -> Call:
    (a, b), bias = operands.factors(case.signature), operands.inputs.get("bias")
    packed = torch.ops.mkldnn._reorder_linear_weight(b.T.contiguous(), len(a))
    layer = partial(torch.ops.mkldnn._linear_pointwise, a, packed, bias, "none", [], "")
    return followed_by_epilogue(case, operands, layer)


def _integer_product(case: Case, operands: OperandSet) -> Call:
    """`_int_mm` has no zero points, and no unsigned B: (a − p)(b − q) = ab − q·Σa − p·(Σb − K·q)."""
    (a, b), out = operands.factors(case.signature), operands.out
    p, q = (operands.inputs[x].int() if x in operands.inputs else None for x in ("a_zero", "b_zero"))
    shifts_a, shifts_b = a.dtype == torch.uint8 and not _takes_unsigned_a(), b.dtype == torch.uint8
    p, q = _lowered(p) if shifts_a else p, _lowered(q) if shifts_b else q
    p = None if p is None else p.reshape(-1, 1)

    def prepared() -> tuple[torch.Tensor, torch.Tensor | None]:
        signed = b.view(torch.int8) ^ -128 if shifts_b else b
        sums = None if p is None else signed.sum(0, dtype=torch.int32) - (0 if q is None else len(b) * q)
        return signed, sums

    constant = prepared() if case.signature.packed else None

    def call() -> torch.Tensor:
        x, (y, sums) = a.view(torch.int8) ^ -128 if shifts_a else a, constant or prepared()
        result = torch._int_mm(x, y, out=out) if out.is_contiguous() else torch._int_mm(x, y)
        if q is not None:
            result.addcmul_(x.sum(1, keepdim=True, dtype=torch.int32), q, value=-1)
        if p is not None and sums is not None:
            result.addcmul_(p, sums, value=-1)
        return out if result is out else out.copy_(result)

    return call


def _lowered(zero: torch.Tensor | None) -> torch.Tensor:
    """The zero point of unsigned bytes that have been made signed."""
    return torch.add(torch.tensor(-128, dtype=torch.int32), 0 if zero is None else zero)


def _takes_unsigned_a() -> bool:
    try:
        torch._int_mm(torch.ones(1, 1, dtype=torch.uint8), torch.ones(1, 1, dtype=torch.int8))
    except RuntimeError:
        return False
    return True
