"""The operators of an ONNX file, as cases."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import NodeProto, TensorProto, helper

from tilewright.plan.dimensions import bind_dimensions
from tilewright.plan.model import Model, OnnxGraph, depth_first
from tilewright.plan.onnx.shapes import ShapeWalk, Tensor, attributes_of, is_standard, subgraphs
from tilewright.problem.case import Case
from tilewright.problem.dtypes import dtype_named
from tilewright.problem.errors import InputError
from tilewright.problem.signature import ONNX_INPUTS, Layout, Signature

_HIDE_PRODUCTS = ("MatMul", "Gemm", "Attention", "Einsum", "LSTM", "GRU", "RNN", "MoE")


def load_onnx(path: Path, *, weights: bool) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    except Exception:  # Protobuf's error, whose class depends on its build.
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        raise InputError(
            "is not an ONNX model, or is damaged; a SHARK config or a saved plan goes after --config"
        )
    model = onnx.inliner.inline_local_functions(model) if model.functions else model
    if weights:
        onnx.load_external_data_for_model(model, str(path.parent))
    return model


def onnx_model(path: Path, given: Mapping[str, int]) -> Model:
    model = load_onnx(path, weights=False)
    inputs, sizes, notices = _bound_inputs(model.graph, given)
    walk = ShapeWalk(model, inputs, sizes)
    cases, results, left_out = [], [], dict[str, list[str]]()
    for node in _in_plan_order(walk, model.graph):
        name = node.name or f"{node.op_type}:{''.join(node.output[:1])}"
        try:
            if is_standard(node) and node.op_type in ONNX_INPUTS:
                cases.append(_case(name, node, walk))
                results.append(node.output[0])
            elif any(word in kind for kind in _kinds_within(node) for word in (*_HIDE_PRODUCTS, "Trilu")):
                raise InputError(f"products inside {node.op_type} are not planned")
        except InputError as error:
            left_out.setdefault(str(error), []).append(name)
    notices += [
        f"left out {names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)}: {reason}"
        for reason, names in left_out.items()
    ]
    return Model(str(path), sizes, tuple(cases), tuple(notices), OnnxGraph(path, inputs, tuple(results)))


def _bound_inputs(
    graph: onnx.GraphProto, given: Mapping[str, int]
) -> tuple[dict[str, Tensor], dict[str, int], list[str]]:
    weights = {weight.name for weight in graph.initializer}
    types = {entry.name: entry.type.tensor_type for entry in graph.input if entry.name not in weights}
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
    conditions = Counter(node.input[0] for node in graph.node if node.op_type == "If" and node.input)
    switches = [name for name in types if name in conditions]
    names = dict.fromkeys(axis for shape in axes.values() for axis in shape if isinstance(axis, str))
    sizes, notices = bind_dimensions([*names, *switches], given)
    inputs = {}
    for name, kind in types.items():
        shape = tuple(sizes[axis] if isinstance(axis, str) else axis for axis in axes[name])
        values = np.full(shape, bool(sizes[name])) if name in switches else None
        inputs[name] = Tensor(kind.elem_type, shape, name in switches, values)
    return inputs, sizes, notices


def _in_plan_order(walk: ShapeWalk, graph: onnx.GraphProto) -> list[NodeProto]:
    nodes = walk.nodes
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}

    def inputs_of(index: int) -> list[int]:
        # A shape does not wait for its tensor's values.
        names = () if nodes[index].op_type in ("Shape", "Size") else nodes[index].input
        return [makers[name] for name in names if name in makers]

    outputs = [makers[output.name] for output in graph.output if output.name in makers]
    return [nodes[index] for index in depth_first([*outputs, *range(len(nodes))], inputs_of)]


def _kinds_within(node: NodeProto) -> Iterator[str]:
    yield node.op_type
    for graph in subgraphs(node):
        for inner in graph.node:
            yield from _kinds_within(inner)


def _case(name: str, node: NodeProto, walk: ShapeWalk) -> Case:
    op: Any = node.op_type
    names = {role: tensor for role, tensor in zip(ONNX_INPUTS[op], node.input, strict=False) if tensor}
    if "a" not in names or not node.output:
        raise InputError("it lacks an input or its output")
    for tensor in names.values():
        if cause := walk.blamed.get(tensor):
            raise InputError(
                f"no shape is known after the {cause.op_type} node {cause.name or cause.output[0]}"
            )
        if tensor not in walk.tensors:
            raise InputError(f"nothing makes its input {tensor!r}")
    layouts: dict[str, Any] = {role: _layout(walk.tensors[tensor]) for role, tensor in names.items()}
    options = attributes_of(node)
    if options.get("beta") == 0:
        layouts.pop("bias", None)
    signature = Signature(
        op,
        **layouts,
        trans_a=bool(options.get("transA")),
        trans_b=bool(options.get("transB")),
        upper=bool(options.get("upper", 1)),
        packed="b" in names and walk.tensors[names["b"]].constant,
    )
    k = walk.tensors.get(node.input[1]) if op == "Trilu" and len(node.input) > 1 else None
    diagonal = 0 if k is None or k.values is None else int(k.values.item())
    case = Case(
        name, signature, alpha=options.get("alpha", 1.0), beta=options.get("beta", 1.0), diagonal=diagonal
    )
    _ = case.lowered  # Refuses types and shapes that do not fit the operator.
    return case


def _layout(tensor: Tensor) -> Layout:
    if tensor.element in (TensorProto.UNDEFINED, TensorProto.STRING):
        raise InputError("its input is not a tensor of numbers")
    return Layout.dense(dtype_named(helper.tensor_dtype_to_np_dtype(tensor.element).name), tensor.shape)
