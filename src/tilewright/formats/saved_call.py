"""A call and a device as the stored formats spell them."""

from collections.abc import Collection
from typing import Any, cast, get_args

from tilewright.formats.fields import Fields, as_flag, as_integer, as_list, as_number, as_text, shown
from tilewright.formats.spelling import hint
from tilewright.kernel.device import Device
from tilewright.problem.blocks import Blocks
from tilewright.problem.case import Case
from tilewright.problem.dtypes import dtype_named
from tilewright.problem.epilogue import ARITIES
from tilewright.problem.errors import InputError
from tilewright.problem.matmul_nbits import NAME
from tilewright.problem.signature import ARGUMENTS, Layout, Op, Precision, Signature

_FLAGS = ("trans_a", "trans_b", "upper", "packed", "extended")
_RARE_FLAGS = ("conjugate_a", "conjugate_b")  # Written only where they are set.


def call_members(case: Case) -> dict[str, object]:
    """The `call` that `read_call` makes the case from again."""
    signature = case.signature
    return {
        "inputs": {role: _layout_members(layout) for role, layout in signature.inputs.items()},
        **({} if signature.out is None else {"out": _layout_members(signature.out)}),
        **{name: getattr(signature, name) for name in (*_FLAGS, "precision", "activation")},
        **{name: True for name in _RARE_FLAGS if getattr(signature, name)},
        **({"activation_arguments": given} if (given := signature.activation_arguments) else {}),
        **({"blocks": signature.blocks._asdict()} if signature.blocks else {}),
        **({"out_dtype": signature.out_dtype.name} if signature.out_dtype else {}),
        **{name: getattr(case, name) for name in ("alpha", "beta", "diagonal")},
    }


def read_call(entry: Fields, source: str) -> Case:
    """From the keys `name`, `op` and `call`."""
    call = entry.child("call", required=True)
    inputs = call.child("inputs", required=True)
    roles = [role for role in ARGUMENTS if role == "a" or inputs.has(role)]
    members: dict[str, Any] = {role: _layout(inputs.child(role, required=True)) for role in roles}
    members["out"] = _layout(call.child("out")) if call.has("out") else None
    members |= {name: call.need(name, as_flag) for name in _FLAGS}
    members |= {name: call.get(name, as_flag, False) for name in _RARE_FLAGS}
    members["precision"] = call.need("precision", lambda value: _choice(value, get_args(Precision)))
    members["activation"] = call.get("activation", lambda value: _choice(value, ARITIES), None)
    members["activation_arguments"] = call.get(
        "activation_arguments", lambda value: tuple(map(as_number, as_list(value))), ()
    )
    if call.has("blocks"):
        members["blocks"] = Blocks(*(call.child("blocks").need(name, as_integer) for name in Blocks._fields))
    members["out_dtype"] = call.get("out_dtype", lambda value: dtype_named(as_text(value)), None)
    op = entry.need("op", lambda value: _choice(value, (*get_args(Op), *[NAME] * call.has("blocks"))))
    case = Case(
        entry.need("name", as_text),
        Signature("Gemm" if op == NAME else cast(Op, op), **members),
        alpha=float(call.get("alpha", as_number, 1.0)),
        beta=float(call.get("beta", as_number, 1.0)),
        diagonal=call.get("diagonal", as_integer, 0),
        source=source,
    )
    try:
        _ = case.lowered
    except InputError as error:
        raise entry.error("call", str(error)) from None
    return case


def read_device(fields: Fields) -> Device:
    members: dict[str, Any] = {
        name: fields.need(name, as_text) for name in ("backend", "name", "architecture")
    }
    counts = ("index", "units", "memory_bytes", "shared_bytes", "group_threads", "binding_bytes")
    members |= {name: fields.need(name, as_integer) for name in counts}
    members["features"] = fields.need("features", _as_names)
    members["extensions"] = fields.get("extensions", _as_names, ())
    return Device(driver="", compiler="", cache_bytes=fields.need("cache_bytes", _as_counts), **members)


def _as_names(value: object) -> tuple[str, ...]:
    return tuple(map(as_text, as_list(value)))


def _layout_members(layout: Layout) -> dict[str, object]:
    return {
        "dtype": layout.dtype.name,
        "shape": layout.shape,
        "strides": layout.strides,
        "aligned": layout.aligned,
    }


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


def _choice(value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"unknown value {shown(value)}{hint(str(value), choices)}")
    return value
