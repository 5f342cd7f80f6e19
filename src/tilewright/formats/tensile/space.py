"""A group's space of kernels: the Cartesian product of its axes, which is never spelled out."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product
from math import prod

from tilewright.formats.loaded import Census
from tilewright.formats.tensile.part import Axis, Multiples, Part, Survey, sampled, walked
from tilewright.formats.tensile.problem_type import ProblemType
from tilewright.formats.tensile.solution import ASPECTS, spelled
from tilewright.problem.case import Settings, TilingSpace

# Permutations of parts, which take some microseconds each.
_ALWAYS_WALKED = 200
_WALKED_IN_A_FILE = 50_000
_SAMPLED_IN_A_FILE = 6_000

Extents = tuple[int, int, int]  # M, N and K.


@dataclass(frozen=True, eq=False)
class GroupSpace:
    label: str
    problem: ProblemType
    axes: tuple[Axis, ...]  # Their entries hold only the parameters that have an effect.

    @property
    def permutations(self) -> int:
        return prod(map(len, self.axes))

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        """An axis of `Groups` joins all the aspects that it sets."""
        keys = [{key for entry in axis for key, _ in entry} for axis in self.axes]
        touched = [{i for i, aspect in enumerate(ASPECTS) if own.intersection(aspect.keys)} for own in keys]
        clusters = [{place} for place in range(len(ASPECTS))]
        for places in filter(None, touched):
            joined = set[int]().union(*(cluster for cluster in clusters if cluster & places))
            clusters = [joined, *(cluster for cluster in clusters if not cluster & places)]
        return tuple(
            Part(
                self.problem,
                tuple(sorted(cluster)),
                tuple(axis for axis, places in zip(self.axes, touched, strict=True) if places & cluster),
            )
            for cluster in sorted(clusters, key=min)
        )

    def every(self, extents: Extents) -> Iterator[Settings]:
        largest, *others = sorted(self.parts, key=lambda part: -part.permutations)
        rests = [_fitting(part, extents) for part in others]
        seen = set()
        for outcome in largest.outcomes() if all(rests) else ():
            if not isinstance(outcome, str) and outcome[0] not in seen and _fits(outcome[1], extents):
                seen.add(outcome[0])
                yield from (sum(rest, outcome[0]) for rest in product(*rests))

    def some(self, extents: Extents, count: int) -> list[Settings]:
        options = [_fitting(part, extents) for part in self.parts]
        if prod(map(len, options)) <= count:
            return [sum(chosen, ()) for chosen in product(*options)]
        generator, drawn = random.Random(0), dict[Settings, None]()
        while len(drawn) < count:
            drawn[sum(map(generator.choice, options), ())] = None
        return list(drawn)

    def has(self, extents: Extents, settings: Mapping[str, int | bool | str]) -> bool:
        """Of a part that is too large to walk, only the sampled kernels are known."""
        for part in self.parts:
            kernels = _survey(part).kernels
            own = tuple((name, settings[name]) for name, _ in next(iter(kernels), ()))
            if not any(_fits(use, extents) for use in kernels.get(own, ())):
                return False
        return True

    def count(self, extents: Extents) -> int:
        surveys = [(_survey(part), len(_fitting(part, extents))) for part in self.parts]
        return prod(survey.distinct * fitting // max(len(survey.kernels), 1) for survey, fitting in surveys)


@dataclass(frozen=True)
class SizeSpace(TilingSpace):
    """The kernels of all the groups that list one size."""

    groups: tuple[GroupSpace, ...]
    extents: Extents

    def count(self) -> int:
        return sum(group.count(self.extents) for group in self.groups)

    def every(self) -> Iterator[Settings]:
        return _distinct(chain.from_iterable(group.every(self.extents) for group in self.groups))

    def some(self, count: int) -> list[Settings]:
        drawn: list[Settings] = []
        # What a small group leaves of its share goes to the larger ones.
        for place, group in enumerate(sorted(self.groups, key=lambda group: group.count(self.extents))):
            drawn += group.some(self.extents, max((count - len(drawn)) // (len(self.groups) - place), 1))
        return list(_distinct(drawn))

    def has(self, settings: Settings) -> bool:
        return any(group.has(self.extents, dict(settings)) for group in self.groups)

    def why_empty(self) -> str:
        reasons = Counter[str]()
        for group in self.groups:
            if emptied := next((part for part in group.parts if not _survey(part).kernels), None):
                reasons.update(_survey(emptied).rejected)
            else:
                return "this size is not a multiple of what the Assert…ElementMultiple parameters ask for"
        return reasons.most_common(1)[0][0]

    def spelled(self, settings: Mapping[str, int | bool | str]) -> dict[str, object]:
        return spelled(settings, self.groups[0].problem)


def censuses(groups: Sequence[GroupSpace]) -> list[Census]:
    """The smaller parts are counted exactly, for as long as that stays quick."""
    parts = dict.fromkeys(part for group in groups if not group.problem.unsupported for part in group.parts)
    surveys, allowance = dict[Part, Survey](), _WALKED_IN_A_FILE
    for part in sorted(parts, key=lambda part: part.permutations):
        if part.permutations <= max(allowance, _ALWAYS_WALKED):
            surveys[part] = walked(part)
            allowance -= part.permutations
    large = [part for part in parts if part not in surveys]
    surveys |= {part: sampled(part, max(_SAMPLED_IN_A_FILE // len(large), _ALWAYS_WALKED)) for part in large}
    return [_census(group, surveys) for group in groups]


def _census(group: GroupSpace, surveys: Mapping[Part, Survey]) -> Census:
    total = group.permutations
    if group.problem.unsupported:
        return Census(group.label, total, 0, {"the problem is unsupported": total})
    left, rejected = total, dict[str, int]()
    for part in group.parts:
        own = {reason: left * count // part.permutations for reason, count in surveys[part].rejected.items()}
        rejected |= {reason: count for reason, count in own.items() if count}
        left -= sum(own.values())
    distinct = min(prod(surveys[part].distinct for part in group.parts), left)
    return Census(group.label, total, distinct, rejected, all(surveys[part].exact for part in group.parts))


def _survey(part: Part) -> Survey:
    return walked(part) if part.permutations <= _WALKED_IN_A_FILE else sampled(part, _SAMPLED_IN_A_FILE)


def _fitting(part: Part, extents: Extents) -> list[Settings]:
    kernels = _survey(part).kernels
    if len(ASPECTS) - 1 not in part.aspects:  # The last aspect is the only one that depends on the size.
        return list(kernels)
    return [settings for settings, uses in kernels.items() if any(_fits(use, extents) for use in uses)]


def _fits(multiples: Multiples, extents: Extents) -> bool:
    return all(extent % multiple == 0 for extent, multiple in zip(extents, multiples, strict=True))


def _distinct(tilings: Iterable[Settings]) -> Iterator[Settings]:
    seen = set()
    for settings in tilings:
        if (ordered := tuple(sorted(settings))) not in seen:
            seen.add(ordered)
            yield ordered
