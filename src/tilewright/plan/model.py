"""A model as a plan sees it: its operators, in the order that SHARK numbers them."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tilewright.problem.case import Case

NodeT = TypeVar("NodeT", bound=Hashable)


@dataclass(frozen=True)
class OnnxGraph:
    """What a run of the model needs, in the ONNX reader's types."""

    inputs: Mapping[str, Any]
    weights: Mapping[str, Any]
    steps: tuple[Any, ...]
    outputs: tuple[str, ...]
    results: tuple[str, ...]  # The tensor that each of the plan's operators gives.


@dataclass(frozen=True)
class Model:
    name: str
    shape: Mapping[str, int]  # Each free dimension under the model's own name for it.
    operators: tuple[Case, ...]
    notices: tuple[str, ...] = ()
    onnx: OnnxGraph | None = None


def is_batched(case: Case) -> bool:
    """Rows that share one B are a plain product, however many axes they come in."""
    b = case.signature.b
    return b is not None and len(b.shape) > 2 and not case.signature.blocks


def depth_first(roots: Iterable[NodeT], inputs_of: Callable[[NodeT], Sequence[NodeT]]) -> list[NodeT]:
    """Each node after its inputs, and those from left to right. Models are too deep for recursion."""
    order: list[NodeT] = []
    seen: set[NodeT] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack += [(node, True), *((source, False) for source in reversed(inputs_of(node)))]
    return order
