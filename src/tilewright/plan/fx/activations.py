"""Finding the activation that is the only reader of a value."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.fx import Node

from tilewright.plan.fx.nodes import arguments, operation, tensor_of
from tilewright.reference.operators import FUNCTIONS
from tilewright.reference.toolkit import HostToolkit

_MOST_STEPS = 12
# All are analytic, so a formula that equals an activation at the probes is that activation.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "mul": np.multiply,
    "div": np.divide,
    "truediv": np.divide,
    "pow": np.power,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
_PROBES = np.linspace(-9.1, 9.3, 47)


@dataclass(frozen=True, slots=True)
class Activated:
    activation: str
    steps: tuple[Node, ...]  # In order. The last gives the result, and no other is read from outside.


def activation_of(value: Node) -> Activated | None:
    if len(value.users) == 1 and (activation := _called(user := next(iter(value.users)))):
        return Activated(activation, (user,))
    return _spelled_out(value)


def _called(node: Node) -> str | None:
    name = operation(node)
    if name in ("relu", "relu_", "silu", "silu_") and arguments(node, ("input", "inplace")):
        return name.rstrip("_")
    if name == "gelu" and (given := arguments(node, ("input", "approximate"))):
        return "gelu_tanh" if given.get("approximate") == "tanh" else "gelu"
    return None


def _spelled_out(start: Node) -> Activated | None:
    """Models write them as arithmetic in many orders, so a formula is known by its values."""
    values, example = {start: _PROBES}, tensor_of(start)
    while len(values) <= _MOST_STEPS and example is not None:
        waiting = [user for node in values for user in node.users if user not in values]
        step = next((user for user in waiting if all(node in values for node in user.all_input_nodes)), None)
        if step is None or step.kwargs or (function := _ARITHMETIC.get(operation(step) or "")) is None:
            return None
        if (
            len(step.args) != getattr(function, "nin", 1)
            or getattr(tensor_of(step), "dtype", None) != example.dtype
        ):
            return None
        if not all(isinstance(x, Node | int | float) for x in step.args):
            return None
        with np.errstate(all="ignore"):
            values[step] = function(*(values[x] if isinstance(x, Node) else x for x in step.args))
        if all(user in values for node in values if node is not step for user in node.users):
            for activation, wanted in FUNCTIONS.items():
                if np.allclose(values[step], wanted.of(HostToolkit(), _PROBES), rtol=0, atol=1e-8):
                    return Activated(activation, tuple(values)[1:])
    return None
