"""The type and shape of each tensor of an ONNX graph, once its free dimensions are bound.

Inference over a whole graph gives up where the graph computes a shape, and ONNX Runtime's stops at the first
node that it does not know. So this goes node by node, and computes the small tensors that depend on no
input's values. No large weight is read, and no large tensor is made.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from math import prod

import numpy as np
import onnx
import onnx_ir as ir
from onnx import NodeProto, helper

from tilewright.plan.onnx import attention, fused
from tilewright.plan.onnx.nodes import (
    RUNTIME_DOMAIN,
    Opsets,
    Tensor,
    attributes_of,
    evaluate_node,
    nodes_within,
    output_types,
    subgraphs,
    tensor_of,
)
from tilewright.plan.onnx.steps import Expansion, Product, Step, name_of
from tilewright.problem import matmul_nbits
from tilewright.problem.errors import InputError
from tilewright.problem.signature import ONNX_INPUTS

_LARGEST_COMPUTED = 1 << 16
_LARGEST_READ = 1 << 12
_EXPANSIONS: dict[tuple[str, str], Callable[[Expansion], None]] = {
    ("", "QLinearMatMul"): fused.qlinear_matmul,
    (RUNTIME_DOMAIN, "Attention"): attention.attention,
    (RUNTIME_DOMAIN, "DynamicQuantizeMatMul"): fused.dynamic_quantize_matmul,
    (RUNTIME_DOMAIN, "FusedGemm"): fused.fused_gemm,
    (RUNTIME_DOMAIN, "FusedMatMul"): fused.fused_matmul,
    (RUNTIME_DOMAIN, "GemmFastGelu"): fused.gemm_fast_gelu,
    (RUNTIME_DOMAIN, "MatMulIntegerToFloat"): fused.matmul_integer_to_float,
    (RUNTIME_DOMAIN, "MultiHeadAttention"): attention.multi_head_attention,
    (RUNTIME_DOMAIN, "QAttention"): attention.quantised_attention,
    (RUNTIME_DOMAIN, "QGemm"): fused.qgemm,
    (RUNTIME_DOMAIN, "TransposeMatMul"): fused.fused_matmul,
}


class ShapeWalk:
    """`steps` is the graph as it would run: an `If` whose condition is known gives way to its branch, and a
    fused node to its parts."""

    def __init__(self, model: ir.Model, inputs: Mapping[str, Tensor], sizes: Mapping[str, int]) -> None:
        self.tensors = dict(inputs)
        self.steps: list[Step] = []
        self.weights: dict[str, ir.TensorProtocol] = {}
        self.refused: dict[str, str] = {}  # Why a fused node stayed whole, by its first output.
        self.remarks: list[tuple[str, str]] = []  # A node's name, and what its plan does not cover.
        self._blamed: dict[str, NodeProto] = {}  # For each unknown tensor, the node where knowledge ended.
        self._declared: dict[str, onnx.TypeProto] = {}
        self._sizes = sizes
        self._opsets = {"" if name == "ai.onnx" else name: x for name, x in model.opset_imports.items()}
        self._walk(model.graph)

    def tensor(self, name: str) -> Tensor:
        if cause := self._blamed.get(name):
            raise InputError(
                f"no shape is known after the {cause.op_type} node {cause.name or cause.output[0]}"
            )
        if name not in self.tensors:
            raise InputError(f"nothing makes its input {name!r}")
        return self.tensors[name]

    def _walk(self, graph: ir.Graph) -> None:
        for name, value in graph.initializers.items():
            if value.const_value is not None:
                self.weights[name], self.tensors[name] = value.const_value, _stored(value.const_value)
        for own in graph:
            self._declared |= {x.name: ir.serde.serialize_value(x).type for x in own.outputs if x.name}
            node = ir.serde.serialize_node(own)
            opsets = self._opsets | ({own.domain: own.version} if own.version else {})
            condition = self.tensors.get("".join(node.input[:1])) if node.op_type == "If" else None
            if condition is None or condition.values is None:
                self._add(node, opsets)
                continue
            branch = own.attributes["then_branch" if condition.values.item() else "else_branch"].as_graph()
            self._walk(branch)
            for inner, outer in zip(branch.outputs, node.output, strict=False):
                self._add(helper.make_node("Identity", [inner.name or ""], [outer]), opsets)

    def _add(self, node: NodeProto, opsets: Opsets) -> None:
        if node.output and (expand := _EXPANSIONS.get((node.domain, node.op_type))):
            try:
                expand(parts := Expansion(node, {name: self.tensor(name) for name in node.input if name}))
            except InputError as error:
                self.refused[node.output[0]] = str(error)
            except (ArithmeticError, LookupError, TypeError, ValueError):
                self.refused[node.output[0]] = f"its inputs or attributes do not fit {node.op_type}"
            else:
                self.remarks += [(name_of(node), parts.remark)] if parts.remark else []
                for step in parts.steps:
                    self._visit(step, node)
                return
        product, op = None, next((op for op in ONNX_INPUTS if (node.domain, node.op_type) == ("", op)), None)
        if op:
            operands = {role: name for role, name in zip(ONNX_INPUTS[op], node.input, strict=False) if name}
            product = Product(name_of(node), op, operands, attributes_of(node))
        elif (node.domain, node.op_type) == (RUNTIME_DOMAIN, matmul_nbits.NAME) and not any(node.input[4:5]):
            operands = {
                role: name for role, name in zip(matmul_nbits.INPUTS, node.input, strict=False) if name
            }
            product = Product(name_of(node), "Gemm", operands, attributes_of(node))
        inside = [name for inner in nodes_within(node) for name in _named_by(inner)]
        outer = [name for name in inside if name in self.tensors or name in self._blamed]
        self._visit(
            Step(node, opsets, tuple(dict.fromkeys(filter(None, [*node.input, *outer]))), product), node
        )

    def _visit(self, step: Step, origin: NodeProto) -> None:
        self.steps.append(step)
        found = self._inferred(step) if all(name in self.tensors for name in step.reads) else {}
        cause = next((self._blamed[name] for name in step.reads if name in self._blamed), origin)
        for name in filter(None, step.node.output):
            if tensor := found.get(name) or self._typed(self._declared.get(name, onnx.TypeProto())):
                self.tensors[name] = tensor
            else:
                self._blamed[name] = cause

    def _inferred(self, step: Step) -> dict[str, Tensor]:
        node, inputs = step.node, {name: self.tensors[name] for name in step.reads}
        if node.op_type in ("Shape", "Size") and not node.domain and inputs and node.output:
            options, shape = attributes_of(node), inputs[step.reads[0]].shape
            sizes = shape[options.get("start") : options.get("end")]
            return {
                node.output[0]: tensor_of(np.array(sizes if node.op_type == "Shape" else prod(shape), "i8"))
            }
        varies = node.op_type.startswith(("Random", "Bernoulli", "Multinomial")) or any(subgraphs(node))
        constant = not varies and all(tensor.constant for tensor in inputs.values())
        found: dict[str, Tensor] = {}
        for types in output_types(node, inputs, step.opsets):
            found = {name: x for name, kind in types.items() if (x := self._typed(kind, constant))} | found
            if all(name in found for name in node.output if name):
                break
        known = {name: tensor.values for name, tensor in inputs.items() if tensor.values is not None}
        small = all(prod(tensor.shape) <= _LARGEST_COMPUTED for tensor in found.values())
        if constant and len(known) == len(inputs) and small:
            with suppress(Exception):  # The evaluators raise all kinds of errors for a node beyond them.
                results = evaluate_node(node, known, step.opsets)
                found = {name: tensor_of(np.asarray(values)) for name, values in results.items()}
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


def _named_by(node: NodeProto) -> list[str]:
    return [*node.input, *(output.name for graph in subgraphs(node) for output in graph.output)]


def _stored(weight: ir.TensorProtocol) -> Tensor:
    tensor = Tensor(int(weight.dtype), tuple(weight.shape.numpy()), True)
    if prod(tensor.shape) <= _LARGEST_READ:
        with suppress(Exception):  # A plan needs no weights, and its check says what is amiss with them.
            return replace(tensor, values=weight.numpy())
    return tensor
