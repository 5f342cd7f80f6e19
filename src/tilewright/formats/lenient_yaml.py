"""YAML as plain data, within limits. No tag builds an object, and a key that appears twice is reported.

The document is built here from the parser's events, since PyYAML's own composer recurses without a limit, and
neither counts what aliases stand for nor notices a repeated key.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import yaml

from tilewright.formats.lenient_json import MAX_NESTING
from tilewright.problem.errors import InputError

MAX_YAML_CHARACTERS = 4 * 2**20
MAX_YAML_LINES = 50_000
MAX_YAML_VALUES = 200_000  # An alias counts as all the values that it stands for.

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SCALARS = yaml.SafeLoader("")
_STANDARD = "tag:yaml.org,2002:"
_CONVERTED = {_STANDARD + kind for kind in ("null", "bool", "int", "float")}
_ALLOWED_TAGS = {None, "!", *_CONVERTED, *(_STANDARD + kind for kind in ("str", "seq", "map"))}
_LONGEST_NUMBER = 100
_NO_KEY = object()


def parse_yaml(text: str) -> tuple[object, list[str]]:
    """The document, and a notice for each repeated key. The last value of such a key counts, as in PyYAML."""
    check_yaml_size(text)
    builder = _Builder()
    try:
        for event in yaml.parse(text, _LOADER):
            builder.take(event)
    except yaml.YAMLError as error:
        raise InputError(f"is not valid YAML: {_syntax_message(error, text)}") from None
    return builder.document, builder.notices


def check_yaml_size(text: str) -> None:
    """For a reader to call before it spends time on repairs."""
    if len(text) > MAX_YAML_CHARACTERS:
        raise InputError(f"is larger than the limit of {MAX_YAML_CHARACTERS // 2**20} MiB for YAML")
    if text.count("\n") > MAX_YAML_LINES:
        raise InputError(f"has more than the limit of {MAX_YAML_LINES:,} lines for YAML")


@dataclass(slots=True)
class _Node:
    value: Any
    line: int
    anchor: str | None = None
    size: int = 1
    depth: int = 0
    key: object = _NO_KEY  # Of a mapping: the key whose value comes next.
    key_lines: dict[object, int] = field(default_factory=dict)


class _Builder:
    def __init__(self) -> None:
        self.document: object = None
        self.notices: list[str] = []
        self._open: list[_Node] = []
        self._anchors: dict[str | None, _Node] = {}
        self._values = 0

    def take(self, event: Any) -> None:
        line = event.start_mark.line + 1
        if getattr(event, "tag", None) not in _ALLOWED_TAGS:
            raise InputError(f"line {line}: the tag {event.tag!r} is not plain data; remove it")
        if isinstance(event, yaml.ScalarEvent):
            self._count(1, 0, line)
            self._close(_Node(_scalar(event, line), line, event.anchor))
        elif isinstance(event, yaml.CollectionStartEvent):
            self._count(1, 1, line)
            empty: object = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._open.append(_Node(empty, line, event.anchor, depth=1))
        elif isinstance(event, yaml.CollectionEndEvent):
            self._close(self._open.pop())
        elif isinstance(event, yaml.AliasEvent):
            if (target := self._anchors.get(event.anchor)) is None:
                raise InputError(f"line {line}: the alias *{event.anchor} has no complete anchor above it")
            self._count(target.size, target.depth, line)
            self._close(_Node(target.value, line, None, target.size, target.depth))

    def _count(self, values: int, depth: int, line: int) -> None:
        self._values += values
        if self._values > MAX_YAML_VALUES:
            raise InputError(
                f"line {line}: passes the limit of {MAX_YAML_VALUES:,} values, with aliases expanded"
            )
        if len(self._open) + depth > MAX_NESTING:
            raise InputError(f"line {line}: nests deeper than the limit of {MAX_NESTING} levels")

    def _close(self, node: _Node) -> None:
        if node.anchor is not None:
            self._anchors[node.anchor] = node
        if not self._open:
            if node.value is not None:
                if self.document is not None:
                    raise InputError(
                        f"line {node.line}: a second YAML document starts; keep one in each file"
                    )
                self.document = node.value
            return
        parent = self._open[-1]
        parent.size += node.size
        parent.depth = max(parent.depth, node.depth + 1)
        if isinstance(parent.value, list):
            parent.value.append(node.value)
        elif parent.key is _NO_KEY:
            self._take_key(parent, node)
        else:
            if parent.key == "<<":
                _merge(parent.value, node)
            else:
                parent.value[parent.key] = node.value
            parent.key = _NO_KEY

    def _take_key(self, mapping: _Node, key: _Node) -> None:
        if isinstance(key.value, (dict, list)):
            raise InputError(f"line {key.line}: a key must be a name, and not a list or a mapping")
        if key.value in mapping.key_lines and key.value != "<<":
            self.notices.append(
                f"line {key.line}: duplicate key {key.value!r} replaces the one on line "
                f"{mapping.key_lines[key.value]}"
            )
        mapping.key = key.value
        mapping.key_lines[key.value] = key.line


def _merge(mapping: dict[object, object], merged: _Node) -> None:
    for source in merged.value if isinstance(merged.value, list) else [merged.value]:
        if not isinstance(source, dict):
            raise InputError(f"line {merged.line}: << takes a mapping, or a list of mappings")
        for key, value in source.items():
            mapping.setdefault(key, value)


def _scalar(event: Any, line: int) -> object:
    if len(event.value) > _LONGEST_NUMBER:
        return event.value
    try:
        return _converted(event.value, event.tag, event.implicit)
    except (ValueError, LookupError):
        if event.tag is None:
            return event.value  # Such as 0x_, which only looks like a number.
        raise InputError(f"line {line}: {event.value!r} does not fit its tag {event.tag!r}") from None


@lru_cache(maxsize=4096)
def _converted(text: str, tag: str | None, implicit: tuple[bool, bool]) -> object:
    if tag is None:
        tag = _SCALARS.resolve(yaml.ScalarNode, text, implicit)
    if tag not in _CONVERTED:
        return text  # Dates stay text too.
    return _SCALARS.yaml_constructors[tag](_SCALARS, yaml.ScalarNode(tag, text))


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
