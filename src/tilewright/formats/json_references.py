"""`{"$ref": "#/a/b"}`, which stands for another value of the same document."""

from typing import Any
from urllib.parse import unquote

from tilewright.formats.lenient_json import ObjectWithRepeat
from tilewright.formats.spelling import hint
from tilewright.problem.errors import InputError


class References:
    """Each is followed when it is read, so a document never grows beyond what its reader asks for."""

    def __init__(self, document: object) -> None:
        self.roots: set[str] = set()  # The top-level keys that references have led into.
        self._document = document

    def follow(self, value: Any) -> Any:
        """Keys beside a `$ref` replace those of its target."""
        passed: dict[str, None] = {}
        beside: dict[str, Any] = {}
        while isinstance(value, dict) and "$ref" in value:
            if not isinstance(pointer := _checked(value)["$ref"], str):
                raise InputError('$ref must be text, such as "#/fixtureArrays/NAME"')
            if pointer in passed:
                raise InputError(f"$ref goes round in a cycle: {' -> '.join([*passed, pointer])}")
            passed[pointer] = None
            beside = {key: member for key, member in value.items() if key != "$ref"} | beside
            value = self._target(pointer)
        if beside and not isinstance(value, dict):
            raise InputError(f"the key {next(iter(beside))!r} stands beside a $ref that names no object")
        return _checked(value) | beside if beside else value

    def _target(self, pointer: str) -> object:
        if not pointer.startswith("#/"):
            raise InputError(f"$ref {pointer!r} names no place inside this file; it must start with '#/'")
        keys = [key.replace("~1", "/").replace("~0", "~") for key in unquote(pointer[2:]).split("/")]
        self.roots.add(keys[0])
        value: Any = self._document
        for key in keys:
            if isinstance(value, list):
                value = {str(index): element for index, element in enumerate(value)}
            members = _checked(value) if isinstance(value, dict) else {}
            if (value := members.get(key)) is None:
                near = hint(key, members) if members else ""
                raise InputError(f"$ref {pointer!r} leads nowhere: there is no {key!r}{near}")
        return value


def _checked(members: dict[str, Any]) -> dict[str, Any]:
    if isinstance(members, ObjectWithRepeat):
        raise InputError(f"$ref meets the key {members.repeated!r} twice; keep one")
    return members
