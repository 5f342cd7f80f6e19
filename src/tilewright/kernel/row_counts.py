"""The ranges of row counts that one kernel each serves."""

from tilewright.kernel.sizes import power_of_two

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
