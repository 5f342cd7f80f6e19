"""One node of an ONNX graph on its own: its parts, the types of its outputs, and their values.

ONNX answers for the standard operators, and ONNX Runtime for those that it adds.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import NodeProto, TensorProto, TypeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

RUNTIME_DOMAIN = "com.microsoft"
# The newest that every supported release of ONNX Runtime reads.
OPSET, _IR_VERSION = 21, 10

Opsets = Mapping[str, int]


@dataclass(frozen=True, slots=True)
class Tensor:
    element: int  # ONNX's number for the type.
    shape: tuple[int, ...]
    constant: bool = False  # Equal in every run with these shapes.
    values: Any = None  # A NumPy array, if it is small and constant.


def tensor_of(values: Any) -> Tensor:
    return Tensor(helper.np_dtype_to_tensor_dtype(values.dtype), values.shape, True, values)


def attributes_of(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def subgraphs(node: NodeProto) -> Iterable[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH)


def nodes_within(node: NodeProto) -> Iterator[NodeProto]:
    yield node
    for graph in subgraphs(node):
        for inner in graph.node:
            yield from nodes_within(inner)


def evaluate_node(node: NodeProto, inputs: Mapping[str, Any], opsets: Opsets) -> dict[str, Any]:
    # Given a node alone, the evaluator would take the newest opset.
    names = list(filter(None, node.output))
    takes, gives = (list(map(helper.make_empty_tensor_value_info, each)) for each in (inputs, names))
    try:
        evaluator = ReferenceEvaluator(helper.make_graph([node], "node", takes, gives), dict(opsets))
        results = evaluator.run(None, dict(inputs))
    except Exception:  # It lacks ONNX Runtime's operators, and the older versions of some of its own.
        typed = {name: Tensor(tensor_of(x).element, x.shape) for name, x in inputs.items()}
        results = _session(_alone(node, typed, opsets)).run(None, dict(inputs))
    return dict(zip(names, results, strict=True))


def output_types(
    node: NodeProto, inputs: Mapping[str, Tensor], opsets: Opsets
) -> Iterator[dict[str, TypeProto]]:
    """What each source says, the cheapest first. They raise all kinds of errors for a node beyond them."""
    standard = onnx.defs.has(node.op_type, opsets.get(node.domain, 1), node.domain)
    if standard:
        sources = [_by_onnx, _by_runtime] if any(subgraphs(node)) else [_by_onnx]
    else:
        known = node.domain == "" or node.domain.startswith(RUNTIME_DOMAIN)
        sources = [_by_runtime, _by_symbolic_inference] if known else []
    for source in sources:
        with suppress(Exception):
            yield source(node, inputs, opsets)


def _by_onnx(node: NodeProto, inputs: Mapping[str, Tensor], opsets: Opsets) -> dict[str, TypeProto]:
    return onnx.shape_inference.infer_node_outputs(
        onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain),
        node,
        {name: helper.make_tensor_type_proto(x.element, x.shape) for name, x in inputs.items()},
        {weight.name: weight for weight in _known(inputs)},
        opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()],
    )


def _by_runtime(node: NodeProto, inputs: Mapping[str, Tensor], opsets: Opsets) -> dict[str, TypeProto]:
    """It knows every operator that it can run on the CPU. A scalar looks like an unknown shape here."""
    return {
        output.name: helper.make_tensor_type_proto(
            TensorProto.DataType.Value(output.type.removeprefix("tensor(")[:-1].upper()), output.shape
        )
        for output in _session(_alone(node, inputs, opsets)).get_outputs()
        if output.shape and output.type.startswith("tensor(")
    }


def _by_symbolic_inference(
    node: NodeProto, inputs: Mapping[str, Tensor], opsets: Opsets
) -> dict[str, TypeProto]:
    """It needs no kernel, so it knows operators that run only on GPUs. Its import takes seconds."""
    from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

    # Its `infer_shapes` would leave a file in the current folder whenever a shape stays unknown.
    inference = SymbolicShapeInference(2**31 - 1, False, False, 0)
    inference._preprocess(_alone(node, inputs, opsets))
    inference._infer_impl()
    return {name: inference.known_vi_[name].type for name in node.output if name in inference.known_vi_}


def _known(inputs: Mapping[str, Tensor]) -> list[TensorProto]:
    return [numpy_helper.from_array(x.values, name) for name, x in inputs.items() if x.values is not None]


def _alone(node: NodeProto, inputs: Mapping[str, Tensor], opsets: Opsets) -> onnx.ModelProto:
    takes = [
        helper.make_tensor_value_info(name, x.element, x.shape)
        for name, x in inputs.items()
        if x.values is None
    ]
    gives = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    used = {"": OPSET} | {inner.domain: opsets.get(inner.domain, 1) for inner in nodes_within(node)}
    return helper.make_model(
        helper.make_graph([node], "node", takes, gives, _known(inputs)),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid(*entry) for entry in used.items()],
    )


def _session(model: onnx.ModelProto) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"], enable_fallback=0
    )
