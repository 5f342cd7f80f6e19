"""The nodes of an optimised model that one of our products can stand for: one with constant weights, and any
bias, activation and residual that follow it."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir

from tilewright.plan.onnx.nodes import RUNTIME_DOMAIN
from tilewright.problem import matmul_nbits
from tilewright.problem.case import Case
from tilewright.problem.dtypes import FLOAT16, FLOAT32, FLOAT64, UINT8, DType, dtype_named
from tilewright.problem.errors import InputError
from tilewright.problem.signature import Layout, Role, Signature

Inputs = dict[Role, ir.Value]
_FLOATS = (FLOAT16, FLOAT32, FLOAT64)
# What DynamicQuantizeLinear gives, in its order.
QUANTISED_ROLES = ("a", "scale_a", "a_zero")
_QUANTISER_NUMBERS = {"scale_a": Layout.dense(FLOAT32, ()), "a_zero": Layout.dense(UINT8, ())}


@dataclass(frozen=True)
class Product:
    """What one custom operator computes. Its A has one row here, and any number in the model."""

    signature: Signature
    alpha: float = 1.0
    beta: float = 1.0

    def case(self, rows: int, name: str = "") -> Case:
        return Case(name, self.signature, alpha=self.alpha, beta=self.beta).with_rows(rows)

    def __str__(self) -> str:
        own, sizes = self.signature, self.case(1).lowered
        marks = ["bias" * bool(own.bias), own.activation, "add" * bool(own.residual)]
        marks.append("accuracy level 4" * (own.precision == "int8"))
        return ", ".join([f"{own.factor_types} N={sizes.n} K={sizes.k}", *filter(None, marks)])


@dataclass(frozen=True)
class Site:
    nodes: tuple[ir.Node, ...]
    product: Product
    inputs: Mapping[Role, ir.Value]
    quantises: bool = False  # Its `a` holds floats, from which QUANTISED_ROLES are still to be made.
    residual_place: int | None = None  # Among the last node's inputs.

    @property
    def name(self) -> str:
        return self.nodes[0].name or ""


def sites_in(model: ir.Model, taken: Iterable[ir.Node] = ()) -> Iterator[Site]:
    """No node belongs to two of them, or is one that is `taken`."""
    additions = set(taken)
    for node in model.graph.all_nodes():
        if read := _READERS.get((node.domain, node.op_type)):
            with suppress(InputError):
                site = _valid(read(node))
                with suppress(InputError):
                    while True:
                        site = _valid(_with_follower(site))
                with suppress(InputError):
                    site = _valid(_with_residual(site, additions))
                    additions.add(site.nodes[-1])
                yield site


def _valid(site: Site) -> Site:
    sizes = site.product.case(2).lowered
    _need(sizes.n and sizes.k and len(sizes.out.shape) == 2)
    return site


def _need(condition: object) -> None:
    if not condition:
        raise InputError("the node stays with ONNX Runtime")


def _inputs(node: ir.Node, *roles: Role) -> Inputs:
    _need(not any(node.inputs[len(roles) :]))
    return {role: value for role, value in zip(roles, node.inputs, strict=False) if value is not None}


def _attributes(node: ir.Node, *known: str) -> dict[str, Any]:
    """Any other must be at 0, which is how ONNX Runtime spells the absence of each later feature."""
    given = {name: attribute.value for name, attribute in node.attributes.items()}
    _need(not any(value for name, value in given.items() if name not in known))
    return given


def _constant(value: ir.Value | None) -> Layout:
    """An initializer that is an input too may be overridden in a run."""
    if value is None or value.const_value is None or value.is_graph_input():
        raise InputError("the tensor is not constant")
    return Layout.dense(_dtype(value.const_value.dtype), tuple(value.const_value.shape.numpy()))


def _dtype(element: ir.DataType | None) -> DType:
    if element is None:
        raise InputError("the type is not known")
    return dtype_named(element.numpy().name)


def _one_number(value: ir.Value) -> Layout:
    """Of a tensor that need not be constant."""
    maker = value.producer()
    if maker and (maker.domain, maker.op_type) == ("", "DynamicQuantizeLinear") and (place := value.index()):
        return _QUANTISER_NUMBERS[QUANTISED_ROLES[place]]
    _need(value.shape is not None and tuple(value.shape) in ((), (1,)))
    return Layout.dense(_dtype(value.dtype), ())


def _row_of(dtype: DType, b: Layout, trans_b: bool = False) -> Layout:
    _need(len(b.shape) == 2)
    return Layout.dense(dtype, (1, b.shape[trans_b]))


def _floats(node: ir.Node) -> Site:
    inputs = _inputs(node, "a", "b", "bias")
    options = _attributes(node, "alpha", "beta", "transB", "activation")
    alpha, beta, trans_b = options.get("alpha", 1.0), options.get("beta", 1.0), bool(options.get("transB"))
    activation, b = options.get("activation"), _constant(inputs.get("b"))
    _need(b.dtype in _FLOATS and activation in (None, "Relu") and abs(alpha) + abs(beta) < float("inf"))
    if beta == 0:
        inputs.pop("bias", None)
    bias = _constant(inputs["bias"]) if "bias" in inputs else None
    _need(bias is None or bias.shape[:-1] in ((), (1,)))
    signature = Signature("Gemm", _row_of(b.dtype, b, trans_b), b, bias, trans_b=trans_b, packed=True)
    signature = replace(signature, extended=True, activation=activation and activation.lower())
    return Site((node,), Product(signature, alpha, beta if bias else 1.0), inputs)


def _in_blocks(node: ir.Node) -> Site:
    inputs = _inputs(node, *matmul_nbits.INPUTS)
    _need("" not in inputs and {"b", "b_scale"} <= inputs.keys())
    options = _attributes(node, *matmul_nbits.ATTRIBUTES)
    layouts = {role: _constant(value) for role, value in inputs.items() if role != "a"}
    layouts["a"] = Layout.dense(layouts["b_scale"].dtype, (1, options.get("K", 0)))
    _need(layouts["a"].dtype in _FLOATS)
    signature = replace(matmul_nbits.signature_of(layouts, options), extended=True)
    return Site((node,), Product(signature), inputs)


def _integers(*roles: Role, quantises: bool = False) -> Callable[[ir.Node], Site]:
    def read(node: ir.Node) -> Site:
        inputs, _ = _inputs(node, *roles), _attributes(node)
        layouts = {role: _constant(x) for role, x in inputs.items() if role not in QUANTISED_ROLES}
        _need(all(len(x.shape) <= 1 for role, x in layouts.items() if role != "b"))
        if (zero := inputs.get("b_zero")) and zero.const_value and not zero.const_value.numpy().any():
            del inputs["b_zero"], layouts["b_zero"]
        layouts |= {role: _one_number(inputs[role]) for role in QUANTISED_ROLES[1:] if role in inputs}
        if quantises:
            layouts |= _QUANTISER_NUMBERS
        dtype = layouts["a_zero"].dtype if "a_zero" in layouts else _dtype(inputs["a"].dtype)
        tensors: dict[str, Any] = layouts | {"a": _row_of(dtype, _constant(inputs.get("b")))}
        signature = Signature("MatMulInteger", **tensors, packed=True)
        if "scale_b" in layouts:
            _need(layouts["scale_b"].dtype == FLOAT32)
            signature = replace(signature, op="Gemm", extended=True, out_dtype=FLOAT32)
        return Site((node,), Product(signature), inputs, quantises)

    return read


_READERS: dict[tuple[str, str], Callable[[ir.Node], Site]] = {
    ("", "Gemm"): _floats,
    ("", "MatMul"): _floats,
    ("", "MatMulInteger"): _integers("a", "b", "a_zero", "b_zero"),
    (RUNTIME_DOMAIN, "DynamicQuantizeMatMul"): _integers(
        "a", "b", "scale_b", "b_zero", "bias", quantises=True
    ),
    (RUNTIME_DOMAIN, "FusedGemm"): _floats,
    (RUNTIME_DOMAIN, "FusedMatMul"): _floats,
    (RUNTIME_DOMAIN, "MatMulIntegerToFloat"): _integers(
        "a", "b", "scale_a", "scale_b", "a_zero", "b_zero", "bias"
    ),
    (RUNTIME_DOMAIN, matmul_nbits.NAME): _in_blocks,
}


def _follower(site: Site) -> ir.Node:
    node = only_reader(site.nodes[-1].outputs[0])
    if node is None or node.graph is not site.nodes[0].graph or not site.product.signature.extended:
        raise InputError("nothing after it can be fused")
    return node


def only_reader(value: ir.Value) -> ir.Node | None:
    return value.consumers()[0] if len(value.uses()) == 1 and not value.is_graph_output() else None


def _with_residual(site: Site, taken: Container[ir.Node]) -> Site:
    """With the addition of another activation. Its shape is known only when the model runs."""
    node, out = _follower(site), site.product.case(1).lowered.out
    _need((node.domain, node.op_type) == ("", "Add") and node not in taken and out.shape[-1] > 1)
    place = int(node.inputs[0] is site.nodes[-1].outputs[0])
    _need((other := node.inputs[place]) and other.const_value is None)
    signature = replace(site.product.signature, residual=Layout.dense(out.dtype, out.shape))
    product = replace(site.product, signature=signature)
    return replace(site, nodes=(*site.nodes, node), product=product, residual_place=place)


def _with_follower(site: Site) -> Site:
    """With the one node that reads its result, if that adds a bias, activates, or does both."""
    result, signature = site.nodes[-1].outputs[0], site.product.signature
    node = _follower(site)
    _need(signature.activation is None)
    activation, inputs = _activation_of(node), dict(site.inputs)
    _need(activation is None or node.inputs[0] is result)
    for bias in (value for value in node.inputs if value is not None and value is not result):
        _need(signature.bias is None and len(_constant(bias).shape) <= 1)
        inputs["bias"], signature = bias, replace(signature, bias=_constant(bias))
    product = replace(site.product, signature=replace(signature, activation=activation))
    return replace(site, nodes=(*site.nodes, node), product=product, inputs=inputs)


def _activation_of(node: ir.Node) -> str | None:
    options = {name: attribute.value for name, attribute in node.attributes.items()}
    if node.domain == "" and node.op_type == "Gelu":
        return "gelu_tanh" if options.get("approximate") == "tanh" else "gelu"
    if node.domain == RUNTIME_DOMAIN and node.op_type == "QuickGelu":
        _need(options.get("alpha") == 1)
        return "silu"
    _need((node.domain, node.op_type) in _FOLLOWERS and not options)
    return _FOLLOWERS[node.domain, node.op_type]


_FOLLOWERS = {
    ("", "Add"): None,
    ("", "Relu"): "relu",
    (RUNTIME_DOMAIN, "BiasGelu"): "gelu",
    (RUNTIME_DOMAIN, "FastGelu"): "gelu_tanh",
    (RUNTIME_DOMAIN, "Gelu"): "gelu",
}
