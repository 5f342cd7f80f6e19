"""A winner with all that the library stores about it, apart from any file."""

import json
import sqlite3
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self, get_args

from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.library.rows import checked_rows, stored_candidate
from tilewright.problem.dtypes import DTYPES
from tilewright.problem.problem import Operand, Problem, Product, Triangle, problem_key
from tilewright.problem.signature import Activation, Precision

_PROBLEM_TYPES: dict[str, type[Problem]] = {"product": Product, "triangle": Triangle}
_SIZES = ("m", "n", "k", "rows", "columns")
_OPERANDS = ("a", "b", "x", "out", "bias", "a_zero", "b_zero")


@dataclass(frozen=True, slots=True, order=True)
class DeviceModel:
    """What devices that share their kernels have in common. The fields are the library's columns."""

    backend: str
    name: str
    architecture: str
    units: int
    features: str  # Sorted, and joined by commas.

    @classmethod
    def of(cls, device: Device) -> Self:
        features = ",".join(sorted(device.features))
        return cls(device.backend, device.name, device.architecture, device.units, features)


@dataclass(frozen=True, slots=True)
class Winner:
    device: DeviceModel
    key: str  # As `problem_key` spells it. A later release may store problems that this one cannot build.
    candidate: Candidate
    time_us: float
    driver: str
    compiler: str
    source_hash: str
    recorded_at: str  # In UTC, such as 2030-01-31 23:59:59.


def stored_winners(connection: sqlite3.Connection, path: Path) -> list[Winner]:
    rows = connection.execute(
        "SELECT backend, name, architecture, units, features, key, family, config,"
        " median_us, driver, compiler, source_hash, recorded_at"
        " FROM winners JOIN devices ON devices.id = device JOIN problems ON problems.id = problem"
    )
    return [
        Winner(DeviceModel(*row[:5]), row[5], stored_candidate(row[6], row[7], path), *row[8:])
        for row in checked_rows(rows)
    ]


def problem_from_key(key: str) -> Problem | None:
    """The inverse of `problem_key`. None for a key that this release could not have written."""
    try:
        ((kind, given),) = json.loads(key).items()
        values: dict[str, Any] = {"upper": False} if kind == "triangle" else {}  # A key leaves out False.
        problem = _PROBLEM_TYPES[kind](**values | {name: _field(value) for name, value in given.items()})
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
    return problem if problem_key(problem) == key and _is_whole(problem) else None


def _is_whole(problem: Problem) -> bool:
    """Whether each field has its type, and each operand a stride for each batch axis."""
    values = {field.name: getattr(problem, field.name) for field in fields(problem)}
    operands = [values[name] for name in values if name in _OPERANDS and values[name] is not None]
    if not (isinstance(problem.batch, tuple) and all(isinstance(x, Operand) for x in operands)):
        return False
    counts = [*problem.batch, *(values[name] for name in values if name in _SIZES)]
    counts += [stride for operand in operands for stride in operand.strides]
    return (
        all(type(count) is int and 0 <= count < 2**63 for count in counts)
        and all(len(operand.batch_strides) == len(problem.batch) for operand in operands)
        and values.get("precision", "full") in get_args(Precision)
        and values.get("activation") in (None, *get_args(Activation))
    )


def _field(value: Any) -> Any:
    if isinstance(value, dict):
        strides = tuple(value["batch_strides"]), value["row_stride"], value["column_stride"]
        return Operand(DTYPES[value["dtype"]], *strides, aligned=value.get("aligned", False))
    return tuple(value) if isinstance(value, list) else value
