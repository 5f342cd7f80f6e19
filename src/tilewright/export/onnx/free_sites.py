"""The products between activations, with the transposes round them and an addition after: attention's."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from math import isfinite

import onnx_ir as ir

from tilewright.export.onnx.sites import only_reader
from tilewright.kernel.exporting import Arrangement, FreeProduct
from tilewright.plan.onnx.nodes import RUNTIME_DOMAIN

_PRODUCTS = (("", "MatMul"), (RUNTIME_DOMAIN, "FusedMatMul"))
_ATTRIBUTES = {"alpha", "transA", "transB", "transBatchA", "transBatchB"}
_MOST_AXES = 16


@dataclass(frozen=True)
class FreeSite:
    nodes: tuple[ir.Node, ...]
    product: FreeProduct
    # Each input's node and place there, since replacing another site changes the value.
    readers: tuple[tuple[ir.Node, int], ...]

    @property
    def name(self) -> str:
        return self.nodes[0].name or ""


def free_sites_in(model: ir.Model, float32_nodes: Container[str]) -> Iterator[FreeSite]:
    """No node belongs to two of them."""
    taken = set[ir.Node]()
    for node in model.graph.all_nodes():
        is_product = (node.domain, node.op_type) in _PRODUCTS and node.name in float32_nodes
        if is_product and (site := _site_of(node, taken)):
            taken.update(site.nodes)
            yield site


def _site_of(node: ir.Node, taken: Container[ir.Node]) -> FreeSite | None:
    options = {name: attribute.value for name, attribute in node.attributes.items()}
    alpha, weights = options.get("alpha", 1.0), node.inputs[1]
    if weights is None or (weights.const_value is not None and not weights.is_graph_input()):
        return None
    if options.keys() - _ATTRIBUTES or options.get("transA") or not isfinite(alpha) or alpha == 0:
        return None

    def may_join(other: ir.Node | None, op: str) -> bool:
        is_free = other is not None and other.graph is node.graph and other not in taken
        return other is not None and is_free and (other.domain, other.op_type) == ("", op)

    before, readers, arrangements = list[ir.Node](), [], []
    for place, (side, value) in enumerate(zip("AB", node.inputs, strict=True)):
        maker = value.producer() if value and only_reader(value) is node else None
        order = _order(maker, last_stays=side == "A") if may_join(maker, "Transpose") else ()
        if maker and order:
            before.append(maker)
        readers.append((maker, 0) if maker and order else (node, place))
        flags = (bool(options.get(f"{name}{side}")) for name in ("transBatch", "trans"))
        arrangements.append(Arrangement(order, *flags))

    nodes, follower = [*before, node], only_reader(node.outputs[0])
    if follower and may_join(follower, "Add"):
        readers.append((follower, int(follower.inputs[0] is node.outputs[0])))
        nodes.append(follower)
        follower = only_reader(follower.outputs[0])
    out_order = _order(follower, last_stays=True) if may_join(follower, "Transpose") else ()
    if follower and out_order:
        nodes.append(follower)
    a, b = arrangements
    return FreeSite(tuple(nodes), FreeProduct(a, b, alpha, len(readers) > 2, out_order), tuple(readers))


def _order(transpose: ir.Node | None, last_stays: bool) -> tuple[int, ...]:
    """Empty if a product cannot take it on."""
    order = tuple(transpose.attributes["perm"].value) if transpose and "perm" in transpose.attributes else ()
    is_whole = sorted(order) == list(range(min(len(order), _MOST_AXES)))
    return order if is_whole and (not last_stays or order[-1:] == (len(order) - 1,)) else ()
