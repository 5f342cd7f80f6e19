"""The default strategy: a broad opening from the estimates, then rounds that learn from the trials."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest

from tilewright.kernel.candidate import Candidate
from tilewright.kernel.trial import Trial
from tilewright.search.learned import most_promising
from tilewright.search.strategy import Search, fastest_first

_OPENING_SHARE = 0.6
_PER_FAMILY = 3
_FAMILY_SHORTLIST = 24
_HOPELESS = 5.0  # Times the best estimate. Estimates compare badly across families, hence the wide margin.
_SMALLEST_ROUND = 3


def guided(search: Search, trials: Mapping[Candidate, Trial]) -> list[Candidate]:
    room = search.budget - len(trials)
    if room <= 0:
        return []
    opening = _opening(search)
    if untried := [candidate for candidate in opening if candidate not in trials]:
        return untried[:room]

    count = min(room, max(_SMALLEST_ROUND, math.ceil((search.budget - len(opening)) / 2)))
    untried = [candidate for candidate in search.ranked if candidate not in trials]
    if len(untried) <= room:
        return untried
    if not fastest_first(trials):
        # The ranking's leaders share some fault, so look anywhere else.
        return random.Random(search.seed + len(trials)).sample(untried, count)
    return most_promising(search, trials, count)


def _opening(search: Search) -> list[Candidate]:
    """Needs no measurement, so it can be compiled long before its turn."""
    known = dict.fromkeys([search.ranked[0], *search.hints])
    families: dict[str, list[Candidate]] = {}
    for candidate in search.ranked:
        families.setdefault(candidate.family, []).append(candidate)
    limit_us = _HOPELESS * search.estimate_us(search.ranked[0])
    hopeful = [members for members in families.values() if search.estimate_us(members[0]) <= limit_us]
    turns = zip_longest(*(islice(_varied(members), _PER_FAMILY) for members in hopeful))
    picks = [candidate for turn in turns for candidate in turn if candidate is not None]
    size = max(math.ceil(_OPENING_SHARE * search.budget), len(known | dict.fromkeys(picks[: len(hopeful)])))
    return list(dict.fromkeys(chain(known, picks, search.ranked)))[:size]


def _varied(members: Sequence[Candidate]) -> Iterator[Candidate]:
    """A family's best, without those one setting away from an earlier one: the later rounds reach these."""
    taken: list[Candidate] = []
    for candidate in members[:_FAMILY_SHORTLIST]:
        if all(_distance(candidate, other) > 1 for other in taken):
            taken.append(candidate)
            yield candidate


def _distance(one: Candidate, other: Candidate) -> int:
    """The number of settings that differ, within a family."""
    return len(set(one.settings) - set(other.settings))
