"""The places in an FX graph where one of our operators can stand. A plan and the back end both use these,
so the problems that one tunes are those that the other runs.
"""

from collections.abc import Container
from dataclasses import replace
from typing import Any

from torch.fx import Graph, Node

from tilewright.plan.fx.activations import activation_of
from tilewright.plan.fx.nodes import (
    GROUPED,
    arguments,
    hint_of,
    is_never_written,
    layout_of,
    name_of,
    only_reads_between,
    operation,
    reshapes_of,
    tensor_of,
)
from tilewright.plan.fx.quantised_sites import QUANTISED_PRODUCTS
from tilewright.plan.fx.site import Site
from tilewright.problem.case import Case
from tilewright.problem.dtypes import FLOAT64, PRODUCT_FLOATS
from tilewright.problem.errors import InputError
from tilewright.problem.signature import Signature

# Each product's parameters, with the positions of A, B and the bias among them.
_PRODUCTS: dict[str, tuple[tuple[str, ...], tuple[int, ...]]] = {
    "linear": (("input", "weight", "bias"), (0, 1, 2)),
    "mm": (("input", "mat2"), (0, 1)),
    "bmm": (("input", "mat2"), (0, 1)),
    "matmul": (("input", "other"), (0, 1)),
    "addmm": (("input", "mat1", "mat2", "beta", "alpha"), (1, 2, 0)),
    "baddbmm": (("input", "batch1", "batch2", "beta", "alpha"), (1, 2, 0)),
}
OPERATIONS = (*_PRODUCTS, *QUANTISED_PRODUCTS, GROUPED, "tril", "triu")
# A longer list would change what the kernels exported from a model's plan compute.
_PLANNED_ACTIVATIONS = ("relu", "gelu", "gelu_tanh")


def find_sites(graph: Graph, constants: set[Node]) -> list[Site]:
    """`constants` are the inputs that keep their values between calls."""
    sites = []
    for node in graph.nodes:
        name = operation(node)
        if name not in OPERATIONS or (result := layout_of(node)) is None or not result.is_dense:
            continue
        if name in QUANTISED_PRODUCTS:
            site = QUANTISED_PRODUCTS[name](node, constants)
        elif name == GROUPED:
            site = _grouped_product(node)
        else:
            site = _product(node, name, constants) if name in _PRODUCTS else _triangle(node, name == "triu")
        try:
            if site is not None and site.case.lowered.out.shape == result.shape:
                sites.append(site)
        except InputError:
            continue  # Types that PyTorch promotes, or multiplies as we do not.
    return sites


def _triangle(node: Node, upper: bool) -> Site | None:
    given = arguments(node, ("input", "diagonal"))
    if given is None or (x := layout_of(given.get("input"))) is None:
        return None
    diagonal = given.get("diagonal", 0)
    if (hint := hint_of(diagonal)) is None:
        return None
    case = Case(name_of(node), Signature("Trilu", x, upper=upper), diagonal=hint)
    return Site(node, case, given["input"], diagonal=diagonal)


def _grouped_product(node: Node) -> Site | None:
    """Its other forms, which group K or N, fail to lower."""
    names = ("input", "mat2", "offs", "bias", "out_dtype")
    given: list[Any] = list(map((arguments(node, names) or {}).get, names))
    (a, b, offsets), result = map(layout_of, given[:3]), layout_of(node)
    if not (a and b and offsets and result) or given[3]:
        return None
    signature = Signature("Gemm", a, b, extended=True, offsets=offsets, out_dtype=result.dtype)
    return Site(node, Case(name_of(node), signature), given[0], given[1], offsets=given[2])


def _product(node: Node, name: str, constants: set[Node]) -> Site | None:
    parameters, positions = _PRODUCTS[name]
    if (given := arguments(node, parameters)) is None:
        return None
    operands: list[Any] = [given.get(parameters[position]) for position in positions]
    a, b, bias = operands[0], operands[1], operands[2] if operands[2:] else None
    alpha, beta = given.get("alpha", 1), given.get("beta", 1)
    # With alpha 0, PyTorch reads neither factor, and so drops their NaNs.
    if not (isinstance(alpha, int | float) and isinstance(beta, int | float) and alpha):
        return None
    trans_b = name == "linear"
    if (weight := _transposed_from(b)) in constants:
        b, trans_b = weight, not trans_b
    layouts, result = [layout_of(operand) for operand in (a, b, bias)], layout_of(node)
    assert result is not None
    if layouts[0] is None or layouts[1] is None or (bias is not None and layouts[2] is None):
        return None
    # Under autocast, the operands are not yet of the result's type.
    if result.dtype not in PRODUCT_FLOATS or layouts[0].dtype != result.dtype:
        return None
    if bias is not None and beta == 0:
        bias, layouts[2], beta = None, None, 1
    site = Site(node, Case("", Signature("MatMul", layouts[0])), a, b, bias)
    if bias is None and (addition := _bias_added_to(node)):
        site, beta = replace(site, added=addition[0], bias=addition[1]), 1
    is_gemm = bool(name == "linear" or site.bias or trans_b or alpha != 1)
    signature = Signature(
        "Gemm" if is_gemm else "MatMul",
        *(layouts[0], layouts[1], layout_of(site.bias)),
        trans_b=trans_b and len(layouts[1].shape) > 1,
        packed=b in constants and is_never_written(b),
        extended=is_gemm and len(layouts[1].shape) != 2,
    )
    site = replace(site, case=Case(name_of(node), signature, alpha=float(alpha), beta=float(beta)))
    return with_activation(site, _PLANNED_ACTIVATIONS)


def _transposed_from(node: object) -> Node | None:
    """The matrix that this node is the transpose of."""
    if not isinstance(node, Node) or not node.args or getattr(tensor_of(node), "ndim", 0) != 2:
        return None
    name, source, axes = operation(node), node.args[0], node.args[1:]
    swaps = name == "transpose" and len(axes) == 2 and all(type(axis) is int for axis in axes)
    if name in ("t", "T", "mT") or (swaps and sum(axes) % 2):  # type: ignore[arg-type]
        return source if isinstance(source, Node) else None
    return None


def _bias_added_to(product: Node) -> tuple[Node, Node] | None:
    """The addition and its vector, as in `x @ weight + bias`."""
    addition = next(iter(product.users)) if len(product.users) == 1 else None
    if addition is None or operation(addition) != "add" or addition.kwargs or len(addition.args) != 2:
        return None
    bias = addition.args[addition.args[0] is product]
    vector, result = layout_of(bias), layout_of(product)
    if not isinstance(bias, Node) or bias.op != "placeholder" or vector is None or result is None:
        return None
    fits = len(vector.shape) == 1 and vector.shape == result.shape[-1:] and vector.dtype == result.dtype
    return (addition, bias) if fits and only_reads_between(product, addition) else None


def with_activation(site: Site, known: Container[str]) -> Site:
    value, dtype = reshapes_of(site.added or site.node)[-1], site.case.signature.a.dtype
    found = activation_of(value)
    if found is None or found.activation not in known or dtype == FLOAT64:
        return site
    if getattr(layout_of(found.steps[-1]), "dtype", None) != dtype:
        return site
    return replace(site, activated=found, activation_input=value).extended(activation=found.activation)
