"""The library's winners as text: a header, then one JSON object to a line, sorted.

Each line stands alone, so a new winner is a one-line diff, and files may be joined or merged by line.
"""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, TypeVar

from tilewright.kernel.candidate import Candidate
from tilewright.library.rows import DeviceModel
from tilewright.library.winners import Winner
from tilewright.problem.errors import InputError, at

VERSION = 1

_KIND = "winners"
_SIZES = ("m", "n", "k", "rows", "columns")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", re.ASCII)
_CONFLICT_MARKS = ("<<<<<<<", "|||||||", "=======", ">>>>>>>")
_TYPE_NAMES = {str: "a string", int: "a whole number", float: "a number", dict: "an object"}

T = TypeVar("T")


def winners_text(winners: Iterable[Winner]) -> str:
    """The same winners always give the same text. It is ASCII, and ends with a line feed."""
    objects = [{"tilewright": _KIND, "format": VERSION}, *map(winner_object, sorted(winners, key=in_order))]
    return "".join(f"{json.dumps(each, separators=(',', ':'))}\n" for each in objects)


def read_winners(text: str, source: str) -> list[Winner]:
    """In the file's order, with any repeats. `source` names the file in errors."""
    winners = []
    has_header = False
    for number, line in enumerate(text.removeprefix("\ufeff").split("\n"), 1):
        if not line.strip():
            continue
        with at(f"{source}, line {number}"):
            members = _object_on(line, has_header=has_header)
            if "tilewright" in members or not has_header:
                _check_header(members)
                has_header = True
            else:
                winners.append(_winner(members))
    if not has_header:
        raise InputError(f"{source} is empty")
    return winners


def in_order(winner: Winner) -> tuple[object, ...]:
    """By device, kind of problem, type and size."""
    ((kind, fields),) = json.loads(winner.key).items()
    dtypes = [str(value.get("dtype")) for value in fields.values() if isinstance(value, dict)]
    sizes = [size for name in _SIZES if isinstance(size := fields.get(name), int)]
    return winner.device, kind, dtypes[:1], sizes, winner.key


def winner_object(winner: Winner) -> dict[str, object]:
    ((kind, fields),) = json.loads(winner.key).items()
    sizes_first = {name: fields[name] for name in _SIZES if name in fields} | fields
    return {
        "problem": {kind: sizes_first},
        "kernel": winner.candidate.family,
        "config": winner.candidate.config,
        "time_us": winner.time_us,
        "device": asdict(winner.device),
        "driver": winner.driver,
        "compiler": winner.compiler,
        "source_hash": winner.source_hash,
        "recorded_at": winner.recorded_at,
    }


def _object_on(line: str, *, has_header: bool) -> dict[str, Any]:
    if line.startswith(_CONFLICT_MARKS):
        raise InputError(
            "a merge conflict is marked here; delete the marks, and keep the lines of both sides"
        )
    try:
        members = json.loads(line)
    except (ValueError, RecursionError):
        members = None
    if isinstance(members, dict):
        return members
    if has_header:
        raise InputError("this is not one whole JSON object; each winner must be on a line of its own")
    return {}


def _check_header(members: dict[str, Any]) -> None:
    if members.get("tilewright") != _KIND:
        raise InputError("this is neither a kernel library nor its text form, which `library list -o` writes")
    version = _member(members, "format", int)
    if not 1 <= version <= VERSION:
        raise InputError(
            f"the text has format {version}, and this Tilewright reads up to {VERSION}; upgrade it"
        )


def _winner(members: dict[str, Any]) -> Winner:
    problem, config, device = (_member(members, name, dict) for name in ("problem", "config", "device"))
    if len(problem) != 1 or not all(isinstance(fields, dict) for fields in problem.values()):
        raise InputError('"problem" must have one member, such as "product", which is an object')
    if not all(isinstance(setting, int | str) for setting in config.values()):
        raise InputError('"config" may hold only whole numbers, strings, true and false')
    time_us, recorded_at = _member(members, "time_us", float), _member(members, "recorded_at", str)
    if not (math.isfinite(time_us) and time_us >= 0):
        raise InputError(f'"time_us" cannot be {time_us}')
    if not _MOMENT.fullmatch(recorded_at):
        raise InputError('"recorded_at" must be written as 2030-01-31 23:59:59')
    backend, name, architecture, features = (
        _member(device, name, str) for name in ("backend", "name", "architecture", "features")
    )
    return Winner(
        device=DeviceModel(backend, name, architecture, _member(device, "units", int), features),
        key=json.dumps(problem, sort_keys=True, separators=(",", ":")),
        candidate=Candidate.of(_member(members, "kernel", str), config),
        time_us=time_us,
        driver=_member(members, "driver", str),
        compiler=_member(members, "compiler", str),
        source_hash=_member(members, "source_hash", str),
        recorded_at=recorded_at,
    )


def _member(members: dict[str, Any], name: str, expected: type[T]) -> T:
    if name not in members:
        raise InputError(f'"{name}" is missing')
    value = members[name]
    if type(value) is int and abs(value) >= 2**63:  # Beyond SQLite.
        raise InputError(f'"{name}" is too large')
    if type(value) is int and expected is float:
        value = float(value)
    if type(value) is not expected:
        raise InputError(f'"{name}" must be {_TYPE_NAMES[expected]}')
    if isinstance(value, str) and value.encode(errors="replace").decode() != value:
        raise InputError(f'"{name}" is not valid Unicode')
    return value
