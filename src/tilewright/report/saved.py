"""A result as its JSON file holds it. The file may come from another machine, or a later release."""

import base64
import math
import types
import zlib
from collections import Counter
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from tilewright.formats.fields import shown
from tilewright.formats.lenient_json import ObjectWithRepeat, parse_json
from tilewright.formats.text import read_text
from tilewright.kernel.candidate import Setting
from tilewright.kernel.device import Device
from tilewright.measure.peaks import Peaks
from tilewright.problem.errors import InputError
from tilewright.tuning.results import CaseResult

FORMAT = 1
MAX_SOURCE_BYTES = 8 * 2**20
_ROOM_FOR_TRIALS = 8  # A result may be this many times as large as an input.
_LARGEST_NUMBER = 1e60
_MAKE_ONE = "make one with `tilewright tune --json result.json`, or with `bench`"


@dataclass(frozen=True, slots=True)
class Attempt:
    kernel: str
    config: dict[str, Setting]
    outcome: str
    reason: str | None = None
    time_us: float | None = None


@dataclass(frozen=True, slots=True)
class Rejection:
    """`count` configs were ruled out for a reason like this one's."""

    kernel: str
    config: dict[str, Setting]
    reason: str
    count: int


@dataclass(frozen=True, slots=True)
class Search:
    cases: tuple[str, ...]
    trials: tuple[Attempt, ...] = ()  # In the order that they ran, with those of earlier runs.
    rejected: tuple[Rejection, ...] = ()


@dataclass(frozen=True, slots=True)
class Source:
    cases: tuple[str, ...]
    deflated: str  # zlib, in base64.

    def text(self) -> str:
        try:
            inflated = zlib.decompressobj().decompress(base64.b64decode(self.deflated), MAX_SOURCE_BYTES)
        except (ValueError, zlib.error):
            return "(The source in the result file is damaged.)"
        return inflated.decode(errors="replace")


@dataclass(frozen=True, slots=True)
class SavedRun:
    device: Device
    cases: tuple[CaseResult, ...]
    command: str = "tune"
    notices: tuple[str, ...] = ()
    seconds: float = 0.0
    interrupted: bool = False
    searches: tuple[Search, ...] = ()
    sources: tuple[Source, ...] = ()
    peaks: Peaks = field(default_factory=Peaks)


# Fields that the first description of the format does not promise.
_OPTIONAL = {"index", "architecture", "driver", "compiler", "units", "memory_bytes", "flops", "bytes"}


def read_result(path: Path) -> SavedRun:
    try:
        document, _ = parse_json(read_text(path, times_the_limits=_ROOM_FOR_TRIALS))
        if not isinstance(document, dict) or "format" not in document or "device" not in document:
            raise InputError(f"is not the result of a run; {_MAKE_ONE}")
        if document["format"] != FORMAT:
            raise InputError(
                f"has format {shown(document['format'])}, and this Tilewright reads format {FORMAT}; "
                "upgrade Tilewright"
            )
        run: SavedRun = _typed(SavedRun, document, "")
        for name, uses in Counter(case.name for case in run.cases).most_common(1):
            if uses > 1:
                raise InputError(f"the case name {name!r} appears twice; keep one")
    except FileNotFoundError:
        raise InputError(f"{path}: no such file; {_MAKE_ONE}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return run


def _typed(kind: Any, value: Any, place: str) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if kind is object:
        return value
    if origin in (Union, types.UnionType):
        fitting = (part for part in parts if type(value) is part)
        return _typed(next(fitting, parts[0]), value, place)
    if isinstance(value, ObjectWithRepeat):
        raise InputError(f"{place}{place and '.'}{value.repeated}: the key appears twice; keep one")
    if is_dataclass(kind) and isinstance(value, dict):
        return _record(kind, value, place and f"{place}.")
    if origin is tuple and isinstance(value, list):
        kinds = parts[:1] * len(value) if parts[-1] is ... else parts
        if len(kinds) == len(value):
            return tuple(_typed(kinds[i], item, f"{place}[{i}]") for i, item in enumerate(value))
    if origin is dict and isinstance(value, dict):
        return {_typed(str, k, place): _typed(parts[1], item, f"{place}.{k}") for k, item in value.items()}
    if (kind is str or origin is Literal) and isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()  # JSON can spell half a surrogate pair.
    if kind is float and type(value) in (int, float) and math.isfinite(value):
        on_log_scale = place.endswith("_us") or place.startswith("peaks.")
        if value == 0 or 1 / _LARGEST_NUMBER < value < _LARGEST_NUMBER or not on_log_scale:
            return float(value)
    elif type(value) is kind and (kind is not int or abs(value) < _LARGEST_NUMBER):
        return value
    raise InputError(f"{place}: {shown(value)} is not a value that a result can have there")


def _record(kind: Any, members: dict[str, Any], prefix: str) -> Any:
    values = {}
    for member in fields(kind):
        name, own = member.name, _hints(kind)[member.name]
        if members.get(name) is not None:
            values[name] = _typed(own, members[name], prefix + name)
        elif member.default is MISSING and member.default_factory is MISSING:
            if name not in _OPTIONAL and own is not float:
                raise InputError(f"{prefix}{name}: missing")
            values[name] = own()
    return kind(**values)


@cache
def _hints(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind)
