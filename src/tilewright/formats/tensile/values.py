"""Typed values of a parsed config. Errors start with the path of the value."""

from typing import Any

from tilewright.formats.fields import as_integer, as_list, shown
from tilewright.problem.errors import InputError

_LARGEST = 2**40


def as_mapping(value: object) -> dict[Any, Any]:
    if value is not None and not isinstance(value, dict):
        raise InputError(f"expected keys with values, found {shown(value)}")
    return value or {}


def as_entries(value: object) -> list[tuple[Any, Any]]:
    """The keys and values of a list of mappings, or of one mapping. A bare name has no value."""
    items = [] if value is None else [value] if isinstance(value, dict) else as_list(value)
    mappings = ({item: None} if isinstance(item, str) else as_mapping(item) for item in items)
    return [entry for mapping in mappings for entry in mapping.items()]


def as_whole(value: object) -> int:
    """Tensile takes True and False for 1 and 0."""
    number = int(value) if isinstance(value, int) else as_integer(value)
    if abs(number) > _LARGEST:
        raise InputError(f"{shown(value)} is beyond the limit of 2^40")
    return number


def as_wholes(value: object, *lengths: int) -> tuple[int, ...]:
    numbers = tuple(map(as_whole, as_list(value)))
    if lengths and len(numbers) not in lengths:
        raise InputError(f"expected {' or '.join(map(str, lengths))} numbers, found {list(numbers)}")
    return numbers
