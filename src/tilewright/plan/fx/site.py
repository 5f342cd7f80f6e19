"""A place in an FX graph where one of our operators can stand."""

from dataclasses import dataclass, replace
from typing import Any

from torch.fx import Node

from tilewright.plan.fx.activations import Activated
from tilewright.problem.case import Case


@dataclass(frozen=True)
class Site:
    node: Node
    case: Case  # With the sizes of the traced call. Its signature says whether B is a constant.
    a: Node
    b: Node | None = None
    bias: Node | None = None
    diagonal: Node | int = 0
    added: Node | None = None  # The addition that supplies the bias, where the product has none of its own.
    activated: Activated | None = None
    activation_input: Node | None = None
    residual: Node | None = None
    residual_sum: Node | None = None  # The addition of the residual.
    b_scale: Node | None = None
    float8_scales: tuple[Node, ...] = ()  # Those of A and of B.
    offsets: Node | None = None

    @property
    def fused(self) -> tuple[Node, ...]:
        """The nodes that the product's kernel makes needless, in order."""
        steps = self.activated.steps if self.activated else ()
        return tuple(filter(None, [self.added, *steps, self.residual_sum]))

    def extended(self, **epilogue: Any) -> "Site":
        signature = replace(self.case.signature, op="Gemm", extended=True, **epilogue)
        return replace(self, case=replace(self.case, signature=signature))
