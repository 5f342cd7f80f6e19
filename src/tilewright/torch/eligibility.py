"""Why a product stays with PyTorch, whoever would be faster."""

import torch
from torch.fx import Node

from tilewright.plan.fx.nodes import (
    GROUPED,
    INT4_WEIGHTS,
    SCALED_FLOAT8,
    hint_of,
    layout_of,
    operation,
    tensor_of,
)
from tilewright.plan.fx.site import Site
from tilewright.plan.fx.sites import OPERATIONS

_OTHER_PRODUCTS = ("addbmm", "addmv", "bilinear", "dot", "einsum", "inner", "mv", "tensordot", "_int_mm")


def example_of(site: Site) -> torch.Tensor:
    example = tensor_of(site.node)
    assert example is not None
    return example


def why_left(site: Site) -> str | None:
    example, case = example_of(site), site.case
    if example.requires_grad or any(getattr(tensor_of(node), "requires_grad", True) for node in site.fused):
        return "it needs gradients"
    parts = site.bias, site.residual, site.b_scale, site.offsets, *site.float8_scales
    operands = filter(None, (site.a, site.b, *parts))
    devices = {getattr(tensor_of(node), "device", None) for node in operands}
    if example.device.type not in ("cpu", "cuda") or devices != {example.device}:
        return "its tensors are not all on the CPU, or all on one GPU"
    return "it is empty" if case.problem.is_empty or case.lowered.k == 0 else None


def why_no_site(node: Node) -> str | None:
    """For a node that `find_sites` passes over. None if it is no product at all."""
    name = operation(node)
    if name not in OPERATIONS:
        return f"no operator of ours stands for {name}" if name in _OTHER_PRODUCTS else None
    if name in INT4_WEIGHTS:
        return "our kernels need a copy of its weights, which must be frozen and have no padding"
    if name == GROUPED:
        return "only groups of rows are taken, with no bias"
    if name == SCALED_FLOAT8:
        return "it has scales, a result or a bias of a kind that we do not take"
    types = {tensor.dtype for x in (node, *node.all_input_nodes) if (tensor := tensor_of(x)) is not None}
    if len(types) > 1:
        return "its tensors differ in type, as under autocast"
    if any(not dtype.is_floating_point for dtype in types) and name not in ("tril", "triu"):
        return f"it multiplies {types.pop()}"
    if 0 in map(hint_of, getattr(tensor_of(node), "shape", ())):
        return "it is empty"
    if (result := layout_of(node)) is None or not result.is_dense:
        return "it is not a dense tensor of a type and size that we know"
    return "it has an argument that we do not take, such as out or an alpha of 0"
