"""An ONNX file as a graph with no functions, in which no two tensors share a name. No weight is read yet."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import AttributeProto, NodeProto, SparseTensorProto, TensorProto, helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data
from onnx_ir.passes import common as passes

from tilewright.plan.onnx.nodes import nodes_within, subgraphs
from tilewright.problem.errors import InputError


def load_onnx(path: Path) -> ir.Model:
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    except Exception:  # Protobuf's error, whose class depends on its build.
        proto = onnx.ModelProto()
    if not proto.graph.output or not proto.opset_import:
        raise InputError(
            "is not an ONNX model, or is damaged; a SHARK config or a saved plan goes after --config"
        )
    try:
        readers = _with_stand_ins(proto, path.parent)
        model = ir.serde.deserialize_model(proto)
        _flatten(model)
    except Exception as error:  # onnx-ir wraps the cause in errors of its own.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise InputError(f"is not a valid ONNX model: {' '.join(str(cause).split())[:200]}") from None
    for graph in model.graphs():
        for value in graph.initializers.values():
            if (stored := value.const_value) is not None and (read := readers.get(stored.doc_string or "")):
                value.const_value = ir.LazyTensor(
                    read, stored.dtype, ir.Shape(stored.shape.numpy()), name=value.name
                )
    return model


def _flatten(model: ir.Model) -> None:
    for function in model.functions.values():
        # Each node keeps its function's opset, which the inliner would want to be the model's.
        for node in function.all_nodes():
            node.version = function.opset_imports.get(node.domain)
            node.name = node.name or f"{function.name}/{node.op_type}"
        for domain in list(function.opset_imports):
            model.opset_imports.setdefault(domain, function.opset_imports.pop(domain))
    passes.InlinePass()(model)
    model.graph.sort()
    taken: set[str] = set()
    for value in list(_values(model)):
        if name := value.name:
            others = (f"{name}.{number}" for number in count(2))
            value.name = next(other for other in others if other not in taken) if name in taken else name
            taken.add(value.name)
    passes.LiftConstantsToInitializersPass(size_limit=0)(model)
    passes.LiftSubgraphInitializersToMainGraphPass()(model)


def _values(model: ir.Model) -> Iterator[ir.Value]:
    for graph in model.graphs():
        yield from dict.fromkeys([*graph.inputs, *graph.initializers.values()])
        yield from (value for node in graph for value in node.outputs)


def _with_stand_ins(model: onnx.ModelProto, folder: Path) -> dict[str, Callable[[], ir.TensorProtocol]]:
    """onnx-ir takes no sparse tensor, and follows no link. Each such tensor's doc string names its reader."""
    readers: dict[str, Callable[[], ir.TensorProtocol]] = {}

    def stand_in(tensor: TensorProto, dims: Iterable[int], read: Callable[[], Any]) -> TensorProto:
        key = f"read later: {len(readers)}"
        readers[key] = lambda: ir.tensor(read())
        return TensorProto(name=tensor.name, data_type=tensor.data_type, dims=dims, doc_string=key)

    def dense(sparse: SparseTensorProto) -> TensorProto:
        return stand_in(sparse.values, sparse.dims, partial(_scattered, _copy(sparse), folder))

    outermost: list[NodeProto] = [*model.graph.node, *(x for each in model.functions for x in each.node)]
    nodes = [inner for node in outermost for inner in nodes_within(node)]
    tensors: list[TensorProto] = []
    for graph in [model.graph, *(graph for node in nodes for graph in subgraphs(node))]:
        graph.initializer.extend(map(dense, graph.sparse_initializer))
        graph.ClearField("sparse_initializer")
        tensors += graph.initializer
    for attribute in (
        attribute for node in nodes if node.op_type == "Constant" for attribute in node.attribute
    ):
        if attribute.type == AttributeProto.SPARSE_TENSOR:
            attribute.CopyFrom(helper.make_attribute("value", dense(attribute.sparse_tensor)))
        tensors.append(attribute.t)
    for tensor in filter(uses_external_data, tensors):
        tensor.CopyFrom(stand_in(tensor, tensor.dims, partial(_array, _copy(tensor), folder)))
    return readers


def _copy(message: Any) -> Any:
    return type(message).FromString(message.SerializeToString())


def _scattered(sparse: SparseTensorProto, folder: Path) -> Any:
    values, indices = _array(sparse.values, folder), _array(sparse.indices, folder)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    dense.put(np.ravel_multi_index(tuple(indices.T), dense.shape) if indices.ndim == 2 else indices, values)
    return dense


def _array(tensor: TensorProto, folder: Path) -> Any:
    if not uses_external_data(tensor):
        return numpy_helper.to_array(tensor)
    place = ExternalDataInfo(tensor)
    # The name stays within the model's folder. The file may be a link, as in the Hugging Face cache.
    location = Path(os.path.normpath(place.location))
    if location.anchor or ".." in location.parts:
        raise InputError(f"its weights are said to be in {place.location}, outside the model's folder")
    if not (folder / location).is_file():
        raise InputError(f"its weights are in {folder / location}, which is missing")
    size = ir.serde.deserialize_tensor(tensor).nbytes
    with (folder / location).open("rb") as file:
        file.seek(place.offset or 0)
        data = file.read(size)
    if len(data) < size:
        raise InputError(f"{folder / location} ends before the weight {tensor.name} does")
    return numpy_helper.to_array(TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data))
