"""The strategies by name."""

from tilewright.problem.errors import require
from tilewright.search.guided import guided
from tilewright.search.sampled import at_random, tpe
from tilewright.search.strategy import Strategy

STRATEGIES: dict[str, Strategy] = {"default": guided, "random": at_random, "tpe": tpe}


def strategy_named(name: str) -> Strategy:
    """Raises UnsupportedError now, and not for each problem, if its package is missing."""
    if name == "tpe":
        require("the tpe strategy", "optuna", "optuna")
    return STRATEGIES[name]
