"""The saved plan: a model's operators in order, each with its call and the kernel that won."""

import re
from dataclasses import dataclass, replace
from typing import Any, cast, get_args

from tilewright.formats.fields import Fields, as_flag, as_integer, as_is, as_list, as_number, as_text, shown
from tilewright.formats.lenient_json import parse_json
from tilewright.formats.loaded import Loaded
from tilewright.formats.spelling import hint
from tilewright.kernel.device import Device
from tilewright.problem.asked import AskedKernel
from tilewright.problem.case import Case
from tilewright.problem.dtypes import dtype_named
from tilewright.problem.errors import InputError
from tilewright.problem.signature import Activation, Layout, Op, Precision, Role, Signature

VERSION = 1

_MARK = re.compile(r'"command"\s*+:\s*+"plan"')
_FLAGS = ("trans_a", "trans_b", "upper", "packed", "extended")


@dataclass(frozen=True, slots=True)
class SavedPlan:
    model: str
    device: Device
    operators: tuple[Case, ...]  # Each asks for its kernel, unless it has none.

    @property
    def loaded(self) -> Loaded:
        """Operators that are alike make one case, named after the first."""
        distinct: dict[object, Case] = {}
        for case in self.operators:
            distinct.setdefault((case.signature, case.alpha, case.beta, case.diagonal, case.asked), case)
        return Loaded(tuple(distinct.values()))


def is_plan(text: str) -> bool:
    return bool(_MARK.search(text))


def call_members(case: Case) -> dict[str, object]:
    """What `read_plan` needs to make the case again."""
    signature = case.signature
    inputs = {
        role: {"dtype": x.dtype.name, "shape": x.shape, "strides": x.strides, "aligned": x.aligned}
        for role, x in signature.inputs.items()
    }
    options = {name: getattr(signature, name) for name in (*_FLAGS, "precision", "activation")}
    return {"inputs": inputs, **options, "alpha": case.alpha, "beta": case.beta, "diagonal": case.diagonal}


def read_plan(text: str, source: str) -> SavedPlan:
    # Later releases may add keys, so unknown ones pass in silence.
    fields = Fields(parse_json(text)[0], "", lambda path, known: None)
    if (version := fields.need("format", as_integer)) > VERSION:
        raise InputError(
            f"is a plan of format {version}, and this release reads {VERSION}; upgrade tilewright"
        )
    device = _device(fields.child("device", required=True))
    operators = tuple(_operator(entry, device.backend, source) for entry in fields.children("cases"))
    if not operators:
        raise fields.error("cases", "lists no operator")
    return SavedPlan(fields.need("model", as_text), device, operators)


def _device(fields: Fields) -> Device:
    members: dict[str, Any] = {
        name: fields.need(name, as_text) for name in ("backend", "name", "architecture")
    }
    counts = ("index", "units", "memory_bytes", "shared_bytes", "group_threads", "binding_bytes")
    members |= {name: fields.need(name, as_integer) for name in counts}
    members["features"] = fields.need("features", lambda value: tuple(map(as_text, as_list(value))))
    return Device(driver="", compiler="", cache_bytes=fields.need("cache_bytes", _as_counts), **members)


def _operator(entry: Fields, backend: str, source: str) -> Case:
    call = entry.child("call", required=True)
    inputs = call.child("inputs", required=True)
    roles = [role for role in get_args(Role) if role == "a" or inputs.has(role)]
    members: dict[str, Any] = {role: _layout(inputs.child(role, required=True)) for role in roles}
    members |= {name: call.need(name, as_flag) for name in _FLAGS}
    members["precision"] = call.need("precision", lambda value: _choice(value, Precision))
    members["activation"] = call.get("activation", lambda value: _choice(value, Activation), None)
    case = Case(
        entry.need("name", as_text),
        Signature(cast(Op, entry.need("op", lambda value: _choice(value, Op))), **members),
        alpha=float(call.get("alpha", as_number, 1.0)),
        beta=float(call.get("beta", as_number, 1.0)),
        diagonal=call.get("diagonal", as_integer, 0),
        source=source,
    )
    try:
        _ = case.lowered
    except InputError as error:
        raise entry.error("call", str(error)) from None
    if entry.get("status", as_is, None) != "ok" or not entry.has("kernel"):
        return case
    kernel = AskedKernel(backend, entry.need("kernel", as_text), entry.need("config", _as_settings))
    return replace(case, asked=kernel)


def _layout(fields: Fields) -> Layout:
    shape, strides = fields.need("shape", _as_counts), fields.need("strides", _as_counts)
    if len(shape) != len(strides):
        raise fields.error("strides", f"expected one for each of the {len(shape)} axes")
    dtype = fields.need("dtype", lambda value: dtype_named(as_text(value)))
    return Layout(dtype, shape, strides, fields.need("aligned", as_flag))


def _as_counts(value: object) -> tuple[int, ...]:
    counts = tuple(map(as_integer, as_list(value)))
    if not all(0 <= count < 2**63 for count in counts):
        raise InputError(f"expected sizes that are not negative, found {list(counts)}")
    return counts


def _as_settings(value: object) -> tuple[tuple[str, int | bool | str], ...]:
    if not isinstance(value, dict) or not all(isinstance(setting, int | str) for setting in value.values()):
        raise InputError("expected an object of whole numbers, booleans and texts")
    return tuple(sorted(value.items()))


def _choice(value: object, literal: object) -> str:
    if not isinstance(value, str) or value not in get_args(literal):
        raise InputError(f"unknown value {shown(value)}{hint(str(value), get_args(literal))}")
    return value
