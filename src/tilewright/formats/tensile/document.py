"""From a config's text to its document, even if it was copied from a web page."""

import html
import re
from contextlib import suppress

from tilewright.formats.lenient_yaml import check_yaml_size, parse_yaml
from tilewright.formats.repair import TYPOGRAPHY, inside_fence
from tilewright.formats.tensile.indentation import is_flat, reindented
from tilewright.formats.tensile.keys import FLAT_TOP, GLOBALS, PROBLEM_TYPE, SOLUTION
from tilewright.problem.errors import InputError

_MARK = re.compile(
    r"""\b(BenchmarkProblems|GlobalParameters|ProblemType|OperationType|ProblemSizes|Exact|Range)["']?\s*+:"""
)
_KEY = re.compile(r"""^[-\s{\["']*+(\w+)["']?[ \t]*+:(?!\S)""")
_YAML = re.compile(r"""\s|#|-(?!\w)|["']?\w+["']?[ \t]*+:(?!\S)|[\[\]{}]""")
_GUTTER = re.compile(r"[ \t|]*+(\d{1,9})(?:[ \t]*+\||[.:])?[ \t]?(.*)")
_BARS = re.compile(r"^\|(?:[| \t]*+|[-:| \t]*---[-:| \t]*+)$|^\| ?|\|[ \t]*+$")
_TYPOGRAPHY = TYPOGRAPHY | str.maketrans("\u201c\u201d\u201e\u2018\u2019\u2013\u2212", '"""\'\'--')
_KNOWN = FLAT_TOP.known | GLOBALS.known | PROBLEM_TYPE.known | SOLUTION.known | {"Exact", "Range"}


def is_tensile(text: str) -> bool:
    return bool(_MARK.search(text))


def parse_config(text: str) -> tuple[object, list[str]]:
    """The document, and notices. Every repair leaves each line where it was."""
    check_yaml_size(text)
    repairs = []
    for repair, rule in (
        ("typographic characters", _plain_characters),
        ("a Markdown fence", _inside_fence),
        ("line numbers", _without_gutter),
        ("table bars (|)", _without_bars),
        ("the page's own text", _without_page),
    ):
        if _content(repaired := rule(text)) != _content(text):
            repairs.append(f"removed {repair}")
        text = repaired
    document, notices = _parsed_flat(text, repairs) if is_flat(text) else parse_yaml(text)
    return document, [f"repaired text copied from a web page: {', '.join(repairs)}"] * bool(repairs) + notices


def _content(text: str) -> list[str]:
    return [line.partition("#")[0].rstrip() for line in text.split("\n")]


def _parsed_flat(text: str, repairs: list[str]) -> tuple[object, list[str]]:
    """A file may need no indentation, as one with its mappings in braces does."""
    plain = None
    with suppress(InputError):
        plain = parse_yaml(text)
    try:
        rebuilt = parse_yaml(reindented(text))
    except InputError:
        if plain and isinstance(plain[0], dict) and not plain[0].keys() & (_KNOWN - FLAT_TOP.known):
            return plain
        raise
    if not plain or plain[0] != rebuilt[0]:
        repairs.append("rebuilt its indentation from the format's keys")
    return rebuilt


def _plain_characters(text: str) -> str:
    # Without its semicolon, an entity may be a YAML anchor.
    return re.sub(r"&#?\w{1,8};", lambda entity: html.unescape(entity[0]), text).translate(_TYPOGRAPHY)


def _holds_a_key(line: str) -> bool:
    return bool((key := _KEY.match(line)) and key[1] in _KNOWN)


def _inside_fence(text: str) -> str:
    return inside_fence(text, lambda block: any(map(_holds_a_key, block.split("\n"))), "YAML")


def _without_gutter(text: str) -> str:
    lines = text.split("\n")
    numbered = {place: match for place, line in enumerate(lines) if (match := _GUTTER.fullmatch(line))}
    counts_up = all(int(match[1]) == number for number, match in enumerate(numbered.values(), 1))
    if not counts_up or 2 * len(numbered) <= sum(bool(line.strip(" |")) for line in lines) - 1:
        return text
    margin = min((len(m[2]) - len(m[2].lstrip()) for m in numbered.values() if m[2].strip()), default=0)
    return "\n".join(numbered[i][2][margin:] if i in numbered else line for i, line in enumerate(lines))


def _without_bars(text: str) -> str:
    return "\n".join(_BARS.sub("", line) if line.startswith("|") else line for line in text.split("\n"))


def _without_page(text: str) -> str:
    """Lines above the first key go if any of them is not YAML, and so do such lines after the last key."""
    lines = text.split("\n")
    keyed = [place for place, line in enumerate(lines) if _holds_a_key(line)]
    foreign = [place for place, line in enumerate(lines) if line and not _YAML.match(line)]
    if not keyed or text.lstrip().startswith(("{", "[")):
        return text
    start = max((place + 1 for place in foreign if place < keyed[0]), default=0)
    tail = next((place for place in foreign if place > keyed[-1]), len(lines))
    # Text that goes on with a list is damaged content, which the parser then points to.
    if any(re.match(r"\s*-\s|.*[\[\]]", line) for line in lines[tail:]):
        tail = len(lines)
    return "\n".join([*[""] * start, *lines[start:tail]])
