"""Undoing what a web page or a chat adds to text that is copied from it.

Every rule leaves each line where it was, so that messages give the line numbers of the user's file.
"""

import html
import re
from collections.abc import Callable

from tilewright.problem.errors import InputError

_FENCE = re.compile(r"^[ \t]*+(?:```|~~~).*$", re.MULTILINE)
_NUMBER_ROW = re.compile(r"1(?<!\S1)[ \t]++2[ \t]++3(?:[ \t]++\d++(?!\S))*+")
_GUTTER = re.compile(r"^[ \t|]*+(\d{1,9})(?!\d)[.:]?", re.MULTILINE)
_TABLE_RULE = re.compile(r"[ \t]*+\|[-:| \t]*+")
TYPOGRAPHY = str.maketrans(
    {**dict.fromkeys("\u00a0\u2007\u2009\u202f\u3000", " "), **dict.fromkeys("\u200b\u2060\ufeff", "")}
)
_CURLY_QUOTES = str.maketrans(dict.fromkeys("\u201c\u201d\u201e", '"'))
# A quoted key and its colon: text that holds one is damaged content, and not the page around it.
_CONTENT = re.compile(r'"\s*+:')


def unwrap(text: str) -> tuple[str, list[str]]:
    """The text without the page's markup, and what was taken out."""
    repairs = []
    for repair, rule in _RULES:
        if (repaired := rule(text)) != text:
            text = repaired
            repairs.append(repair)
    return text, repairs


def is_page_text(text: str) -> bool:
    """Whether text above or below the content can go with nothing lost."""
    return not (_CONTENT.search(text) or text.lstrip().startswith(tuple("{}[],")))


def blanked(text: str) -> str:
    return "\n" * text.count("\n")


def inside_fence(text: str, is_content: Callable[[str], object] = _CONTENT.search, of: str = "JSON") -> str:
    parts = _FENCE.split(text) if "```" in text or "~~~" in text else [text]
    blocks = [index for index in range(1, len(parts), 2) if is_content(parts[index])]
    if len(blocks) > 1:
        raise InputError(f"has {len(blocks)} fenced blocks of {of}; keep one in each file")
    if not blocks:
        return "".join(parts)
    return "".join(part if index in blocks else blanked(part) for index, part in enumerate(parts))


def _without_number_row(text: str) -> str:
    row = _NUMBER_ROW.search(text)
    if row is None or '"' in text[: row.start()]:
        return text
    numbers = row[0].split()
    if any(number != str(expected) for expected, number in enumerate(numbers, 1)):
        return text
    line_start = text.rfind("\n", 0, row.start()) + 1
    # What stands before the numbers on their line belongs to the page too.
    return text[:line_start] + text[row.end() :]


def _without_gutter(text: str) -> str:
    first = _GUTTER.search(text)
    if first is None or int(first[1]) != 1:
        return text
    lines = text.split("\n")
    filled = sum(1 for line in lines if line.strip(" \t|"))
    numbered = 0
    for index, line in enumerate(lines):
        if match := _GUTTER.match(line):
            numbered += 1
            if int(match[1]) != numbered:
                return text
            lines[index] = line[match.end() :]
    return "\n".join(lines) if 2 * numbered > filled else text


def _without_table_bars(text: str) -> str:
    def cell(line: str) -> str:
        if _TABLE_RULE.fullmatch(line):
            return ""
        if line.lstrip().startswith("|"):
            line = line.replace("|", " ", 1)
        return line.rstrip()[:-1] if line.rstrip().endswith("|") else line

    return "\n".join(map(cell, text.split("\n"))) if "|" in text else text


def _plain_characters(text: str) -> str:
    text = text if text.isascii() else text.translate(TYPOGRAPHY)
    # Beside straight quotes, other quotes are part of some string.
    if '"' in text:
        return text
    return html.unescape(text) if "&quot;" in text else text.translate(_CURLY_QUOTES)


_RULES: tuple[tuple[str, Callable[[str], str]], ...] = (
    ("typographic quotes or spaces", _plain_characters),
    ("a Markdown fence", inside_fence),
    ("a row of line numbers", _without_number_row),
    ("a column of line numbers", _without_gutter),
    ("table bars (|)", _without_table_bars),
)
