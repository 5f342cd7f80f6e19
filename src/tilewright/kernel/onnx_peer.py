"""A case as ONNX spells it, for the peers that ONNX Runtime runs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tilewright.problem import matmul_nbits
from tilewright.problem.case import Case
from tilewright.problem.signature import ONNX_INPUTS, QUANTISED_WEIGHTS, Layout, Role


def inputs_read(case: Case) -> dict[Role, Layout]:
    return {role: x for role, x in case.signature.inputs.items() if role != "bias" or case.beta != 0}


def lacking_parts(case: Case) -> list[str]:
    """The signature's `rare_parts`, less the quantised weights that MatMulNBits takes."""
    taken = QUANTISED_WEIGHTS if matmul_nbits.can_say(case.signature, case.alpha, case.beta) else None
    return [part for part in case.signature.rare_parts if part != taken]


def operator_node(case: Case, names: Mapping[Role, str], result: str) -> Any:
    """Trilu reads its diagonal from the constant that `serialized` adds."""
    from onnx import helper

    signature, attributes = case.signature, dict[str, Any]()
    arguments = [
        names.get(role, "")
        for role in (matmul_nbits.INPUTS if signature.blocks else ONNX_INPUTS[signature.op])
    ]
    while not arguments[-1]:
        arguments.pop()
    if signature.blocks:
        attributes = {"domain": "com.microsoft", **matmul_nbits.attributes_of(signature)}
    elif signature.op == "Gemm":
        attributes = {"alpha": float(case.alpha), "beta": float(case.beta), "transB": int(signature.trans_b)}
        attributes["transA"] = int(signature.trans_a and len(signature.a.shape) > 1)
    elif signature.op == "Trilu":
        arguments, attributes = [*arguments, "k"], {"upper": int(signature.upper)}
    return helper.make_node(signature.operator, arguments, [result], **attributes)


def serialized(case: Case, nodes: list[Any], inputs: list[Any], outputs: list[Any], **constants: Any) -> Any:
    from onnx import helper, numpy_helper

    constants |= {"k": np.array(case.near_diagonal, np.int64)} if case.signature.op == "Trilu" else {}
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "peer", inputs, outputs, tensors)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
