"""The type and shape of each tensor of an ONNX graph, once its free dimensions are bound.

ONNX's own inference gives up where a graph computes a shape. So this goes node by node, and computes the
small tensors that depend on no input's values. No weight is read, and no large tensor is made.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

_LARGEST_COMPUTED = 1 << 16
_MOST_LISTED_WEIGHTS = 1024


@dataclass(frozen=True, slots=True)
class Tensor:
    element: int  # ONNX's number for the type.
    shape: tuple[int, ...]
    constant: bool = False  # Equal in every run with these shapes.
    values: Any = None  # A NumPy array, if it is small and constant.


def attributes_of(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def is_standard(node: NodeProto) -> bool:
    return node.domain in ("", "ai.onnx")


def evaluate_node(node: NodeProto, inputs: Mapping[str, Any], opsets: dict[str, int]) -> list[Any]:
    # Given a node alone, the evaluator would take the newest opset.
    takes, gives = (list(map(helper.make_empty_tensor_value_info, names)) for names in (inputs, node.output))
    graph = helper.make_graph([node], "node", takes, gives)
    return list(ReferenceEvaluator(graph, opsets).run(None, dict(inputs)))


class ShapeWalk:
    """`nodes` is the graph as it would run: an `If` whose condition is known gives way to its branch."""

    def __init__(
        self, model: onnx.ModelProto, inputs: Mapping[str, Tensor], sizes: Mapping[str, int]
    ) -> None:
        self.tensors = dict(inputs)
        self.nodes: list[NodeProto] = []
        self.blamed: dict[str, NodeProto] = {}  # For each unknown tensor, the node where knowledge ended.
        self._model, self._sizes = model, sizes
        self._opsets = {entry.domain.replace("ai.onnx", "", 1): entry.version for entry in model.opset_import}
        self._declared: dict[str, ValueInfoProto] = {}
        self._walk(model.graph)

    def _walk(self, graph: onnx.GraphProto) -> None:
        self._declared |= {info.name: info for info in (*graph.value_info, *graph.output)}
        for weight in graph.initializer:
            self.tensors[weight.name] = _stored(weight)
        for node in graph.node:
            condition = self.tensors.get(node.input[0]) if node.op_type == "If" else None
            if condition is None or condition.values is None:
                self._visit(node)
                continue
            branch = attributes_of(node)["then_branch" if condition.values.item() else "else_branch"]
            self._walk(branch)
            for inner, outer in zip(branch.output, node.output, strict=True):
                self._visit(helper.make_node("Identity", [inner.name], [outer]))

    def _visit(self, node: NodeProto) -> None:
        self.nodes.append(node)
        names = [name for name in node.input if name]
        found: dict[str, Tensor] = {}
        if is_standard(node) and all(name in self.tensors for name in names):
            # Inference and the evaluator raise all kinds of errors for a node that they cannot handle.
            with suppress(Exception):
                found = self._inferred(node, {name: self.tensors[name] for name in names})
        cause = next((self.blamed[name] for name in names if name in self.blamed), node)
        for name in filter(None, node.output):
            tensor = found.get(name) or (name in self._declared and self._typed(self._declared[name].type))
            if tensor:
                self.tensors[name] = tensor
            else:
                self.blamed[name] = cause

    def _inferred(self, node: NodeProto, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        if node.op_type in ("Shape", "Size"):
            options, shape = attributes_of(node), inputs[node.input[0]].shape
            sizes = shape[options.get("start") : options.get("end")]
            return {
                node.output[0]: _computed(np.array(sizes if node.op_type == "Shape" else prod(shape), "i8"))
            }
        known = {name: tensor.values for name, tensor in inputs.items() if tensor.values is not None}
        types = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, self._opsets[""]),
            node,
            {
                name: helper.make_tensor_type_proto(tensor.element, tensor.shape)
                for name, tensor in inputs.items()
            },
            {name: numpy_helper.from_array(values, name) for name, values in known.items()},
            opset_imports=list(self._model.opset_import),
        )
        varies = node.op_type.startswith(("Random", "Bernoulli", "Multinomial")) or any(subgraphs(node))
        constant = not varies and all(tensor.constant for tensor in inputs.values())
        found = {name: tensor for name, kind in types.items() if (tensor := self._typed(kind, constant))}
        small = all(prod(tensor.shape) <= _LARGEST_COMPUTED for tensor in found.values())
        if constant and len(known) == len(inputs) and small:
            with suppress(Exception):
                results = evaluate_node(node, known, self._opsets)
                found = {name: _computed(np.asarray(x)) for name, x in zip(node.output, results, strict=True)}
        return found

    def _typed(self, kind: onnx.TypeProto, constant: bool = False) -> Tensor | None:
        if not kind.tensor_type.HasField("shape"):
            return None
        shape = [
            dimension.dim_value
            if dimension.HasField("dim_value")
            else self._sizes.get(dimension.dim_param, -1)
            for dimension in kind.tensor_type.shape.dim
        ]
        return (
            Tensor(kind.tensor_type.elem_type, tuple(shape), constant) if min(shape, default=0) >= 0 else None
        )


def subgraphs(node: NodeProto) -> Iterable[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH)


def _stored(weight: TensorProto) -> Tensor:
    readable = prod(weight.dims) <= _MOST_LISTED_WEIGHTS and weight.data_location != TensorProto.EXTERNAL
    return Tensor(
        weight.data_type, tuple(weight.dims), True, numpy_helper.to_array(weight) if readable else None
    )


def _computed(values: Any) -> Tensor:
    return Tensor(helper.np_dtype_to_tensor_dtype(values.dtype), values.shape, True, values)
