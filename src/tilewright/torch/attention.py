"""Small float32 attention as two products. PyTorch's fused kernel leaves most of a GPU idle on it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg
from torch.nn.functional import scaled_dot_product_attention

from tilewright.kernel.device import Device
from tilewright.kernel.sizes import round_up
from tilewright.library.verdicts import Times
from tilewright.plan.fx.nodes import arguments, layout_of, operation, tensor_of, value_of
from tilewright.problem.dtypes import FLOAT32
from tilewright.problem.lowering import lower
from tilewright.problem.problem import Problem
from tilewright.problem.signature import Layout, Signature
from tilewright.torch.fused import Settings, torchs_precision
from tilewright.torch.racetrack import RIVAL, Racetrack

IN_PARTS = "two products"
_PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal", "scale", "enable_gqa")
_MOST_SCORE_BYTES = 4 << 20  # They stay in the cache, and add little to a model's memory.


@dataclass(frozen=True)
class Attention:
    device: torch.device
    query: Layout
    key: Layout
    value: Layout
    is_masked: bool

    contenders = (IN_PARTS, RIVAL)
    raced_rows = (None,)

    @property
    def scores(self) -> Layout:
        return Layout.dense(FLOAT32, (*self.query.shape[:-1], self.key.shape[-2]))

    @property
    def problems(self) -> list[Problem]:
        shape, strides = ((*x[:2], x[3], x[2]) for x in (self.key.shape, self.key.strides))
        factors = (self.query, Layout(FLOAT32, shape, strides, self.key.aligned)), (self.scores, self.value)
        return [lower(Signature("MatMul", *pair)).problem for pair in factors]

    @property
    def setting(self) -> dict[str, object]:
        return {"masked": self.is_masked}


def small_attentions(graph: Graph) -> Iterator[tuple[Node, Attention]]:
    for node in graph.nodes:
        if operation(node) == "scaled_dot_product_attention" and (found := _attention_at(node)):
            yield node, found


def _attention_at(node: Node) -> Attention | None:
    given, result = arguments(node, _PARAMETERS), tensor_of(node)
    if given is None or result is None or result.requires_grad or torchs_precision(result) != "full":
        return None
    if any(map(given.get, ("dropout_p", "is_causal", "enable_gqa"))) or isinstance(given.get("scale"), Node):
        return None
    for tensor in (result, *map(tensor_of, node.all_input_nodes)):
        if tensor is None or tensor.dtype not in (torch.float32, torch.bool):
            return None
        if not all(type(size) is int and size > 0 for size in tensor.shape):
            return None
    query, key, value = (layout_of(given[name]) for name in _PARAMETERS[:3])
    if not (query and key and value) or result.device.type not in ("cpu", "cuda"):
        return None
    if {(len(x.shape), x.shape[:2]) for x in (query, key, value)} != {(4, result.shape[:2])}:
        return None
    found = Attention(result.device, query, key, value, given.get("attn_mask") is not None)
    return found if found.scores.span * FLOAT32.size <= _MOST_SCORE_BYTES else None


def spell_out(node: Node) -> None:
    """Its products then are sites like any other, and Inductor makes one kernel of what lies between."""
    given, result, aten = arguments(node, _PARAMETERS), value_of(node), torch.ops.aten
    assert given is not None

    def call(function: Callable[..., Any], *operands: Any) -> Node:
        step = node.graph.call_function(function, operands)
        step.meta["nn_module_stack"] = node.meta.get("nn_module_stack", {})
        step.meta["example_value"] = function(*map_arg(operands, value_of))
        return step

    query, key, value, mask = map(given.get, _PARAMETERS[:4])
    scale = given["scale"] if given.get("scale") is not None else value_of(given["query"]).shape[-1] ** -0.5
    with (
        node.graph.inserting_before(node),
        result.fake_mode,
        torch.no_grad(),
        torch.autocast(result.device.type, enabled=False),
    ):
        scores = call(torch.mul, call(torch.matmul, query, call(torch.transpose, key, 2, 3)), scale)
        if mask is not None:
            is_boolean = value_of(mask).dtype == torch.bool
            scores = call(torch.where, mask, scores, -inf) if is_boolean else call(torch.add, scores, mask)
        # As in PyTorch's own kernels, a row that is masked whole gives zeros.
        mixed = call(torch.matmul, call(aten._safe_softmax.default, scores, -1), value)
        # What follows may take a view that needs the fused kernel's strides.
        blank = call(aten.new_empty_strided.default, mixed, list(result.shape), list(result.stride()))
        node.replace_all_uses_with(call(aten.copy.default, blank, mixed))
    node.graph.erase_node(node)


class AttentionRace(Racetrack):
    def __init__(self, attention: Attention, device: Device, captured: bool) -> None:
        super().__init__(attention.device, device, captured)
        self._attention = attention

    def times(self) -> Times:
        own = self._attention
        with self._racing():
            query, key, value = map(self._tensor, (own.query, own.key, own.value))
            # The fused kernel wants each row of its mask aligned.
            *_, rows, columns = own.scores.shape
            mask = query.new_zeros(rows, round_up(columns, 16))[:, :columns] if own.is_masked else None

            def in_parts() -> object:
                """As many kernels as Inductor makes of it."""
                return _product(_product(query, key.mT).softmax(-1), value).clone()

            calls = in_parts, partial(scaled_dot_product_attention, query, key, value, mask)
            for call in calls:
                call()  # Loads the kernels.
            times = self._timed([[call] for call in calls])
        return {name: [time_us] for name, time_us in zip(own.contenders, times, strict=True)}


def _product(a: torch.Tensor, b: torch.Tensor) -> Any:
    return Settings((), False, 1.0, 1.0, None, "full").run({"a": a, "b": b, "out": None})
