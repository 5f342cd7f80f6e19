"""Rounding sizes to tiles, vectors and cache lines."""


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()
