"""Typed access to a parsed document, with errors that name the key and a record of the keys left unread."""

import json
import math
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

from tilewright.formats.lenient_json import ObjectWithRepeat
from tilewright.formats.spelling import hint, nearest
from tilewright.problem.errors import InputError

T = TypeVar("T")
Default = TypeVar("Default")
# Takes the path of a key that has no effect, and the keys that would have had one in its place.
Ignore = Callable[[str, Collection[str]], None]

# JSON has no NaN or infinity, and JavaScript no 64-bit integers, so files write them as strings.
_INTEGER_TEXT = re.compile(r"[-+]?[0-9]{1,40}")
_FLOAT_TEXT = re.compile(r"[-+]?(nan|inf|infinity|([0-9]++\.?[0-9]*+|\.[0-9]++)(e[-+]?[0-9]++)?)", re.I)
_ABSENT: Any = object()


class Fields:
    """One JSON object. A key whose value is null counts as absent."""

    __slots__ = ("_asked", "_follow", "_ignore", "_members", "path")

    def __init__(
        self, members: object, path: str, ignore: Ignore, follow: Callable[[Any], Any] | None = None
    ) -> None:
        """`follow` gives the value that an object with a `$ref` stands for."""
        self.path = path
        self._ignore, self._follow = ignore, follow
        self._asked: dict[str, None] = {}
        if not isinstance(members, dict):
            raise InputError(f"{path}{path and ': '}expected an object, found {shown(members)}")
        if isinstance(members, ObjectWithRepeat):
            raise self.error(members.repeated, "the key appears twice; keep one")
        self._members: dict[str, Any] = members

    def __iter__(self) -> Iterator[str]:
        return iter([key for key, value in self._members.items() if value is not None])

    def has(self, key: str) -> bool:
        self._asked[key] = None
        return self._members.get(key) is not None

    def get(self, key: str, convert: Callable[[Any], T], default: Default) -> T | Default:
        self._asked[key] = None
        if (value := self._members.get(key)) is None:
            return default
        try:
            return convert(self._follow(value) if self._follow and isinstance(value, dict) else value)
        except InputError as error:
            raise self.error(key, str(error)) from None

    def need(self, key: str, convert: Callable[[Any], T]) -> T:
        if (converted := self.get(key, convert, _ABSENT)) is _ABSENT:
            near = nearest(key, [other for other in self if other not in self._asked])
            raise self.error(key, "missing" + (f"; is {near!r} a misspelling of it?" if near else ""))
        return converted

    def child(self, key: str, *, required: bool = False) -> "Fields":
        members: object = self.need(key, as_is) if required else self.get(key, as_is, {})
        return Fields(members, self._path_of(key), self._ignore, self._follow)

    def children(self, key: str) -> list["Fields"]:
        path, follow = self._path_of(key), self._follow
        entries = self.get(key, lambda listed: list(map(follow or as_is, as_list(listed))), ())
        return [Fields(entry, f"{path}[{i}]", self._ignore, follow) for i, entry in enumerate(entries)]

    def ignore_rest(self) -> bool:
        """Whether any key was left."""
        left = [key for key in self._members if key not in self._asked]
        for key in left:
            self._ignore(self._path_of(key), self._asked)
        return bool(left)

    def refuse_rest(self, complaint: str) -> None:
        """For objects where a key that is dropped would change the problem."""
        for key in self:
            if key not in self._asked:
                raise self.error(key, complaint + hint(key, self._asked))

    def error(self, key: str, message: str) -> InputError:
        return InputError(f"{self._path_of(key)}: {message}")

    def _path_of(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key


def shown(value: object) -> str:
    if isinstance(value, (dict, list)):
        return "an object" if isinstance(value, dict) else "a list"
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 40 else text[:37] + "..."


def as_is(value: Any) -> Any:
    return value


def as_list(value: object) -> list[Any]:
    if not isinstance(value, list):
        raise InputError(f"expected a list, found {shown(value)}")
    return value


def as_text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"expected text, found {shown(value)}")
    return value.strip()


def as_number(value: object) -> float:
    """Integers stay integers, so that 64-bit values are exact."""
    if isinstance(value, (int, float)) and not isinstance(value, bool):
        return value
    if isinstance(value, str) and _FLOAT_TEXT.fullmatch(text := value.strip()):
        return int(text) if _INTEGER_TEXT.fullmatch(text) else float(text)
    raise InputError(f"expected a number, found {shown(value)}")


def as_finite(value: object) -> float:
    if not math.isfinite(number := as_number(value)):
        raise InputError(f"expected a finite number, found {shown(value)}")
    return number


def as_integer(value: object) -> int:
    if type(value) is int:
        return value
    if (number := as_finite(value)) != int(number):
        raise InputError(f"expected a whole number, found {shown(value)}")
    return int(number)


def as_flag(value: object) -> bool:
    spelled = value.strip().lower() if isinstance(value, str) else value
    if spelled not in (0, 1, "0", "1", "false", "true"):
        raise InputError(f"expected 0, 1, true or false, found {shown(value)}")
    return spelled in (1, "1", "true")


def one_of(*choices: str) -> Callable[[object], str]:
    def as_choice(value: object) -> str:
        if (choice := as_text(value).lower()) not in choices:
            raise InputError(f"unknown value {shown(value)}{hint(choice, choices)}")
        return choice

    return as_choice
