"""The PyTorch back end. Importing this registers the operators under `torch.ops.tilewright`."""

from typing import TYPE_CHECKING

from tilewright.dispatch.torch.ops import gemm, matmul, matmul_integer, trilu

if TYPE_CHECKING:
    from tilewright.tuning.results import CaseResult

# Programs take this to list the operators, so `explain` and `tune` are not in it.
__all__ = ["gemm", "matmul", "matmul_integer", "trilu"]


def explain() -> str:
    """A table for each graph that the back end has compiled: who runs each product, and why."""
    from tilewright.torch.records import explanation

    return explanation()


def tune(*, trials: int | None = None, time_limit: str | float | None = None) -> "list[CaseResult]":
    """Tunes the products of every graph that the back end has compiled, for the sizes that they have met.

    It then resets `torch.compile`, so that the next calls choose anew between our kernels and PyTorch's.
    """
    from tilewright.torch.tuning import tune_graphs

    return tune_graphs(trials, time_limit)
