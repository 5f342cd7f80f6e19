"""Putting our ops in the place of a graph's nodes."""

from operator import getitem
from typing import Any

import torch
from torch.fx import Graph, Node

from tilewright.plan.fx.nodes import tensor_of
from tilewright.plan.fx.site import Site
from tilewright.problem.case import Case
from tilewright.problem.signature import Layout, Signature
from tilewright.torch.constants import Maker, Recipe, Stack
from tilewright.torch.fused import FUSED, SCALED, Settings
from tilewright.torch.siblings import Group, joined_case
from tilewright.torch.weight_only import (
    QUANTISED,
    FourBitLevels,
    four_bit_scales,
    four_bit_zero_points,
    quantised_arguments,
)

GROUPED = torch.ops.tilewright._grouped.default


def fused_options(case: Case) -> Settings:
    signature = case.signature
    assert signature.b is not None
    shape = list(signature.b.shape) if signature.packed else []
    if signature.trans_b:
        shape[-2:] = shape[-2:][::-1]
    return Settings(
        shape, signature.trans_b, case.alpha, case.beta, signature.activation, signature.precision
    )


class Rewriter:
    """Constants become further inputs, after the graph's own: one for each of `recipes`."""

    def __init__(self, graph: Graph) -> None:
        self.recipes: list[Recipe] = []
        self.added: list[Node] = []
        self.gathered: list[int] = []  # The places of the weights that the graph copies on every call.
        self._graph = graph
        self._inputs = list(graph.find_nodes(op="placeholder"))
        self.sources = [
            *self._inputs,
            *graph.find_nodes(op="get_attr"),
        ]  # What recipes count their places in.
        self._known: dict[Recipe, Node] = {}
        self._successors: dict[Node, Node] = {}  # One site's result may be another's operand.

    def replace(self, group: Group) -> None:
        first, case = group[0], joined_case(group[0].case, len(group))
        signature, own = case.signature, first.case.signature
        b, bias = self._current(first.b), self._current(first.bias)
        if signature.packed:
            assert own.b and signature.b  # noqa: PT018
            b = self._constant([x.b for x in group], Stack(own.b, signature.b.shape, True, signature.trans_b))
            if len(group) > 1 and own.bias and signature.bias:
                bias = self._constant([x.bias for x in group], Stack(own.bias, signature.bias.shape, False))
        with self._graph.inserting_before(first.node):
            if len(group) > 1 and not signature.packed:
                b, bias = self._gathered(group, signature)
            a, call = self._current(first.a), self._graph.call_function
            if signature.op == "Trilu":
                ours = call(
                    torch.ops.tilewright.trilu.default, (a, first.diagonal), {"upper": signature.upper}
                )
            elif first.offsets:
                dtype, offsets = getattr(torch, case.lowered.out.dtype.name), self._current(first.offsets)
                ours = call(GROUPED, (a, b, offsets, [], signature.precision, None, dtype))
            elif first.float8_scales:
                dtype, in_blocks = getattr(torch, case.lowered.out.dtype.name), signature.scale_a is None
                scales = map(self._current, first.float8_scales)
                ours = call(SCALED, (a, b, bias, *scales, in_blocks, signature.precision, dtype))
            elif first.b_scale is not None:
                ours = call(QUANTISED, quantised_arguments(a, *self._quantised(first), signature))
            else:
                ours = call(FUSED, (a, b, bias, *fused_options(case), self._residual(first)))
            parts = (
                [call(getitem, (ours, index)) for index in range(len(group))] if len(group) > 1 else [ours]
            )
        for site, part in zip(group, parts, strict=True):
            self._substitute(site, part)

    def _quantised(self, site: Site) -> tuple[Node, dict[str, Any]]:
        """B, and its other parts by role."""
        signature = site.case.signature
        if not (signature.blocks and signature.b):
            columns = self._graph.call_function(torch.ops.aten.t.default, (self._current(site.b),))
            return columns, {"b_scale": self._current(site.b_scale)}
        makers = {"b_scale": four_bit_scales, "b_zero": four_bit_zero_points}
        levels = self._constant([site.b], FourBitLevels(signature.b.shape))
        return levels, {role: self._constant([site.b_scale], make) for role, make in makers.items()}

    def _gathered(self, group: Group, joined: Signature) -> tuple[Node, Node | None]:
        """Copies of the weights and of the biases, which one kernel makes."""
        assert joined.b is not None
        aten, call = torch.ops.aten, self._graph.call_function
        given: list[Any] = [
            *(site.b for site in group),
            *(site.bias for site in group if site.bias is not None),
        ]
        self.gathered += map(self.sources.index, given)
        flat = call(aten.cat.default, ([call(aten.reshape.default, (x, [-1])) for x in given],))

        def part(start: int, layout: Layout) -> Node:
            run = call(aten.slice.Tensor, (flat, 0, start, start + layout.span))
            return call(aten.view.default, (run, list(layout.shape)))

        return part(0, joined.b), part(joined.b.span, joined.bias) if joined.bias else None

    def _residual(self, site: Site) -> Node | None:
        residual, wanted = self._current(site.residual), site.case.signature.residual
        if wanted is None or len(wanted.shape) == getattr(tensor_of(site.residual), "ndim", None):
            return residual
        return self._graph.call_function(torch.ops.aten.reshape.default, (residual, [-1, wanted.shape[-1]]))

    def _substitute(self, site: Site, result: Node) -> None:
        result.meta.update(site.node.meta)
        result.meta.pop("eager_input_vals", None)  # Those of the old arguments.
        self._succeed(site.added or site.node, result)
        if site.activated is not None:
            # Only changes of shape lie between the product and its activation, and those stay.
            self._succeed(site.activated.steps[-1], self._current(site.activation_input))
        if (total := site.residual_sum) is not None:
            self._succeed(total, total.args[total.args[0] is self._current(site.residual)])
        for node in (*reversed(site.fused), site.node):
            self._graph.erase_node(node)

    def _succeed(self, old: Node, new: Any) -> None:
        old.replace_all_uses_with(new)
        self._successors[old] = new

    def _current(self, node: Node | None) -> Node | None:
        while node in self._successors:
            node = self._successors[node]
        return node

    def _constant(self, weights: list[Any], make: Maker) -> Node:
        key = Recipe(tuple(map(self.sources.index, weights)), make)
        if key not in self._known:
            last = (self.added or self._inputs or [None])[-1]
            with self._graph.inserting_after(last) if last else self._graph.inserting_before(None):
                node = self._known[key] = self._graph.placeholder(f"tilewright_constant_{len(self.added)}")
            # What Dynamo leaves on a parameter: it tells CUDA graphs that this input need not be copied.
            vars(node)["_dynamo_source"] = None
            node.meta["tensor_dict"] = {"_dynamo_static_input_type": "unguarded"}
            self.added.append(node)
            self.recipes.append(key)
        return self._known[key]
