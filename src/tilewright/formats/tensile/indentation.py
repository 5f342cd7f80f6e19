"""Rebuilding lost indentation. Each key of the format has one place, so the keys alone give the structure.

The dashes that open problems and groups say nothing more, and are written anew. Line numbers are kept.
"""

import re

from tilewright.formats.tensile.keys import FLAT_TOP, GROUP, PROBLEM_TYPE, SIZES, SOLUTION, TOP
from tilewright.formats.tensile.solution import DEFAULTS, LIST_LENGTHS
from tilewright.problem.errors import InputError

_LINE = re.compile(r"((?:-(?:\s++|$))*+)(.*)")
_KEY = re.compile(r"""(\{\s*+)?["']?(\w+)["']?\s*+:(?!\S)\s*+(.*)""")
_QUOTED_OR_COMMENT = re.compile(r""""[^"]*"|'[^']*'|(?:^|(?<=[\s\]]))#.*""")

# Columns. Each level leaves room for the dashes that open it.
_TOP_MEMBER, _PROBLEM_MEMBER, _PARAMETER, _VALUE, _ENTRY_MEMBER, _CONTINUED = 2, 4, 6, 8, 12, 16


def is_flat(text: str) -> bool:
    lines = [line for line in map(_without_comment, text.split("\n")) if line]
    is_mapping = any(_KEY.match(line) for line in lines) and not lines[0].startswith(("{", "[", "- "))
    return is_mapping and not any(line[0].isspace() for line in lines)


def reindented(text: str) -> str:
    builder, lines = _Builder(), []
    for number, line in enumerate(map(_without_comment, text.split("\n")), 1):
        try:
            lines.append(builder.placed(line) if line and line not in ("---", "...") else "")
        except InputError as error:
            raise InputError(
                f"has lost its indentation, and line {number} ({line[:40]!r}) is ambiguous without it: "
                f"{error}; indent the file, or copy its raw text"
            ) from None
    return "\n".join(lines)


def _without_comment(line: str) -> str:
    return _QUOTED_OR_COMMENT.sub(lambda match: "" if match[0][0] == "#" else match[0], line).rstrip()


def _at(column: int, text: str, dashes: int = 0) -> str:
    return " " * (column - 2 * dashes) + "- " * dashes + text


class _Builder:
    def __init__(self) -> None:
        self._top = ""  # The open key of the top level.
        self._steps: list[str] | None = None  # Of the open group. None outside of groups.
        self._type_keys: set[str] = set()  # Of the open ProblemType.
        self._parameter = ""  # The last one, while its values are on lines of their own.
        self._entry: set[str] | None = None  # The keys of the open entry of Groups, or of an Exact.
        self._dashes = 0  # Those on lines of their own, since the last key.
        self._open_brackets = 0

    def placed(self, line: str) -> str:
        is_continued = self._open_brackets > 0
        bare = re.sub(r""""[^"]*"|'[^']*'""", "", line)
        self._open_brackets += sum(map(bare.count, "[{")) - sum(map(bare.count, "]}"))
        if is_continued:
            return _at(_CONTINUED, line)
        marks, text = _LINE.fullmatch(line).groups()  # type: ignore[union-attr]
        self._dashes += marks.count("-")
        if not text:
            return ""
        dashes, self._dashes = self._dashes, 0
        match = _KEY.fullmatch(text)
        key, value = (match[2], match[3]) if match else ("", "")
        in_problems = self._top == "BenchmarkProblems"
        if not dashes and key in (TOP if in_problems else FLAT_TOP).known and text[0] != "{":
            self._top, self._steps, self._parameter, self._type_keys = key, None, "", set()
            return text
        if in_problems:
            return self._in_problem(key, value, text, dashes)
        if self._top == "ProblemSizes":
            self._parameter = self._top
        if self._top in GROUP.known or self._parameter:
            return self._in_step(key, value, text, dashes)
        if not self._top or (key and not value and not dashes and self._top in FLAT_TOP.effective):
            raise InputError("it may be a section of its own, or belong to the one above")
        return _at(_TOP_MEMBER + 2 * dashes, text, dashes)

    def _in_problem(self, key: str, value: str, text: str, dashes: int) -> str:
        if key in GROUP.known:
            if not self._type_keys:
                raise InputError("no ProblemType comes before it")
            if not dashes and key in (self._steps or ()):
                raise InputError("it may start a new group, or repeat a step of this one")
            opens = bool(dashes) or self._steps is None
            self._steps, self._parameter = [key] if opens else [*(self._steps or ()), key], ""
            return _at(_PROBLEM_MEMBER, text, opens)
        is_parameter = self._steps is not None and dashes == 1 and key in SOLUTION.known
        if key in PROBLEM_TYPE.known and not is_parameter:
            opens = bool(dashes) or not self._type_keys
            if not opens and (self._steps is not None or key in self._type_keys):
                raise InputError("it may start a new problem, or belong to the one above")
            self._steps, self._type_keys = None, {key} if opens else self._type_keys | {key}
            return _at(_PROBLEM_MEMBER, text, 2 * opens)
        if self._steps is not None:
            return self._in_step(key, value, text, dashes)
        if self._type_keys and bool(dashes) != bool(
            key
        ):  # An unknown key of the ProblemType, or a list's item.
            return _at(_PROBLEM_MEMBER + 2 * dashes, text, dashes)
        raise InputError("it may belong to a ProblemType, or start a group")

    def _in_step(self, key: str, value: str, text: str, dashes: int) -> str:
        if self._parameter == "ProblemSizes":
            if key in SIZES.known and dashes:
                self._entry = None if value else set()
                return _at(_VALUE + 2, text, 1)
            if self._entry is not None and not (key and dashes):
                return _at(_ENTRY_MEMBER + 2 * dashes, text, dashes)
            if key not in SOLUTION.known:
                raise InputError("it may be a size, or a parameter")
        if self._parameter == "Groups" and key and self._is_in_entry(key, value, dashes):
            opens = 2 if self._entry is None else min(dashes, 2)
            self._entry = {key} if opens else {key, *(self._entry or ())}
            return _at(_ENTRY_MEMBER, text, opens)
        if not dashes:
            raise InputError("it may be a step of this group, or a section of its own")
        if self._parameter and (not key or text[0] == "{"):
            return _at(_VALUE + 2 * dashes, text, dashes)
        self._parameter, self._entry = "" if value else key, None
        return _at(_PARAMETER, text, 1)

    def _is_in_entry(self, key: str, value: str, dashes: int) -> bool:
        """An entry of Groups gives one value, where a parameter of the step gives a list of them."""
        if dashes != 1 or self._entry is None:
            if not dashes and key in (self._entry or ()):
                raise InputError("it may start a new entry of Groups, or repeat a key of this one")
            return True
        if not value or re.match(r"\[\s*[\[{]", value):
            return False
        if value[0] != "[" or key in LIST_LENGTHS:
            return True
        if key not in DEFAULTS and key not in SOLUTION.known:
            raise InputError("it may be an entry of Groups, or a parameter after them")
        return False
