"""Deciding who runs each product of a graph, and putting our op in the place of those that we win."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from tilewright.plan.fx.nodes import INT4_WEIGHTS, is_never_written, operation, tensor_of, value_of
from tilewright.plan.fx.site import Site
from tilewright.plan.fx.sites import find_sites
from tilewright.problem.signature import Precision
from tilewright.torch.attention import small_attentions, spell_out
from tilewright.torch.contests import contest_of, packed_if_it_may_pay
from tilewright.torch.eligibility import example_of, why_left
from tilewright.torch.fused import share_threads_for, torchs_precision
from tilewright.torch.records import GraphRecord
from tilewright.torch.rewriting import Rewriter
from tilewright.torch.selection import UNRACED, Selector, plainest, unraced
from tilewright.torch.siblings import sibling_groups
from tilewright.torch.tuning import tune_contests


def take_over(
    module: GraphModule, inputs: Sequence[Any], options: Mapping[str, bool], record: GraphRecord
) -> Rewriter:
    graph, rewriter = module.graph, Rewriter(module.graph)
    weights = _constants(dict(zip(rewriter.sources, inputs, strict=True))) if inputs else set()
    sites, invariant = [], bool(options.get("tilewright.batch_invariant"))
    if options["tilewright.captured"] and not invariant:  # Elsewhere the host pays for each further launch.
        _take_attention_apart(graph, bool(options.get("tilewright.always")), record)
    for site in find_sites(graph, weights if options["tilewright.pack"] else set()):
        if reason := why_left(site):
            record.decide([site], None, reason)
        else:
            sites.append(packed_if_it_may_pay(_with_precision(site, invariant)))
            share_threads_for(example_of(site))
    entered = [(group, *contest_of(group)) for group in sibling_groups(sites, weights)]
    if options.get("tilewright.tune"):
        tune_contests([(contest, [None, *contest.raced_rows]) for _, contest, _ in entered])
    selector = Selector(inputs, captured=options["tilewright.captured"])
    selector.compile_ahead([contest for _, contest, _ in entered])
    choose = unraced if options.get("tilewright.always") else selector.choose
    choose = plainest if invariant else choose
    for group, contest, calls in entered:
        variant, reason, _ = choose(contest)
        record.enter(contest, len(group))
        record.decide(group, variant, reason)
        for call in calls[variant.name] if variant else ():
            rewriter.replace(call)
    selector.store()
    graph.lint()
    module.recompile()
    return rewriter


def _take_attention_apart(graph: Graph, always: bool, record: GraphRecord) -> None:
    # Not the products' selector, which would remember the kernels from before they are tuned.
    selector = Selector((), captured=True)
    choose = cache(selector.takes_apart)
    for node, attention in list(small_attentions(graph)):
        share_threads_for(value_of(node))
        is_ours, reason = (True, UNRACED) if always else choose(attention)
        record.decide_attention(node, attention, is_ours, reason)
        if is_ours:
            spell_out(node)
    selector.store()


def _constants(given: Mapping[Node, Any]) -> set[Node]:
    """The weights, but for those whose memory the graph may change through another input."""
    tensors = {
        node: x for node, x in given.items() if tensor_of(node) is not None and isinstance(x, torch.Tensor)
    }
    tensors = {node: x for node, x in tensors.items() if torch._C._has_storage(x)}
    written = {id(x.untyped_storage()) for node, x in tensors.items() if not is_never_written(node)}
    return {
        node
        for node, x in tensors.items()
        if _is_constant(node, x) and id(x.untyped_storage()) not in written
    }


def _is_constant(node: Node, value: torch.Tensor) -> bool:
    """A tensor from inference mode has no version, so a change to it could not be seen."""
    example = tensor_of(node)
    is_weight = type(value) is torch.nn.Parameter or (type(value) is torch.Tensor and _is_int4_buffer(node))
    if not is_weight or example is None or value.is_inference():
        return False
    return all(type(size) is int for size in (*example.shape, *example.stride()))


def _is_int4_buffer(node: Node) -> bool:
    """Modules hold such weights as buffers. Any other buffer may be state that changes with each call."""
    is_held = node.op == "get_attr" or "_dynamo_static_input_type" in node.meta.get("tensor_dict", ())
    return is_held and all(operation(user) in INT4_WEIGHTS for user in node.users)


def _with_precision(site: Site, invariant: bool) -> Site:
    if site.b is None:
        return site
    # PyTorch's own product of 8-bit floats is on their tensor cores.
    usual: Precision = "fp8" if site.case.signature.has_float8 else torchs_precision(example_of(site))
    signature = replace(site.case.signature, precision="invariant" if invariant else usual)
    return replace(site, case=replace(site.case, signature=signature))
