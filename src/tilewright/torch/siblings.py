"""Products of one input with several weights, such as attention's Q, K and V, as one batched product."""

from collections.abc import Sequence
from dataclasses import replace

from torch.fx import Node

from tilewright.plan.fx.nodes import is_never_written, only_reads_between
from tilewright.plan.fx.site import Site
from tilewright.problem.case import Case
from tilewright.problem.dtypes import FLOAT32
from tilewright.problem.signature import ALIGNMENT, Layout
from tilewright.torch.eligibility import example_of

Group = tuple[Site, ...]


def sibling_groups(sites: Sequence[Site], weights: set[Node]) -> list[Group]:
    """Every site is in one group, most of them alone. The graph leaves `weights` as they are."""
    groups: list[list[Site]] = []
    open_groups: dict[object, list[Site]] = {}
    for site in sites:
        key = (site.a, site.case.signature, site.case.alpha, site.case.beta)
        group = open_groups.get(key) if _can_stack(site, weights) else None
        if group is None or not only_reads_between(group[-1].node, site.node):
            groups.append(group := [])
            if _can_stack(site, weights):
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


def _can_stack(site: Site, weights: set[Node]) -> bool:
    signature = site.case.signature
    if signature.b is None or len(signature.b.shape) != 2 or len(signature.a.shape) < 2:
        return False
    parts = [x for x in (site.b, site.bias) if x is not None]
    if not (signature.packed or _may_gather(site)) or not all(
        x in weights and is_never_written(x) for x in parts
    ):
        return False
    return site.case.lowered.n * signature.a.dtype.size % ALIGNMENT == 0


def _may_gather(site: Site) -> bool:
    """Copying live weights on every call can pay only where a GPU splits the input for each product."""
    return example_of(site).is_cuda and site.case.signature.a.dtype == FLOAT32
