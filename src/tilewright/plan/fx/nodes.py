"""What a node of an FX graph does, however it is spelled: as a function, a method or an ATen operator."""

import operator
from collections.abc import Container, Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.fx import Node

from tilewright.problem.dtypes import DTYPES
from tilewright.problem.signature import Layout

RESHAPES = ("view", "reshape", "_unsafe_view")
INT8_WEIGHTS, INT4_WEIGHTS = "_weight_int8pack_mm", ("_weight_int4pack_mm", "_weight_int4pack_mm_for_cpu")
SCALED_FLOAT8, GROUPED = "_scaled_mm", "_grouped_mm"

_NAMESPACES = (torch, torch.nn.functional, torch.Tensor, operator)
_READERS = {
    *("linear", "mm", "bmm", "matmul", "addmm", "baddbmm", "embedding", "size", "getitem", "contiguous"),
    *("t", "T", "mT", "transpose", "permute", *RESHAPES, "add", "mul", "truediv", "gelu", "relu", "silu"),
    *(INT8_WEIGHTS, *INT4_WEIGHTS, SCALED_FLOAT8, GROUPED),
}


def operation(node: Node) -> str | None:
    """None for what is not PyTorch's own: a user's function may be called `linear` too."""
    target = node.target
    if node.op == "call_method":
        return str(target)
    if node.op != "call_function":
        return None
    if target is getattr:
        return str(node.args[1])
    packet = getattr(target, "overloadpacket", target)
    name = getattr(packet, "__name__", "").removeprefix("numpy_")  # `numpy_T` is `T`.
    if isinstance(packet, torch._ops.OpOverloadPacket):
        return name if packet._qualified_op_name.startswith("aten::") else None
    return name if any(getattr(namespace, name, None) is target for namespace in _NAMESPACES) else None


def arguments(node: Node, names: Sequence[str]) -> dict[str, Any] | None:
    """By name. None if the node has any other, such as `out`."""
    if len(node.args) > len(names) or not set(node.kwargs) <= set(names):
        return None
    return dict(zip(names, node.args, strict=False)) | node.kwargs


def only_reads(node: Node) -> bool:
    """Whether the node is known to change no tensor."""
    name = operation(node)
    if name not in _READERS or node.kwargs.get("out") is not None or node.kwargs.get("inplace"):
        return False
    if name == "embedding" and node.target is torch.nn.functional.embedding:
        return (node.args[3] if len(node.args) > 3 else node.kwargs.get("max_norm")) is None
    return name not in ("relu", "silu") or not any(node.args[1:])


def only_reads_between(first: Node, last: Node, besides: Container[Node] = ()) -> bool:
    """Whether `last` may be computed as early as `first`: nothing on the way changes any tensor."""
    node = first
    while node is not last and (
        node.op in ("placeholder", "get_attr") or node in besides or only_reads(node)
    ):
        node = node.next
    return node is last


def is_never_written(node: Node) -> bool:
    """By this graph, directly or through a view."""
    views = ("t", "T", "mT", "transpose", "permute", "getitem", "contiguous", *RESHAPES)
    return all(
        only_reads(user) and (operation(user) not in views or is_never_written(user)) for user in node.users
    )


def name_of(node: Node) -> str:
    return str(node.meta.get("label", node.name))


def value_of(node: Node) -> Any:
    """The node's example. Dynamo and the tracer below autograd keep it under different names."""
    return node.meta.get("example_value", node.meta.get("val"))


def tensor_of(node: object) -> torch.Tensor | None:
    """The node's example, if that is a plain dense tensor."""
    value = value_of(node) if isinstance(node, Node) else None
    return (
        value if type(value) is FakeTensor and value.layout == torch.strided and not value.is_nested else None
    )


def hint_of(size: Any) -> int | None:
    """The value that a symbolic size had in the traced call. Converting it would fix it for all calls."""
    size = value_of(size) if isinstance(size, Node) else size
    hint = size.node.hint if isinstance(size, torch.SymInt) else size
    return hint if type(hint) is int else None


def layout_of(node: object) -> Layout | None:
    """In the traced call. None where a size depends on data."""
    tensor = tensor_of(node)
    dtype = None if tensor is None else DTYPES.get(str(tensor.dtype).removeprefix("torch."))
    if tensor is None or dtype is None:
        return None
    sizes = [hint_of(size) for size in (*tensor.shape, *tensor.stride(), tensor.storage_offset())]
    known = [size for size in sizes if size is not None]
    if len(known) < len(sizes):
        return None
    shape, steps = tuple(known[: tensor.ndim]), known[tensor.ndim : -1]
    strides = tuple(step if extent > 1 else 0 for extent, step in zip(shape, steps, strict=True))
    return Layout(dtype, shape, strides, aligned=known[-1] * dtype.size % 16 == 0)


def reshapes_of(value: Node, dropouts: bool = False) -> list[Node]:
    """The value, and after it each node that alone reads the one before and changes no element."""
    user = next(iter(value.users)) if len(value.users) == 1 else None
    if user is None or user.args[:1] != (value,):
        return [value]
    if dropouts and operation(user) == "dropout":
        keeps = (arguments(user, ("input", "p", "training", "inplace")) or {}).get("training") is False
    else:
        types = [x for x in (*user.args, *user.kwargs.values()) if isinstance(x, torch.dtype)]
        keeps = operation(user) in RESHAPES and not types
    return [value, *(reshapes_of(user, dropouts) if keeps else ())]
