"""What a compiled graph may fuse beyond what a plan does: any activation, and a residual."""

from dataclasses import replace
from typing import Any

from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from tilewright.plan.fx.nodes import layout_of, only_reads_between, operation, reshapes_of, tensor_of
from tilewright.plan.fx.site import Site
from tilewright.plan.fx.sites import with_activation
from tilewright.problem.epilogue import ACTIVATIONS
from tilewright.problem.signature import Layout


def with_whole_epilogue(site: Site) -> Site:
    return site if site.b is None else _with_residual(with_activation(site, ACTIVATIONS))


def _with_residual(site: Site) -> Site:
    chain = reshapes_of((site.node, *site.fused)[-1], dropouts=True)
    value, addition = chain[-1], next(iter(chain[-1].users), None)
    if addition is None or len(value.users) > 1 or addition.kwargs or len(addition.args) != 2:
        return site
    # `residual += product` changes a tensor that others may read.
    adds = ("add", "add_", "iadd") if addition.args[0] is value else ("add",)
    residual = addition.args[addition.args[0] is value]
    if operation(addition) not in adds or not isinstance(residual, Node) or not residual < site.node:
        return site
    given, total, product = layout_of(residual), layout_of(addition), site.case.lowered.out
    if given is None or total is None or not total.is_dense or given.dtype != product.dtype:
        return site
    if not (_is_alike(residual, value) and only_reads_between(site.node, addition, (*site.fused, *chain))):
        return site
    if not _is_alike(value, site.node):  # Then only a matrix will do, to which the residual is flattened.
        if not given.is_dense or len(given.shape) == 2 or list(map(type, _shape(site.node)[1:])) != [int]:
            return site
        given = replace(Layout.dense(given.dtype, product.shape), aligned=given.aligned)
    return replace(site, residual=residual, residual_sum=addition).extended(residual=given)


def _shape(node: Node) -> tuple[Any, ...]:
    return tuple(getattr(tensor_of(node), "shape", ()))


def _is_alike(left: Node, right: Node) -> bool:
    """In shape, whatever sizes a later call has."""
    return statically_known_true(sym_eq(_shape(left), _shape(right)))
