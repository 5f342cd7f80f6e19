"""The operators of an ONNX file, as cases."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import NodeProto, TensorProto, helper

from tilewright.plan.dimensions import bind_dimensions
from tilewright.plan.model import Model, OnnxGraph, depth_first
from tilewright.plan.onnx.loading import load_onnx
from tilewright.plan.onnx.nodes import Tensor, nodes_within
from tilewright.plan.onnx.shapes import ShapeWalk
from tilewright.plan.onnx.steps import Product, Step, name_of
from tilewright.problem import matmul_nbits
from tilewright.problem.case import Case
from tilewright.problem.dtypes import dtype_named
from tilewright.problem.errors import InputError
from tilewright.problem.signature import Layout, Signature

_HIDE_PRODUCTS = ("MatMul", "Gemm", "Attention", "Attn", "Einsum", "LSTM", "GRU", "RNN", "MoE", "Trilu")
_IN_BLOCKS = ("MatMulBnb4", "MatMulFpQ4")


def onnx_model(path: Path, given: Mapping[str, int]) -> Model:
    model = load_onnx(path)
    inputs, sizes, notices = bound_inputs(model.graph, given)
    walk, outputs = ShapeWalk(model, inputs, sizes), tuple(value.name or "" for value in model.graph.outputs)
    cases, results, left_out = [], [], []
    for step in _in_plan_order(walk.steps, outputs):
        if step.product:
            try:
                cases.append(_case(step, step.product, walk))
                results.append(step.node.output[0])
            except InputError as error:
                left_out.append((step.product.name, str(error)))
        elif not step.inner and (reason := _why_unplanned(step.node, walk)):
            left_out.append((name_of(step.node), reason))
    notices += [*(f"left out {notice}" for notice in _grouped(left_out)), *_grouped(walk.remarks)]
    graph = OnnxGraph(inputs, walk.weights, tuple(walk.steps), outputs, tuple(results))
    return Model(str(path), sizes, tuple(cases), tuple(notices), graph)


def _why_unplanned(node: NodeProto, walk: ShapeWalk) -> str | None:
    if node.op_type in _IN_BLOCKS:
        return f"{node.op_type} has weights that are quantised in a way that our kernels do not read"
    if node.op_type == matmul_nbits.NAME:
        return "our kernels do not read a g_idx"
    if any(word in inner.op_type for inner in nodes_within(node) for word in _HIDE_PRODUCTS):
        return walk.refused.get("".join(node.output[:1]), f"products inside {node.op_type} are not planned")
    return None


def _grouped(reasons: Iterable[tuple[str, str]]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in reasons:
        by_reason.setdefault(reason, []).append(name)
    return [
        f"{names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)}: {reason}"
        for reason, names in by_reason.items()
    ]


def bound_inputs(
    graph: ir.Graph, given: Mapping[str, int]
) -> tuple[dict[str, Tensor], dict[str, int], list[str]]:
    entries = map(ir.serde.serialize_value, graph.inputs)
    types = {entry.name: entry.type.tensor_type for entry in entries if entry.name not in graph.initializers}
    for name, kind in types.items():
        if not kind.HasField("shape"):
            raise InputError(f"the input {name!r} is not a tensor with a known number of axes")
    axes = {
        name: [
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or f"{name}.{axis}"
            for axis, d in enumerate(kind.shape.dim)
        ]
        for name, kind in types.items()
    }
    # An input that chooses a branch decides which operators run, just as a dimension decides their sizes.
    conditions = {x.name for node in graph.all_nodes() if node.op_type == "If" for x in node.inputs if x}
    switches = [name for name in types if name in conditions]
    names = dict.fromkeys(axis for shape in axes.values() for axis in shape if isinstance(axis, str))
    sizes, notices = bind_dimensions([*names, *switches], given)
    inputs = {}
    for name, kind in types.items():
        shape = tuple(sizes[axis] if isinstance(axis, str) else axis for axis in axes[name])
        values = np.full(shape, bool(sizes[name])) if name in switches else None
        inputs[name] = Tensor(kind.elem_type, shape, name in switches, values)
    return inputs, sizes, notices


def _in_plan_order(steps: Sequence[Step], outputs: Sequence[str]) -> list[Step]:
    makers = {name: index for index, step in enumerate(steps) for name in step.node.output if name}

    def inputs_of(index: int) -> list[int]:
        # A shape does not wait for its tensor's values.
        names = () if steps[index].node.op_type in ("Shape", "Size") else steps[index].reads
        return [makers[name] for name in names if name in makers]

    roots = [makers[name] for name in outputs if name in makers]
    return [steps[index] for index in depth_first([*roots, *range(len(steps))], inputs_of)]


def _case(step: Step, product: Product, walk: ShapeWalk) -> Case:
    node, names, options = step.node, product.operands, product.options
    if "a" not in names or not node.output:
        raise InputError("it lacks an input or its output")
    layouts: dict[str, Any] = {
        role: _layout(walk.tensor(name), product.axes.get(role)) for role, name in names.items()
    }
    if options.get("beta") == 0:
        layouts.pop("bias", None)
    signature = Signature(
        product.op,
        **layouts,
        trans_a=bool(options.get("transA")),
        trans_b=bool(options.get("transB")),
        upper=bool(options.get("upper", 1)),
        packed="b" in names and walk.tensors[names["b"]].constant,
        extended=product.extended,
        activation=product.activation,
        out_dtype=layouts["scale_b"].dtype if "scale_b" in layouts else None,
    )
    if node.op_type == matmul_nbits.NAME:
        signature = matmul_nbits.signature_of(layouts, options)
    k = walk.tensors.get(node.input[1]) if product.op == "Trilu" and len(node.input) > 1 else None
    diagonal = 0 if k is None or k.values is None else int(k.values.item())
    alpha, beta = options.get("alpha", 1.0), options.get("beta", 1.0)
    case = Case(product.name, signature, alpha=alpha, beta=beta, diagonal=diagonal)
    _ = case.lowered  # Refuses types and shapes that do not fit the operator.
    return case


def _layout(tensor: Tensor, axes: Sequence[int] | None) -> Layout:
    if tensor.element in (TensorProto.UNDEFINED, TensorProto.STRING):
        raise InputError("its input is not a tensor of numbers")
    dense = Layout.dense(dtype_named(helper.tensor_dtype_to_np_dtype(tensor.element).name), tensor.shape)
    if axes is None:
        return dense
    if len(axes) != len(dense.shape):
        raise InputError(f"its input has {len(dense.shape)} axes, not {len(axes)}")
    return replace(
        dense, shape=tuple(dense.shape[i] for i in axes), strides=tuple(dense.strides[i] for i in axes)
    )
