"""YAML as plain data, within limits. No tag builds an object, and a key that appears twice is reported.

PyYAML does the reading. It recurses without a limit, and neither counts what aliases stand for nor notices a
repeated key, so its composer is watched here.
"""

from contextlib import suppress
from typing import Any

import yaml
from yaml.composer import Composer

from tilewright.formats.lenient_json import MAX_NESTING
from tilewright.problem.errors import InputError

MAX_YAML_CHARACTERS = 4 * 2**20
MAX_YAML_LINES = 50_000
MAX_YAML_VALUES = 200_000  # An alias counts as all the values that it stands for.

_STANDARD = "tag:yaml.org,2002:"
_CONVERTED = {_STANDARD + kind for kind in ("null", "bool", "int", "float")}
_ALLOWED_TAGS = {None, "!", *_CONVERTED, *(_STANDARD + kind for kind in ("str", "seq", "map"))}
_LONGEST_NUMBER = 100
_SAFE_LOADER: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def parse_yaml(text: str) -> tuple[object, list[str]]:
    """The document, and a notice for each repeated key. The last value of such a key counts, as in PyYAML."""
    check_yaml_size(text)
    loader, document = _Loader(text), None
    try:
        while loader.check_node():
            node = loader.get_node()
            if (found := loader.construct_document(node)) is not None:
                if document is not None:
                    raise _fault(node, "a second YAML document starts; keep one in each file")
                document = found
    except yaml.YAMLError as error:
        raise InputError(f"is not valid YAML: {_syntax_message(error, text)}") from None
    return document, loader.notices


def check_yaml_size(text: str) -> None:
    """For a reader to call before it spends time on repairs."""
    if len(text) > MAX_YAML_CHARACTERS:
        raise InputError(f"is larger than the limit of {MAX_YAML_CHARACTERS // 2**20} MiB for YAML")
    if text.count("\n") > MAX_YAML_LINES:
        raise InputError(f"has more than the limit of {MAX_YAML_LINES:,} lines for YAML")


class _Watched(Composer):
    """A class of its own, so that it comes before the composer in C."""

    def compose_node(self: Any, parent: Any, index: Any) -> Any:
        event, values_before, deepest_outside = self.peek_event(), self.values, self.deepest
        if getattr(event, "tag", None) not in _ALLOWED_TAGS:
            raise _fault(event, f"the tag {event.tag!r} is not plain data; remove it")
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)  # YAML lets a name be used again.
            size, depth = 1, int(not isinstance(event, yaml.ScalarEvent))
        elif self.anchors.get(event.anchor) in self.extents:
            size, depth = self.extents[self.anchors[event.anchor]]
        else:
            raise _fault(event, f"the alias *{event.anchor} has no complete anchor above it")
        self.values, self.deepest = self.values + size, self.level + depth
        if self.values > MAX_YAML_VALUES:
            raise _fault(event, f"passes the limit of {MAX_YAML_VALUES:,} values, with aliases expanded")
        if self.deepest > MAX_NESTING:
            raise _fault(event, f"nests deeper than the limit of {MAX_NESTING} levels")
        self.level += 1
        node = super().compose_node(parent, index)
        self.level -= 1
        self.extents[node] = self.values - values_before, self.deepest - self.level
        self.deepest = max(self.deepest, deepest_outside)
        if isinstance(event, yaml.MappingStartEvent):
            self.note_repeats([key for key, _ in node.value if key.value != "<<"])
        return node


class _Loader(_Watched, _SAFE_LOADER):  # type: ignore[misc]
    def __init__(self, text: str) -> None:
        _SAFE_LOADER.__init__(self, text)
        self.anchors, self.notices = {}, list[str]()
        self.extents: dict[yaml.Node, tuple[int, int]] = {}  # The values and the levels that each stands for.
        self.values = self.level = self.deepest = 0

    def note_repeats(self, keys: list[Any]) -> None:
        lines: dict[object, int] = {}
        for key in keys:
            if not isinstance(key, yaml.ScalarNode):
                raise _fault(key, "a key must be a name, and not a list or a mapping")
            name, line = self.construct_object(key), key.start_mark.line + 1
            if name in lines:
                self.notices.append(
                    f"line {line}: duplicate key {name!r} replaces the one on line {lines[name]}"
                )
            lines[name] = line

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        """Dates stay text, and so does what only looks like a number, such as 0x_."""
        if not isinstance(node, yaml.ScalarNode):
            return super().construct_object(node, deep)
        with suppress(ValueError, LookupError):
            if node.tag in _CONVERTED and len(node.value) <= _LONGEST_NUMBER:
                return self.yaml_constructors[node.tag](self, node)
        return node.value


def _fault(where: Any, message: str) -> InputError:
    return InputError(f"line {where.start_mark.line + 1}: {message}")


def _syntax_message(error: yaml.YAMLError, text: str) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return str(error).partition("\n")[0]
    number = error.problem_mark.line
    if "nesting depth" in (error.problem or ""):  # The parser reads ahead, and may meet its own limit first.
        return f"line {number + 1}: nests deeper than the limit of {MAX_NESTING} levels"
    line = "".join(text.split("\n", number + 1)[number : number + 1])
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return f"line {number + 1} is indented with a tab; use spaces"
    return f"line {number + 1}: {error.problem}" + (f" at {line.strip()[:40]!r}" if line.strip() else "")
