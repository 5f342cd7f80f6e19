"""A model's files: as ONNX Runtime's optimiser left it, and with our operators in place of its nodes."""

from collections.abc import Callable, Container, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import onnx_ir as ir

from tilewright.export.onnx.free_sites import FreeSite, free_sites_in
from tilewright.export.onnx.sessions import OPTIMISED_WEIGHTS
from tilewright.export.onnx.sites import QUANTISED_ROLES, Product, Site, sites_in
from tilewright.kernel.exporting import MARK, FreeProduct

MODEL, WEIGHTS = "model.onnx", "model.onnx.data"
_MOST_INSIDE = 1 << 30  # Protobuf's limit is twice this, and a loader holds the file beside its tensors.

# From a B of shape [K, N] to the bytes that the kernels read.
Pack = Callable[[Any], Any]
AnyProduct = Product | FreeProduct
AnySite = Site | FreeSite


def every_site(model: ir.Model, float32_nodes: Container[str]) -> list[AnySite]:
    free = list(free_sites_in(model, float32_nodes))
    return [*sites_in(model, (node for site in free for node in site.nodes)), *free]


def tidy(path: Path, source: Path) -> None:
    """Gives each node a name of its own, which a profile needs, and drops what older runtimes refuse."""
    model, taken = ir.load(path), set[str]()
    _fetch_what_stayed(model, source.parent)
    if model.ir_version < 4:  # There, every initializer is listed as an input, and is constant even so.
        model.ir_version = 4
        for graph in model.graphs():
            graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
    for node in model.graph.all_nodes():
        node.name = _fresh(node.name or node.op_type, taken)
        if (stated := node.attributes.get("weight_prepacked")) and not stated.value:
            del node.attributes[stated.name]
    used = {"", *(node.domain for node in model.graph.all_nodes())}
    for domain in [] if model.functions else model.opset_imports.keys() - used:
        del model.opset_imports[domain]
    ir.save(model, path)


def _fetch_what_stayed(model: ir.Model, folder: Path) -> None:
    """Older optimisers leave small weights in the source's files, and name those as if they lay here."""
    for graph in model.graphs():
        for value in graph.initializers.values():
            tensor = value.const_value
            if isinstance(tensor, ir.ExternalTensor) and tensor.location != OPTIMISED_WEIGHTS:
                tensor.base_dir = folder
                (value.const_value,) = ir.external_data.convert_tensors_from_external([tensor])


def rewrite(
    source: Path,
    folder: Path,
    float32_nodes: Container[str],
    operators: Mapping[AnyProduct, str],
    domain: str,
    pack: Pack,
) -> dict[str, list[str]]:
    """Writes MODEL, and WEIGHTS for a large one. Gives the names of the nodes that stand for each site."""
    model = ir.load(source)
    writer = _Writer(model, domain, pack)
    sites = [site for site in every_site(model, float32_nodes) if site.product in operators]
    names = {site.name: writer.replace(site, operators[site.product]) for site in sites}
    weights = []
    for graph in model.graphs():
        for name, value in list(graph.initializers.items()):
            if value.uses() or value.is_graph_input() or value.is_graph_output():
                weights.append(value)
            else:
                del graph.initializers[name]
    model.producer_name, model.producer_version = MARK, None
    model.opset_imports.update({domain: 1} if sites else {})
    if sum(x.const_value.nbytes for x in weights if x.const_value is not None) > _MOST_INSIDE:
        ir.save(model, folder / MODEL, external_data=WEIGHTS)
    else:
        ir.save(ir.external_data.load_to_model(model), folder / MODEL)
    return names


class _Writer:
    def __init__(self, model: ir.Model, domain: str, pack: Pack) -> None:
        self._model, self._domain, self._pack = model, domain, pack
        self._packed: dict[tuple[ir.Value, bool], ir.Value] = {}
        nodes = list(model.graph.all_nodes())
        values = [x for graph in model.graphs() for x in (*graph.inputs, *graph.initializers.values())]
        values += [value for node in nodes for value in node.outputs]
        self._taken = {node.name or "" for node in nodes} | {value.name or "" for value in values}

    def replace(self, site: AnySite, operator: str) -> list[str]:
        new, last = list[ir.Node](), site.nodes[-1]
        if isinstance(site, FreeSite):
            inputs = [node.inputs[place] for node, place in site.readers]
        else:
            inputs = self._inputs_of(site, new)
        new.append(ir.node(operator, inputs, domain=self._domain, name=self._name(site, "tilewright")))
        assert last.graph is not None
        ir.convenience.replace_nodes_and_values(
            last.graph, last, site.nodes, new, last.outputs, new[-1].outputs
        )
        return [node.name or "" for node in new]

    def _inputs_of(self, site: Site, new: list[ir.Node]) -> list[ir.Value | None]:
        """Any node that makes them is added to `new`."""
        # An earlier replacement may have given the first node a new input.
        inputs, signature = {**site.inputs, "a": site.nodes[0].inputs[0]}, site.product.signature
        if site.quantises:
            parts = [ir.val(self._name(site, role)) for role in QUANTISED_ROLES]
            name = self._name(site, "quantise")
            new.append(ir.node("DynamicQuantizeLinear", [inputs["a"]], outputs=parts, name=name))
            inputs |= dict(zip(QUANTISED_ROLES, parts, strict=True))
        if site.residual_place is not None:
            inputs["residual"] = site.nodes[-1].inputs[site.residual_place]
        if signature.packed:
            inputs["b"] = self._packed_form(site)
        return [inputs[role] for role in signature.inputs]

    def _packed_form(self, site: Site) -> ir.Value:
        b, trans_b = key = site.inputs["b"], site.product.signature.trans_b
        if key not in self._packed:
            assert b.const_value is not None
            matrix = b.const_value.numpy()
            tensor = ir.tensor(self._pack(matrix.T if trans_b else matrix), name=self._name(site, "packed"))
            self._packed[key] = ir.val(tensor.name, tensor.dtype, tensor.shape.numpy(), const_value=tensor)
            self._model.graph.register_initializer(self._packed[key])
        return self._packed[key]

    def _name(self, site: AnySite, part: str) -> str:
        return _fresh(f"{site.name}/{part}", self._taken)


def _fresh(wanted: str, taken: set[str]) -> str:
    others = (f"{wanted}.{number}" for number in count(len(taken)))
    name = next(other for other in others if other not in taken) if wanted in taken else wanted
    taken.add(name)
    return name
