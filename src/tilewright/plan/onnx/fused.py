"""Nodes that hold one product and what surrounds it. Most are the work of ONNX Runtime's optimiser."""

from typing import Any

import numpy as np
from onnx import TensorProto

from tilewright.plan.onnx.steps import Expansion
from tilewright.problem.signature import SCALED_INPUTS


def fused_matmul(fused: Expansion) -> None:
    operands = dict(zip("ab", fused.inputs(2), strict=True))
    options, axes, turned = {"alpha": fused.options.get("alpha", 1.0)}, {}, []
    for role, name in operands.items():
        order = list(range(len(fused.tensors[name].shape)))
        if len(order) > 2 and fused.options.get(f"transBatch{role.upper()}"):
            order = axes[role] = [*order[1:-1], 0, order[-1]]
        if len(order) > 1 and fused.options.get(f"trans{role.upper()}"):
            order, options[f"trans{role.upper()}"] = [*order[:-2], order[-1], order[-2]], 1
        turned.append(fused.add("Transpose", name, perm=order))
    dtype = fused.dtype(operands["a"])
    result = _scaled_product(fused, turned, options["alpha"], dtype)
    extended = options != {"alpha": 1.0}
    fused.is_product(
        "", "Gemm" if extended else "MatMul", operands, options=options, axes=axes, extended=extended
    )
    fused.give(result)


def _scaled_product(fused: Expansion, operands: list[str], alpha: float, dtype: Any) -> str:
    """Sums that alpha brings back into range must not overflow a 16-bit type first."""
    wide = np.promote_types(dtype, np.float32).type(alpha)
    sums = fused.add("MatMul", *(fused.add("CastLike", name, wide) for name in operands))
    return fused.add("CastLike", fused.add("Mul", sums, wide), np.zeros((), dtype))


def fused_gemm(fused: Expansion) -> None:
    operands = dict(zip(("a", "b", "bias"), fused.inputs(3), strict=True))
    options = {key: x for key, x in fused.options.items() if not key.startswith("activation")}
    arguments = {
        key.removeprefix("activation_"): x
        for key, x in fused.options.items()
        if key.startswith("activation_")
    }
    activation = fused.options.get("activation", b"Identity").decode()
    result = fused.add("Gemm", *operands.values(), **options)
    if activation == "Relu" and fused.dtype(operands["a"]) != np.float64:
        result = fused.add("Relu", result)
        fused.is_product("", "Gemm", operands, options=options, extended=True, activation="relu")
    else:
        fused.is_product("", "Gemm", operands, options=options)
        result = fused.add(activation, result, **arguments)
        fused.remark = f"our kernels do not fuse its {activation}, so no time includes it"
    fused.give(result)


def gemm_fast_gelu(fused: Expansion) -> None:
    a, b, bias = fused.inputs(3)
    result = fused.add("Gelu", _biased(fused, fused.add("MatMul", a, b), bias), approximate="tanh")
    fused.is_product("", "Gemm", {"a": a, "b": b, "bias": bias}, extended=True, activation="gelu_tanh")
    fused.give(result)


def matmul_integer_to_float(fused: Expansion) -> None:
    _scaled_bytes(fused, *fused.inputs(7))


def dynamic_quantize_matmul(fused: Expansion) -> None:
    floats, b, b_scale, b_zero, bias = fused.inputs(5)
    a, a_scale, a_zero = fused.add_several(3, "DynamicQuantizeLinear", floats)
    _scaled_bytes(fused, a, b, a_scale, b_scale, a_zero, b_zero, bias)


def _scaled_bytes(fused: Expansion, *inputs: str) -> None:
    a, b, a_scale, b_scale, a_zero, b_zero, bias = inputs
    floats = dequantised(fused, fused.add("MatMulInteger", a, b, a_zero, b_zero), a_scale, b_scale)
    result = _biased(fused, fused.add("CastLike", floats, b_scale), bias)
    fused.is_product("", "Gemm", dict(zip(SCALED_INPUTS, inputs, strict=True)), extended=True)
    fused.give(result)


def qlinear_matmul(fused: Expansion) -> None:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = fused.inputs(8)
    result = dequantised(fused, integer_product(fused, "", a, b, a_zero, b_zero), a_scale, b_scale)
    fused.give(_quantised(fused, result, scale, zero))


def qgemm(fused: Expansion) -> None:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = fused.inputs(9)
    axes = {role: [1, 0] for role in "ab" if fused.options.get(f"trans{role.upper()}")}
    turned = [fused.add("Transpose", x, perm=axes.get(role, [0, 1])) for role, x in (("a", a), ("b", b))]
    sums = fused.add("MatMulInteger", *turned, a_zero, b_zero)
    fused.is_product("", "MatMulInteger", {"a": a, "b": b, "a_zero": a_zero, "b_zero": b_zero}, axes=axes)
    result = dequantised(fused, _biased(fused, sums, bias), a_scale, b_scale)
    result = fused.add("Mul", result, np.float32(fused.options.get("alpha", 1.0)))
    fused.give(_quantised(fused, result, scale, zero) if scale else result)


def integer_product(fused: Expansion, part: str, a: str, b: str, a_zero: str, b_zero: str) -> str:
    sums = fused.add("MatMulInteger", a, b, a_zero, b_zero)
    fused.is_product(part, "MatMulInteger", {"a": a, "b": b, "a_zero": a_zero, "b_zero": b_zero})
    return sums


def dequantised(fused: Expansion, sums: str, a_scale: str, b_scale: str) -> str:
    sums, *scales = (fused.add("Cast", name, to=TensorProto.FLOAT) for name in (sums, a_scale, b_scale))
    return fused.add("Mul", sums, fused.add("Mul", *scales))


def _quantised(fused: Expansion, floats: str, scale: str, zero: str) -> str:
    return fused.add("QuantizeLinear", floats, fused.add("Cast", scale, to=TensorProto.FLOAT), zero)


def _biased(fused: Expansion, result: str, bias: str) -> str:
    return fused.add("Add", result, bias) if bias else result
