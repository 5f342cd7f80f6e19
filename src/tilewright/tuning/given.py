"""Options as a command or a program gives them, by name. None leaves one at its default."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from tilewright.formats.selection import Selection
from tilewright.problem.errors import InputError
from tilewright.tuning.options import RunOptions, parse_duration


def selection_of(given: Mapping[str, Any]) -> Selection:
    gemm, dtypes, case, preset = (
        _texts(given.get(name), name) for name in ("gemm", "dtype", "case", "preset")
    )
    primary, packed, precision = bool(given.get("primary")), bool(given.get("packed")), given.get("precision")
    later = given.get("max_sizes"), _text(given.get("weights"), "weights"), given.get("block_size")
    latest = (
        _text(given.get("out_dtype"), "out_dtype"),
        bool(given.get("batch_invariant")),
        given.get("groups"),
    )
    return Selection(gemm, dtypes, case, preset, primary, precision or "full", packed, *later, *latest)


def run_options_of(given: Mapping[str, Any], *, peaks: bool = False) -> RunOptions:
    limit, library = given.get("time_limit"), given.get("library")
    return RunOptions(
        backend=_text(given.get("backend"), "backend") or "auto",
        device=given.get("device") or 0,
        limits=_text(given.get("limits"), "limits") or "device",
        threads=given.get("threads"),
        trials=given.get("trials"),
        space=_text(given.get("space"), "space"),
        exhaustive=bool(given.get("exhaustive")),
        strategy=_text(given.get("strategy"), "strategy") or "default",
        ray=_text(given.get("ray"), "ray"),
        peaks=peaks,
        time_limit_s=None if limit is None else parse_duration(str(limit)),
        library=None if library is None else as_path(library, "library"),
    )


def _text(value: object, name: str) -> str | None:
    if value is None or isinstance(value, str):
        return value
    raise InputError(f"{name} must be a string, not {value!r}")


def _texts(value: object, name: str) -> tuple[str, ...]:
    values = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    return tuple(text for item in values if (text := _text(item, name)) is not None)


def as_path(value: object, name: str) -> Path:
    if isinstance(value, str | PathLike):
        return Path(value)
    raise InputError(f"{name} must be a string or a path, not {value!r}")
