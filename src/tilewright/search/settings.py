"""Candidates as points, so that configs can be near or far."""

import math

from tilewright.kernel.candidate import Candidate


def coordinates(candidate: Candidate) -> dict[str, float]:
    """Sizes act by their ratios. A flag, or a named choice, is one step."""
    point: dict[str, float] = {}
    for name, setting in candidate.settings:
        if isinstance(setting, str):
            point[f"{name}={setting}"] = 1.0
        else:
            point[name] = math.log2(2 * setting) if setting > 0 else 0.0
    return point


def settings_distance(one: Candidate, other: Candidate) -> float:
    if one.family != other.family:
        return math.inf
    here, there = coordinates(one), coordinates(other)
    return sum(abs(here.get(name, 0.0) - there.get(name, 0.0)) for name in here | there)
