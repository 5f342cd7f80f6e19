"""The strategies by name."""

from tilewright.search.guided import guided
from tilewright.search.sampled import at_random, require_optuna, tpe
from tilewright.search.strategy import Strategy

STRATEGIES: dict[str, Strategy] = {"default": guided, "random": at_random, "tpe": tpe}


def strategy_named(name: str) -> Strategy:
    """Raises UnsupportedError now, and not for each problem, if its package is missing."""
    if name == "tpe":
        require_optuna()
    return STRATEGIES[name]
