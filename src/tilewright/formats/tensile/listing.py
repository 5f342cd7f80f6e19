"""The sizes of a file that become cases: all of them, or a sample of too many."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from tilewright.formats.selection import Selection, matches
from tilewright.formats.tensile.cases import name_of, normalised
from tilewright.formats.tensile.group import Group
from tilewright.formats.tensile.problem_type import ProblemType
from tilewright.formats.tensile.sizes import Size, Sizes
from tilewright.formats.tensile.space import GroupSpace

_MOST_SEARCHED = 2_000_000  # Sizes whose names --case looks through, at some microseconds each.


@dataclass(frozen=True)
class Listing:
    groups: dict[tuple[ProblemType, Size], tuple[GroupSpace, ...]]  # All that list a size compete on it.
    total: int  # The sizes that it was taken from. If it is a sample, those in several ranges count for each.


def list_sizes(groups: Sequence[Group], selection: Selection) -> Listing:
    users: dict[tuple[ProblemType, Sizes], list[GroupSpace]] = {}
    for group in groups:
        for problem, sizes in product(group.problems, group.sizes):
            users.setdefault((problem, sizes), []).append(group.space)
    counts, most = [sizes.count for _, sizes in users], selection.most_sizes
    quota = max(bisect_right(range(1, most + 1), most, key=lambda q: sum(min(c, q) for c in counts)), 1)
    by_name = bool(selection.case) and most < sum(counts) <= _MOST_SEARCHED

    found: dict[tuple[ProblemType, Size], dict[GroupSpace, None]] = {}
    for (problem, sizes), spaces in users.items():
        taken = _named(problem, sizes, selection) if by_name else sizes.sample(quota)
        for size in taken:
            found.setdefault((problem, normalised(problem, size)), {}).update(dict.fromkeys(spaces))
    total = len(found) if by_name or max(counts, default=0) <= quota else sum(counts)
    kept = set(found)
    if len(found) > most:
        ordered = sorted(found, key=lambda entry: entry[1].work)
        kept = {ordered[place * len(ordered) // most] for place in range(most)}
    return Listing({key: tuple(spaces) for key, spaces in found.items() if key in kept}, total)


def _named(problem: ProblemType, sizes: Sizes, selection: Selection) -> list[Size]:
    def is_wanted(size: Size) -> bool:
        name = name_of(problem, normalised(problem, size))
        return any(matches(name, pattern) for pattern in selection.case)

    return list(filter(is_wanted, sizes))
