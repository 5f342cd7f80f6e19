"""How the GPU cost models add up work that runs at the same time."""


def overlapped(*times: float) -> float:
    """A soft maximum: concurrent work hides most of the smaller times, never all."""
    return float(sum(time**3 for time in times) ** (1 / 3))
