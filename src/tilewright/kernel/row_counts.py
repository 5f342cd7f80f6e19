"""The ranges of row counts that one kernel each serves."""

from dataclasses import replace

from tilewright.kernel.sizes import power_of_two
from tilewright.problem.case import Case, Ranged
from tilewright.problem.errors import InputError

_LONGEST_RANGE = 1 << 16  # The GPUs' exports list the sizes of each count's launches.
_FIRST_RANGE, _HALVED_FROM = range(2, 5), 256


def range_of(rows: int) -> range:
    """Up to a power of two. With many rows, the number of tiles decides, so those ranges are halved."""
    if rows in _FIRST_RANGE:
        return _FIRST_RANGE
    power = power_of_two(rows)
    length = power // 2 if power <= _HALVED_FROM else power // 4
    first = (rows - 1) // length * length + 1
    return range(first, first + length)


def ranges_within(rows: range) -> list[range]:
    """Those of `range_of`, cut to these counts. One row has a kernel of its own."""
    ranges, first = [], rows[0]
    while first in rows:
        ranges.append(range(first, min(range_of(first).stop, rows.stop) if first > 1 else 2))
        first = ranges[-1].stop
    return ranges


def counts_between(first: int, last: int) -> range:
    if not 1 <= first <= last < first + _LONGEST_RANGE:
        raise InputError(f"a range goes upwards from at least 1, and has at most {_LONGEST_RANGE} counts")
    return range(first, last + 1)


def covering(case: Case) -> list[Case]:
    """Of a case whose rows vary, one for each kernel that serves a part of them."""
    if case.ranged is None:
        return [case]
    name, counts = case.ranged
    parts = [
        replace(case.with_rows(rows[-1]), name=f"{name}-at-{rows[-1]}", ranged=Ranged(name, rows), asked=None)
        for rows in ranges_within(counts)
    ]
    return [*parts[:-1], replace(parts[-1], asked=case.asked)]
