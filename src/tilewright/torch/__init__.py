"""Our kernels in PyTorch. Importing this registers the operators under `torch.ops.tilewright`."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import tilewright.dispatch.torch.grouped  # noqa: F401  (an exported program may hold its op)
from tilewright.dispatch.torch.ops import gemm, matmul, matmul_integer, trilu

if TYPE_CHECKING:
    from torch.nn import Module

    from tilewright.problem.signature import Precision
    from tilewright.tuning.results import CaseResult

# Programs take this to list the operators, so the functions below are not in it.
__all__ = ["gemm", "matmul", "matmul_integer", "trilu"]


def enable(*, always: bool = False, batch_invariant: bool = False) -> AbstractContextManager[object]:
    """In all threads, `mm`, `addmm`, `bmm` and `baddbmm` now run on our kernels where those are faster.

    With `always`, they do so with no race, as they do if they must be `batch_invariant`. As a context
    manager, it lasts until the end of the block.
    """
    from tilewright.torch.overrides import FORCED, INVARIANT, RACED, switch_to

    return switch_to(INVARIANT if batch_invariant else FORCED if always else RACED)


def disable() -> AbstractContextManager[object]:
    """Gives PyTorch its own kernels back. As a context manager, it lasts until the end of the block."""
    from tilewright.torch.overrides import switch_to

    return switch_to(None)


def quantize(
    model: "Module", *, bits: int = 4, block_size: int = 32, precision: "Precision" = "full"
) -> "Module":
    """Rounds the weight of each `nn.Linear` as `tilewright.quantize` does, in place, and returns the model.

    The layers then run on our kernels, compiled or not. `precision="int8"` lets those round their inputs too.
    """
    from tilewright.torch.quantised_linear import quantize_linears

    quantize_linears(model, bits, block_size, precision)
    return model


def explain() -> str:
    """Who runs each product, and why: a table for each compiled graph, and one for what `enable` has met."""
    from tilewright.torch.explanation import explanation

    return explanation()


def tune(*, trials: int | None = None, time_limit: str | float | None = None) -> "list[CaseResult]":
    """Tunes the products that compiled graphs and `enable` have met, at the sizes that they had.

    It then resets `torch.compile`, so that the next calls choose anew between our kernels and PyTorch's.
    """
    from tilewright.torch.tuning import tune_met

    return tune_met(trials, time_limit)
