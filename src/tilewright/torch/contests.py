"""The variants in which our kernels could run a product, and the sizes at which they are judged."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import torch

from tilewright.plan.fx.nodes import hint_of, tensor_of
from tilewright.plan.fx.site import Site
from tilewright.problem.case import Case
from tilewright.problem.problem import Problem
from tilewright.problem.signature import ALIGNMENT, B_ROLES, Layout
from tilewright.torch.eligibility import example_of, why_left
from tilewright.torch.epilogues import with_whole_epilogue
from tilewright.torch.racetrack import RIVAL
from tilewright.torch.siblings import Group, joined_case

# A changing row count is judged where memory limits a product and where arithmetic does. These do not follow
# the traced call, so that a process whose first input has another length finds the verdict.
_FEW_ROWS, _MANY_ROWS, _MOST_ROWS = 8, 256, 2048


@dataclass(frozen=True)
class Variant:
    case: Case  # Of one product, in the traced call.
    fused: bool = False  # With more of an epilogue than PyTorch's side of the race has.
    siblings: int = 1  # The products that share a call.

    @property
    def name(self) -> str:
        names = ("gathered", "stacked") if self.siblings > 1 else ("in place", "packed")
        weights = names[self.case.signature.packed]
        return f"{weights}, fused" if self.fused else weights

    @property
    def copies(self) -> bool:
        """Its weights: once if they are packed, and else on every call."""
        return self.case.signature.packed or self.siblings > 1

    def case_at(self, rows: int | None) -> Case:
        """None is the traced call's."""
        return joined_case(self.case if rows is None else _with_rows(self.case, rows), self.siblings)


@dataclass(frozen=True)
class Contest:
    device: torch.device
    variants: tuple[Variant, ...]  # The plainest first, which is what PyTorch's side computes.
    raced_rows: tuple[int | None, ...] = (None,)
    rows: Any = None  # Where their count changes and B's sizes do not: a SymPy term of the graph's sizes.

    @property
    def contenders(self) -> tuple[str, ...]:
        return *(variant.name for variant in self.variants), RIVAL

    @property
    def problems(self) -> list[Problem]:
        return [variant.case_at(rows).problem for rows in self.raced_rows for variant in self.variants]

    @property
    def setting(self) -> dict[str, object]:
        """What else tells its races apart."""
        return {"diagonal": self.variants[0].case.diagonal}


def packed_if_it_may_pay(site: Site) -> Site:
    """Packing a 16-bit weight only copies it, unless it brings its rows into line."""
    b = site.case.signature.b
    if b is None or b.dtype.size != 2 or not b.aligned:
        return site
    steps = sorted(stride for extent, stride in zip(b.shape, b.strides, strict=True) if extent > 1)
    is_readable = steps[:1] in ([], [1]) and all(step * b.dtype.size % ALIGNMENT == 0 for step in steps[1:])
    return _in_place(site) if is_readable else site


def contest_of(group: Group) -> tuple[Contest, dict[str, list[Group]]]:
    """With the calls that each variant would put into the graph, by its name."""
    calls: list[tuple[Variant, list[Group]]] = []
    for sites in (tuple(map(_in_place, group)), *[group] * group[0].case.signature.packed):
        calls.append((Variant(sites[0].case), [(site,) for site in sites]))
        if (
            len(sites) == 1
            and not sites[0].case.signature.rare_parts
            and (whole := with_whole_epilogue(sites[0])) is not sites[0]
            and not why_left(whole)
        ):
            calls.append((Variant(whole.case, fused=True), [(whole,)]))
    if len(group) > 1:
        calls.append((Variant(group[0].case, siblings=len(group)), [group]))
    contest = Contest(
        example_of(group[0]).device, tuple(variant for variant, _ in calls), *_rows_of(group[0])
    )
    return contest, {variant.name: own for variant, own in calls}


def _in_place(site: Site) -> Site:
    return replace(site, case=replace(site.case, signature=replace(site.case.signature, packed=False)))


def _rows_of(site: Site) -> tuple[tuple[int | None, ...], Any]:
    a, b = tensor_of(site.a), tensor_of(site.b)
    if a is None or b is None or b.ndim != 2 or any(map(_changes, b.shape)):
        return (None,), None
    sizes = a.shape[:-1]
    if not any(map(_changes, sizes)):
        return (None,), None
    fewest = prod(2 if _changes(size) else hint_of(size) or 1 for size in sizes)  # PyTorch sets 1 apart.
    is_large = prod(site.case.signature.a.shape[:-1]) > _MOST_ROWS // 2
    raced = {max(rows, fewest) for rows in (_FEW_ROWS, _MANY_ROWS, *[_MOST_ROWS] * is_large)}
    return tuple(sorted(raced)), prod(map(term_of, sizes))


def term_of(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else size


def _changes(size: Any) -> bool:
    return bool(getattr(term_of(size), "free_symbols", None))


def _with_rows(case: Case, rows: int) -> Case:
    def resized(layout: Layout | None) -> Any:
        if layout is None or prod(layout.shape[:-1]) == 1:
            return layout
        shape = (*[1] * (len(layout.shape) - 2), rows, layout.shape[-1])
        return replace(Layout.dense(layout.dtype, shape), aligned=layout.aligned)

    by_row = {role: resized(x) for role, x in case.signature.inputs.items() if role not in B_ROLES}
    if (scales := by_row.get("a_block_scale")) is not None:  # PyTorch wants them contiguous along M.
        by_row["a_block_scale"] = replace(scales, strides=(1, scales.shape[-2]))
    return replace(case, signature=replace(case.signature, **by_row))
