"""One call's text for each count of rows, in Python or JavaScript, folded into a few texts with blanks."""

import re
from collections.abc import Sequence
from typing import NamedTuple

# Strings are matched so that they are passed over.
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(?<![\w.])(\d+)(?![\w.])""")


class Form(NamedTuple):
    text: str  # Its blanks are n[0], n[1] and so on.
    numbers: str  # `rows: [n…], …`, which is the inside of a mapping in both languages.


def forms_of(counts: range, texts: Sequence[str]) -> list[Form]:
    """Texts that differ in whole numbers alone share a form."""
    alike: dict[tuple[str, ...], dict[int, list[str]]] = {}
    for rows, text in zip(counts, texts, strict=True):
        numbers = [match for match in _TOKEN.finditer(text) if match[1]]
        cuts = [0, *(cut for match in numbers for cut in match.span()), len(text)]
        between = tuple(text[start:stop] for start, stop in zip(cuts[::2], cuts[1::2], strict=True))
        alike.setdefault(between, {})[rows] = [match[1] for match in numbers]
    return [_form(between, numbers) for between, numbers in alike.items()]


def _form(between: Sequence[str], numbers: dict[int, list[str]]) -> Form:
    blanks: dict[tuple[str, ...], int] = {}
    filled = [
        column[0] if len(set(column)) == 1 else f"n[{blanks.setdefault(column, len(blanks))}]"
        for column in zip(*numbers.values(), strict=True)
    ]
    text = "".join(part for pair in zip(between, [*filled, ""], strict=True) for part in pair)
    lists = (f"{rows}:[{','.join(x[place] for x in blanks)}]" for place, rows in enumerate(numbers))
    return Form(text, ", ".join(lists))
