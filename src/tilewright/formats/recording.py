"""The calls that a program made, as a suite: one JSON object to a line, so that any process can append."""

import json
import re
from dataclasses import replace

from tilewright.formats.fields import Fields, as_integer
from tilewright.formats.lenient_json import parse_json
from tilewright.formats.loaded import Loaded
from tilewright.formats.saved_call import call_members, read_call
from tilewright.problem.case import Case
from tilewright.problem.errors import InputError, at
from tilewright.problem.problem import Problem
from tilewright.problem.signature import Signature

VERSION = 1

_MARK = re.compile(r'\s*+\{\s*+"tilewright"\s*+:\s*+"call"')


def is_recording(text: str) -> bool:
    return bool(_MARK.match(text))


def recorded_line(signature: Signature) -> str:
    case = Case("", signature)
    lowered = case.lowered
    sizes = [lowered.batch] * (lowered.batch > 1) + [lowered.m, lowered.n, lowered.k]
    name = f"{signature.op}-{signature.a.dtype}-{'x'.join(str(size) for size in sizes if size is not None)}"
    members = {"tilewright": "call", "format": VERSION, "name": name, "op": signature.op}
    return json.dumps(members | {"call": call_members(case)}) + "\n"


def read_recording(text: str, source: str) -> Loaded:
    """A problem that was recorded several times is one case."""
    cases: dict[Problem, Case] = {}
    uses: dict[str, int] = {}
    for number, line in enumerate(text.splitlines(), 1):
        with at(f"line {number}"):
            case = _case_on(line, source) if line.strip() else None
        if case is not None and case.problem not in cases:
            # Calls of one size may differ in their layouts.
            uses[case.name] = use = uses.get(case.name, 0) + 1
            cases[case.problem] = case if use == 1 else replace(case, name=f"{case.name}#{use}")
    return Loaded(tuple(cases.values()))


def _case_on(line: str, source: str) -> Case:
    fields = Fields(parse_json(line)[0], "", lambda path, known: None)
    if (version := fields.need("format", as_integer)) > VERSION:
        raise InputError(f"has format {version}, and this release reads {VERSION}; upgrade tilewright")
    return read_call(fields, source)
