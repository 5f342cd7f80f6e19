"""Hints for a name that is not known."""

from collections.abc import Collection
from difflib import get_close_matches

_MOST_LISTED = 12


def nearest(name: str, known: Collection[str]) -> str | None:
    folded = {candidate.lower(): candidate for candidate in known}
    matches = get_close_matches(name.lower(), folded, n=1)
    return folded[matches[0]] if matches else None


def hint(name: str, known: Collection[str]) -> str:
    """The end of a message: the nearest spelling, or else the choices where they are few."""
    if match := nearest(name, known):
        return f"; did you mean {match!r}?"
    return f"; expected one of: {', '.join(known)}" if 0 < len(known) <= _MOST_LISTED else ""
