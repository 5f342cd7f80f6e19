"""A size that stands for many at once, so that one pass through a generator serves a range of row counts.

Arithmetic works on all the counts. Where the generator needs one answer, as in an `if`, it gets that of
the count that was asked for, and the counts that would have given another leave the pass.
"""

import operator
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import partial
from math import gcd
from typing import Any

import numpy as np


class RowPass:
    def __init__(self, counts: range, asked: int) -> None:
        self._counts, self._asked = counts, counts.index(asked)
        self._agreeing = np.ones(len(counts), bool)
        self.rows: Any = Varying(self, np.arange(counts.start, counts.stop, dtype=np.int64))

    def decided(self, answers: Any) -> Any:
        self._agreeing &= answers == answers[self._asked]
        return answers.item(self._asked)

    def place_of(self, rows: int) -> int | None:
        """In each `Varying`, if what the pass made holds for that count."""
        place = rows - self._counts.start
        return place if rows in self._counts and self._agreeing[place] else None


def _arithmetic(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    quiet = np.errstate(divide="ignore", invalid="ignore")(function)  # A count that has left may divide by 0.
    return (
        lambda self, other: Varying(self.owner, quiet(self.values, _values(other))),
        lambda self, other: Varying(self.owner, quiet(other, self.values)),
    )


def _comparison(function: Callable[[Any, Any], Any]) -> Any:
    return lambda self, other: self.owner.decided(function(self.values, _values(other)))


def _values(number: Any) -> Any:
    return number.values if isinstance(number, Varying) else number


class Varying:
    """No subclass of int, since built-in functions would then read one value without our knowing."""

    __slots__ = ("owner", "values")

    def __init__(self, owner: RowPass, values: Any) -> None:
        self.owner, self.values = owner, values

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __hash__ = object.__hash__  # So a cache serves only the pass that filled it.

    def __neg__(self) -> "Varying":
        return Varying(self.owner, -self.values)

    def __round__(self) -> "Varying":
        return Varying(self.owner, np.rint(self.values).astype(np.int64))

    def __bool__(self) -> bool:
        return bool(self.owner.decided(self.values != 0))

    def __index__(self) -> int:
        return int(self.owner.decided(self.values))

    def __repr__(self) -> str:
        return repr(self.owner.decided(self.values))

    def bit_length(self) -> int:
        return int(self.owner.decided(np.frexp(self.values)[1]))


def common_divisor(size: Any, of: int) -> int:
    """The greatest that holds for every count, so that one compiled kernel serves them all."""
    return int(np.gcd.reduce(size.values, initial=of)) if isinstance(size, Varying) else gcd(size, of)


def _instance(kind: Any, fields: dict[str, Any]) -> Any:
    """A frozen dataclass's own constructor takes three times as long."""
    made = object.__new__(kind)
    vars(made).update(fields)
    return made


def filler(made: Any) -> Callable[[int], Any] | None:
    """Gives `made` as it is at a place of its pass. None if it is the same at all."""
    if isinstance(made, Varying):
        return made.values.item  # type: ignore[no-any-return]
    parts: Any
    build: Callable[[Any], Any]
    kind: Any = type(made)
    if is_dataclass(made):
        parts, build = dict(vars(made)), partial(_instance, kind)
    elif isinstance(made, dict):
        parts, build = made, dict
    elif isinstance(made, tuple | list):
        parts, build = dict(enumerate(made)), lambda own: kind(own.values())
    else:
        return None
    fillers = [(name, fill) for name, part in parts.items() if (fill := filler(part))]

    def filled(place: int) -> Any:
        own = parts.copy()
        for name, fill in fillers:
            own[name] = fill(place)
        return build(own)

    return filled if fillers else None
