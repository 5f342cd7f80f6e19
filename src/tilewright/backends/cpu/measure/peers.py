"""The peers on `cpu`, each driven in the fastest way that does the whole operator.

Outputs and working arrays are allocated beforehand. B is prepared then only if it is packed or quantised.
"""

from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import numpy as np

from tilewright.kernel.absent_peer import absent_peer
from tilewright.kernel.calling import Array
from tilewright.kernel.measuring import Call, OperandSet, Peer
from tilewright.kernel.onnx_peer import (
    inputs_read,
    is_integer_to_float,
    lacking_parts,
    operator_node,
    serialized,
)
from tilewright.problem.block_scales import covered
from tilewright.problem.case import Case
from tilewright.problem.dtypes import FLOAT64, HALF_FLOATS
from tilewright.problem.epilogue import ACTIVATIONS
from tilewright.problem.signature import (
    ADDENDS,
    B_ROLES,
    BLOCK_SCALES,
    COMPLEX_FACTORS,
    FLOAT8_FACTORS,
    FLOATS_FROM_BYTES,
    FREELY_TYPED,
    GROUPS,
    SUM_SCALES,
    Role,
)


def host_peers(case: Case, threads: int) -> list[Peer]:
    """The timer limits NumPy's threads, since that setting belongs to the process."""
    peers, signature = [], case.signature
    gives_integers = case.lowered.out.dtype.is_integer
    able = (
        ()
        if gives_integers
        else (*FREELY_TYPED, COMPLEX_FACTORS, FLOATS_FROM_BYTES, FLOAT8_FACTORS, *BLOCK_SCALES, GROUPS)
    )
    lacking = [part for part in signature.rare_parts if part not in able]
    if signature.activation is None and not lacking:
        bind = _numpy_trilu if case.signature.op == "Trilu" else _numpy_product
        peers.append(Peer("NumPy", partial(bind, case)))
    if _onnx_runtime_has(case):
        peers.append(Peer("ONNX Runtime", partial(_onnx_runtime, case, threads)))
    if find_spec("torch"):
        from tilewright.backends.cpu.measure.torch_peers import torch_peers

        peers += torch_peers(case, threads)
    return peers or [absent_peer("NumPy", lacking or [str(signature.activation)])]


def _numpy_trilu(case: Case, operands: OperandSet) -> Call:
    return partial(np.triu if case.signature.upper else np.tril, operands.inputs["a"], case.near_diagonal)


def _numpy_product(case: Case, operands: OperandSet) -> Call:
    signature, inputs, out = case.signature, operands.inputs, operands.out
    a, b = operands.factors(signature)
    # BLAS has neither 16-bit floats nor integers. Integer sums are exact while they fit the mantissa.
    too_long = signature.a.dtype.is_integer and a.shape[-1] * _largest_product(inputs) > 1 << 24
    wide = np.dtype(np.float64 if too_long or a.dtype == np.float64 else np.float32)
    wide = a.dtype if signature.a.dtype.is_complex else wide
    steps: list[Callable[[], object]] = []
    if signature.conjugate_a:  # NumPy has no way to tell BLAS.
        steps.append(partial(np.conjugate, a, a := np.empty_like(a)))
    if signature.conjugate_b:
        steps.append(partial(np.conjugate, b, b := np.empty_like(b)))

    def widened(array: Array, zero: Array | None) -> Array:
        if array.dtype == wide:
            return array
        copy = np.empty_like(array, wide)
        if zero is None:
            steps.append(partial(np.copyto, copy, array))
        else:
            steps.append(
                partial(np.subtract, array, zero.reshape(()) if zero.size == 1 else zero, copy, dtype=wide)
            )
        return copy

    b = widened(b, inputs.get("b_zero"))
    if signature.packed and steps:
        steps.pop()()
    a_zero = inputs.get("a_zero")
    a = widened(a, a_zero[:, None] if a_zero is not None and a_zero.ndim == 1 else a_zero)
    for name, factor in (("a", a), ("b", b)):
        if (scales := inputs.get(f"{name}_block_scale")) is not None:  # They are spread out beforehand.
            rows, columns = covered(name, factor.shape[-2:], scales.shape[-2:])
            spread = scales.astype(wide).repeat(rows, -2).repeat(columns, -1)
            steps.append(
                partial(np.multiply, factor, spread[..., : factor.shape[-2], : factor.shape[-1]], factor)
            )
    sums = out if out.dtype == wide else np.empty(out.shape, wide)
    if signature.offsets:
        spans = [slice(*ends) for ends in pairwise([0, *inputs["offsets"].tolist()])]
        steps += [
            partial(np.matmul, a[rows], matrix, sums[rows]) for rows, matrix in zip(spans, b, strict=True)
        ]
    else:
        steps.append(partial(np.matmul, a, b, sums))
    alpha, beta = case.alpha, case.beta
    if signature.is_integer:
        steps.append(partial(np.copyto, out, sums, "unsafe"))
        sums, wide, alpha, beta = out, out.dtype, int(alpha), int(beta)
    if signature.op == "Gemm" and alpha != 1:
        steps.append(partial(np.multiply, sums, alpha, sums))

    def apply(function: Callable[..., object], *roles: Role) -> None:
        for role in filter(inputs.__contains__, roles):
            operand = widened(inputs[role], None)
            steps.append(partial(function, sums, operand, sums))

    apply(np.multiply, *SUM_SCALES)
    if "bias" in inputs and beta != 0:
        bias = widened(inputs["bias"], None)
        if "scale_c" in inputs:
            steps.append(partial(np.multiply, bias, inputs["scale_c"], bias := np.empty_like(sums)))
        if beta != 1:
            steps.append(partial(np.multiply, bias, beta, bias := np.empty_like(bias)))
        steps.append(partial(np.add, sums, bias, sums))
    apply(np.add, "bias_vector")
    apply(np.multiply, "scale_out")
    apply(np.add, *signature.late_addends)
    if sums is not out:
        steps.append(partial(np.copyto, out, sums, "unsafe"))
    return steps[0] if len(steps) == 1 else partial(_in_turn, steps, out)


def _largest_product(inputs: Mapping[Role, Array]) -> int:
    a, b = inputs["a"].dtype == np.int8, inputs["b"].dtype == np.int8
    return (128 if a and "a_zero" not in inputs else 255) * (128 if b and "b_zero" not in inputs else 255)


def _in_turn(steps: list[Callable[[], object]], result: Array) -> Array:
    for step in steps:
        step()
    return result


def _onnx_runtime_has(case: Case) -> bool:
    signature = case.signature
    if is_integer_to_float(case):
        return _has_kernel(case)
    if signature.op == "Gemm" and signature.trans_a and len(signature.a.shape) > 2:
        return False
    is_matrix = signature.blocks or (signature.b and len(signature.b.shape) == 2)
    if signature.extended and (signature.is_integer or not is_matrix):
        return False
    if (lacking := lacking_parts(case)) and (lacking != ["bias_vector"] or signature.a.dtype == FLOAT64):
        return False
    if signature.a_zero is not None and signature.a_zero.span > 1:
        return False  # It takes only one zero point for A.
    return _has_kernel(case)


def _has_kernel(case: Case) -> bool:
    from onnxruntime.capi import onnxruntime_pybind11_state as state

    try:
        _session(case, 1, {})
    except (state.NotImplemented, state.InvalidGraph):
        return False
    return True


def _onnx_runtime(case: Case, threads: int, operands: OperandSet) -> Call:
    signature, inputs, out = case.signature, _onnx_inputs(case, operands.inputs), operands.out
    constant = B_ROLES if signature.blocks else ["b"] * signature.packed
    is_flat = signature.operator == "Gemm" and not is_integer_to_float(case)
    session = _session(case, threads, {role: inputs.pop(role) for role in constant if role in inputs})
    binding, steps = session.io_binding(), list[Callable[[], object]]()

    def bind(method: Callable[..., None], name: str, array: Array, shape: tuple[int, ...]) -> Array:
        """ONNX Runtime takes only dense arrays, so a view costs it a copy."""
        dense = array if array.flags.c_contiguous else np.empty(array.shape, array.dtype)
        method(name, "cpu", 0, _element_type(array.dtype.name), shape, dense.ctypes.data)
        return dense

    def as_matrix(array: Array) -> tuple[int, int]:
        return array.size // max(array.shape[-1], 1), array.shape[-1]

    for role, array in inputs.items():
        is_matrix = is_flat and role != "b" and len(signature.a.shape) != 2
        shape = as_matrix(array) if is_matrix and array.ndim else array.shape
        if (dense := bind(binding.bind_input, role, array, shape)) is not array:
            steps.append(partial(np.copyto, dense, array))
    shape = as_matrix(out) if is_flat else out.shape
    steps.append(partial(session.run_with_iobinding, binding))
    if (dense := bind(binding.bind_output, "out", out, shape)) is not out:
        steps.append(partial(np.copyto, out, dense))
    return partial(_in_turn, steps, out)


def _onnx_inputs(case: Case, inputs: Mapping[Role, Array]) -> dict[Role, Array]:
    chosen = {role: inputs[role] for role in inputs_read(case)}
    if is_integer_to_float(case):
        return {role: x if role in ("a", "b") else x.reshape(-1) for role, x in chosen.items()}
    for role in ADDENDS:
        if role in chosen and len(case.signature.a.shape) > 2 and chosen[role].ndim > 1:
            chosen[role] = np.broadcast_to(chosen[role], case.lowered.out.shape)
    return chosen


def _element_type(dtype: str) -> int:
    import ml_dtypes
    from onnx import helper

    return int(helper.np_dtype_to_tensor_dtype(np.dtype(getattr(ml_dtypes, dtype, dtype))))


def _session(case: Case, threads: int, constants: Mapping[Role, Array]) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Enough to bridge two calls. The next turn waits for these threads, which would spin ten times as long.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "5000")
    return onnxruntime.InferenceSession(_model(case, constants), options, providers=["CPUExecutionProvider"])


def _model(case: Case, constants: Mapping[Role, Array]) -> Any:
    from onnx import TensorProto, helper

    signature, layouts = case.signature, inputs_read(case)
    # Its 16-bit products are missing, or far slower than widening first.
    widens = signature.op in ("Gemm", "MatMul") and signature.a.dtype in HALF_FLOATS
    cast = [role for role, x in layouts.items() if x.dtype in HALF_FLOATS and signature.op != "Trilu"]
    names = {role: f"wide_{role}" if role in cast else role for role in layouts}
    nodes = [helper.make_node("Cast", [role], [names[role]], to=TensorProto.FLOAT) for role in cast]
    nodes.append(operator_node(case, names, "sums"))

    def follow(op: str, *more: str, **attributes: Any) -> None:
        nodes.append(helper.make_node(op, [*nodes[-1].output, *more], [f"step_{len(nodes)}"], **attributes))

    if "bias_vector" in names:
        follow("Add", names["bias_vector"])
    if activation := ACTIVATIONS.get(signature.activation or ""):
        follow(activation.onnx, **activation.options, **activation.onnx_options)
    for role in signature.late_addends:
        follow("Add", names[role])
    if widens:
        follow("Cast", to=_element_type(case.lowered.out.dtype.name))
    nodes[-1].output[0] = "out"
    *inputs, out = (
        helper.make_tensor_value_info(role, _element_type(layout.dtype.name), None)
        for role, layout in (layouts | {"out": case.lowered.out}).items()
        if role not in constants
    )
    return serialized(
        case, nodes, inputs, [out], **{role: np.ascontiguousarray(x) for role, x in constants.items()}
    )
