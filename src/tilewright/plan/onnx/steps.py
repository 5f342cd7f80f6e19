"""A model as a list of steps, and the writing of a fused node as the standard nodes that it stands for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from tilewright.plan.onnx.nodes import OPSET, Opsets, Tensor, attributes_of
from tilewright.problem.signature import Op, Role


@dataclass(frozen=True, slots=True)
class Product:
    """The call of ours that gives a step's result. It may take the place of earlier steps too."""

    name: str
    op: Op
    operands: Mapping[Role, str]
    options: Mapping[str, Any] = field(default_factory=dict)  # Under the names of ONNX's attributes.
    axes: Mapping[Role, Sequence[int]] = field(default_factory=dict)  # An operand's order, if it is a view.
    extended: bool = False
    activation: str | None = None


@dataclass(frozen=True, slots=True)
class Step:
    node: NodeProto
    opsets: Opsets
    reads: tuple[str, ...]  # The node's inputs, and what its subgraphs take from outside.
    product: Product | None = None
    inner: bool = False  # It is a part of a fused node.


def name_of(node: NodeProto) -> str:
    return node.name or f"{node.op_type}:{''.join(node.output[:1])}"


class Expansion:
    """The steps of one fused node, as they are written."""

    def __init__(self, node: NodeProto, tensors: Mapping[str, Tensor]) -> None:
        self.node, self.options, self.tensors = node, attributes_of(node), tensors
        self.steps: list[Step] = []
        self.remark: str | None = None

    def inputs(self, count: int) -> list[str]:
        """One that is not given has no name."""
        return [*self.node.input, *[""] * count][:count]

    def dtype(self, name: str) -> Any:
        return helper.tensor_dtype_to_np_dtype(self.tensors[name].element)

    def add(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a tensor's name, or a constant."""
        return self.add_several(1, op_type, *inputs, **attributes)[0]

    def add_several(self, count: int, op_type: str, *inputs: Any, **attributes: Any) -> list[str]:
        names = [
            x if isinstance(x, str) else self.add("Constant", value=numpy_helper.from_array(np.asarray(x)))
            for x in inputs
        ]
        while names and not names[-1]:
            names.pop()
        outputs = [f"{self.node.output[0]} (step {len(self.steps)}.{index})" for index in range(count)]
        self._append(helper.make_node(op_type, names, outputs, name_of(self.node), **attributes))
        return outputs

    def is_product(self, part: str, op: Op, operands: Mapping[Role, str], **details: Any) -> None:
        """Says so of the last step. `part` tells a node's several products apart."""
        name = f"{name_of(self.node)}/{part}" if part else name_of(self.node)
        given = {role: tensor for role, tensor in operands.items() if tensor}
        self.steps[-1] = replace(self.steps[-1], product=Product(name, op, given, **details))

    def give(self, *results: str) -> None:
        for result, output in zip(results, self.node.output, strict=False):
            if output:
                self._append(helper.make_node("Identity", [result], [output], name_of(self.node)))

    def _append(self, node: NodeProto) -> None:
        self.steps.append(Step(node, {"": OPSET}, tuple(filter(None, node.input)), inner=True))
