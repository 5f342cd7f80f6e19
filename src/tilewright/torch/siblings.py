"""Products of one input with several weights, such as attention's Q, K and V, as one batched product."""

from collections.abc import Sequence
from dataclasses import replace

from torch.fx import Node

from tilewright.plan.fx.nodes import only_reads_between
from tilewright.plan.fx.sites import Site, is_never_written
from tilewright.problem.case import Case
from tilewright.problem.signature import ALIGNMENT, Layout

Group = tuple[Site, ...]


def sibling_groups(sites: Sequence[Site], constants: set[Node]) -> list[Group]:
    """Every site is in one group, most of them alone."""
    groups: list[list[Site]] = []
    open_groups: dict[object, list[Site]] = {}
    for site in sites:
        key = (site.a, site.case.signature, site.case.alpha, site.case.beta)
        group = open_groups.get(key) if _can_stack(site, constants) else None
        if group is None or not only_reads_between(group[-1].node, site.node):
            groups.append(group := [])
            if _can_stack(site, constants):
                open_groups[key] = group
        group.append(site)
    return [tuple(group) for group in groups]


def joined_case(case: Case, siblings: int) -> Case:
    """Its result has one more axis than a sibling's, in front, so each sibling's part is dense."""
    if siblings == 1:
        return case
    signature = case.signature

    def stacked(layout: Layout | None) -> Layout | None:
        ones = (1,) * (len(signature.a.shape) - len(layout.shape)) if layout else ()
        return layout and Layout.dense(layout.dtype, (siblings, *ones, *layout.shape))

    joined = replace(
        signature, op="Gemm", b=stacked(signature.b), bias=stacked(signature.bias), extended=True
    )
    return replace(case, signature=joined)


def _can_stack(site: Site, constants: set[Node]) -> bool:
    signature = site.case.signature
    if (
        not signature.packed
        or signature.b is None
        or len(signature.b.shape) != 2
        or len(signature.a.shape) < 2
    ):
        return False
    if site.bias is not None and not (site.bias in constants and is_never_written(site.bias)):
        return False
    return site.case.lowered.n * signature.a.dtype.size % ALIGNMENT == 0
