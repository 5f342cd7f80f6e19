"""A case as ONNX spells it, for the peers that ONNX Runtime runs."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from tilewright.problem import matmul_nbits
from tilewright.problem.case import Case
from tilewright.problem.dtypes import FLOAT32
from tilewright.problem.signature import ONNX_INPUTS, QUANTISED_WEIGHTS, SCALED_INPUTS, Layout, Role


def inputs_read(case: Case) -> dict[Role, Layout]:
    return {role: x for role, x in case.signature.inputs.items() if role != "bias" or case.beta != 0}


def lacking_parts(case: Case) -> list[str]:
    """The signature's `rare_parts`, less the quantised weights that MatMulNBits takes."""
    taken = QUANTISED_WEIGHTS if matmul_nbits.can_say(case.signature, case.alpha, case.beta) else None
    return [part for part in case.signature.rare_parts if part != taken]


def is_integer_to_float(case: Case) -> bool:
    """Whether MatMulIntegerToFloat says it: in float32, with one scale for A and any for B's columns."""
    signature, inputs = case.signature, case.signature.inputs
    if not (signature.a.dtype.is_integer and {"scale_a", "scale_b"} <= inputs.keys() <= {*SCALED_INPUTS}):
        return False
    if signature.trans_a or signature.trans_b or signature.activation or case.alpha != 1 or case.beta != 1:
        return False
    parts = {role: x for role, x in inputs.items() if role not in ("a", "b")}
    counts = dict.fromkeys(("scale_b", "b_zero"), (1, case.lowered.n)) | {"bias": (case.lowered.n,)}
    return (
        len(inputs["b"].shape) == 2
        and {x.dtype for x in (case.lowered.out, *parts.values()) if x.dtype.is_float} == {FLOAT32}
        and all(prod(x.shape[:-1]) == 1 and prod(x.shape) in counts.get(r, (1,)) for r, x in parts.items())
    )


def operator_node(case: Case, names: Mapping[Role, str], result: str) -> Any:
    """Trilu reads its diagonal from the constant that `serialized` adds."""
    from onnx import helper

    signature, attributes = case.signature, dict[str, Any]()
    operator, roles = (
        signature.operator,
        matmul_nbits.INPUTS if signature.blocks else ONNX_INPUTS[signature.op],
    )
    if is_scaled := is_integer_to_float(case):
        operator, roles = "MatMulIntegerToFloat", SCALED_INPUTS
    arguments = [names.get(role, "") for role in roles]
    while not arguments[-1]:
        arguments.pop()
    if signature.blocks:
        attributes = {"domain": "com.microsoft", **matmul_nbits.attributes_of(signature)}
    elif is_scaled:
        attributes = {"domain": "com.microsoft"}
    elif signature.op == "Gemm":
        attributes = {"alpha": float(case.alpha), "beta": float(case.beta), "transB": int(signature.trans_b)}
        attributes["transA"] = int(signature.trans_a and len(signature.a.shape) > 1)
    elif signature.op == "Trilu":
        arguments, attributes = [*arguments, "k"], {"upper": int(signature.upper)}
    return helper.make_node(operator, arguments, [result], **attributes)


def serialized(case: Case, nodes: list[Any], inputs: list[Any], outputs: list[Any], **constants: Any) -> Any:
    from onnx import helper, numpy_helper

    constants |= {"k": np.array(case.near_diagonal, np.int64)} if case.signature.op == "Trilu" else {}
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "peer", inputs, outputs, tensors)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
