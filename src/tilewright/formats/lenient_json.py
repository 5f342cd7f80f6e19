"""JSON as people write it: with comments and trailing commas, or copied from a page."""

import json
import re
from collections import Counter
from typing import Any

from tilewright.formats.repair import blanked, is_page_text, unwrap
from tilewright.problem.errors import InputError

MAX_NESTING = 64

# The first group takes all that stays, strings included, in long runs. No branch backtracks.
_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_COMMENT = re.compile(rf'((?:[^"/#]++|{_STRING})++)|(?://|#)[^\n]*+|/\*(?s:.*?)(?:\*/|(\Z))')
_TRAILING_COMMA = re.compile(rf'((?:[^",]++|{_STRING}|,(?!\s*+[]}}]))++)|,')
_OPENING = re.compile(r'^[ \t]*+(?=\{|\[\s*+[\[{"])', re.MULTILINE)


class ObjectWithRepeat(dict[str, Any]):
    """An object that names a key twice. Its reader reports that, since it knows where the object stands."""

    repeated: str


def parse_json(text: str) -> tuple[object, list[str]]:
    """The document, and what had to be taken out of the text to reach it."""
    try:
        try:
            document, repairs = _DECODER.decode(text), list[str]()
        except json.JSONDecodeError:
            document, repairs = _parse_repaired(text)
    except json.JSONDecodeError as error:
        raise InputError(_syntax_message(error)) from None
    except RecursionError:
        raise too_deep() from None
    _check_nesting(document)
    return document, repairs


def _parse_repaired(text: str) -> tuple[object, list[str]]:
    text, repairs = unwrap(text)
    text = _COMMENT.sub(_without_comment, text)
    text = _TRAILING_COMMA.sub(lambda match: match[1] or " ", text)
    opening = _OPENING.search(text)
    start = opening.end() if opening else 0
    if text[:start].strip() and is_page_text(text[:start]):
        repairs.append("text above the content")
    else:
        start = len(text) - len(text.lstrip())
    document, end = _DECODER.raw_decode(text, start)
    if below := text[end:].lstrip():
        if not is_page_text(below):
            raise json.JSONDecodeError("More follows the closing bracket", text, len(text) - len(below))
        repairs.append("text below the content")
    return document, repairs


def _without_comment(match: re.Match[str]) -> str:
    never_closed = match[2] is not None
    return match[0] if match[1] or never_closed else blanked(match[0]) + " "


def _syntax_message(error: json.JSONDecodeError) -> str:
    rest = error.doc[error.pos : error.pos + 30].partition("\n")[0].rstrip()
    if not error.doc[error.pos :].strip():
        last_line = error.doc.rstrip().count("\n") + 1
        return f"is not valid JSON: it ends at line {last_line}, before it is complete"
    fault = error.msg[0].lower() + error.msg[1:].removesuffix(" at")
    return f"is not valid JSON: line {error.lineno}: {fault} at {rest!r}"


def _check_nesting(document: object) -> None:
    level = [document]
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            if isinstance(parent, (dict, list))
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
    if level:
        raise too_deep()


def too_deep() -> InputError:
    return InputError(f"nests deeper than the limit of {MAX_NESTING} levels")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) == len(pairs):
        return members
    marked = ObjectWithRepeat(members)
    marked.repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
    return marked


def _integer(digits: str) -> int | float:
    # Python refuses to convert very long integers. As floats they reach the reader, which names the key.
    return int(digits) if len(digits) < 100 else float(digits)


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_int=_integer)
