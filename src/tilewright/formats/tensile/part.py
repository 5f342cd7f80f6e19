"""A part of a space: axes that affect one another, and so are walked or sampled together."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, product
from math import prod

from tilewright.formats.tensile.problem_type import ProblemType
from tilewright.formats.tensile.solution import ASPECTS, DEFAULTS, MULTIPLES
from tilewright.problem.case import Settings

Entry = tuple[tuple[str, object], ...]  # The parameters that one value of an axis sets.
Axis = tuple[Entry, ...]
Multiples = tuple[int, ...]  # Of M, N and K.
Outcome = tuple[Settings, Multiples] | str


@dataclass(frozen=True)
class Survey:
    """Estimates, unless `exact`."""

    kernels: dict[Settings, set[Multiples]]  # Those that were met, and the sizes that each is used for.
    distinct: int
    rejected: dict[str, int]
    exact: bool


@dataclass(frozen=True)
class Part:
    problem: ProblemType
    aspects: tuple[int, ...]  # Places in ASPECTS.
    axes: tuple[Axis, ...]  # A later one overrides an earlier one.

    def __hash__(self) -> int:
        return hash((self.problem, self.aspects, self.permutations))  # The axes can be long.

    @property
    def permutations(self) -> int:
        return prod(map(len, self.axes))

    def outcome(self, entries: Sequence[Entry]) -> Outcome:
        given = dict(DEFAULTS)
        for entry in entries:
            given.update(entry)
        settings: Settings = ()
        for place in self.aspects:
            if isinstance(own := ASPECTS[place].resolve(given, self.problem), str):
                return own
            settings += own
        return settings, (given[MULTIPLES[0]], given[MULTIPLES[1]], given[MULTIPLES[2]])

    def outcomes(self) -> Iterator[Outcome]:
        return map(self.outcome, product(*self.axes))


@lru_cache(maxsize=256)
def walked(part: Part) -> Survey:
    kernels, rejected = _sorted(part.outcomes())
    return Survey(kernels, len(kernels), rejected, exact=True)


@lru_cache(maxsize=256)
def sampled(part: Part, count: int) -> Survey:
    generator = random.Random(0)
    draws = [[generator.choice(axis) for axis in part.axes] for _ in range(count)]
    outcomes = list(map(part.outcome, draws))
    kernels, seen = _sorted(iter(outcomes))
    rejected = {reason: times * part.permutations // count for reason, times in seen.items()}
    # A kernel that n permutations give counts as 1/n at each of them.
    valid = (
        (draw, found[0]) for draw, found in zip(draws, outcomes, strict=True) if not isinstance(found, str)
    )
    probes = islice(valid, max(2 * count // sum(map(len, part.axes)), 1))
    millionths = [10**6 // _twins(part, draw, settings) for draw, settings in probes]
    distinct = (
        (part.permutations - sum(rejected.values())) * sum(millionths) // (10**6 * len(millionths) or 1)
    )
    return Survey(kernels, max(distinct, len(kernels)), rejected, exact=False)


def _twins(part: Part, draw: list[Entry], settings: Settings) -> int:
    """The permutations that give this kernel, taking those of each axis to be independent of the others."""
    twins = 1
    for place, axis in enumerate(part.axes):
        others = (part.outcome([*draw[:place], entry, *draw[place + 1 :]]) for entry in axis)
        twins *= sum(other[0] == settings for other in others)
    return twins


def _sorted(outcomes: Iterator[Outcome]) -> tuple[dict[Settings, set[Multiples]], dict[str, int]]:
    kernels: dict[Settings, set[Multiples]] = {}
    rejected = Counter[str]()
    for outcome in outcomes:
        if isinstance(outcome, str):
            rejected[outcome] += 1
        else:
            kernels.setdefault(outcome[0], set()).add(outcome[1])
    return kernels, dict(rejected)
