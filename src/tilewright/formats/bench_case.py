"""One entry of bench.json's `cases`."""

import math
import random
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from tilewright.formats.bench_expectation import read_expectation
from tilewright.formats.bench_tensors import Note, Tensor, as_dtype, as_shape, read_tensor
from tilewright.formats.expression import Scope, evaluate
from tilewright.formats.fields import (
    Fields,
    as_finite,
    as_flag,
    as_integer,
    as_is,
    as_number,
    as_text,
    one_of,
    shown,
)
from tilewright.formats.loaded import Refused
from tilewright.formats.spelling import hint
from tilewright.problem import matmul_nbits
from tilewright.problem.case import Case, Cycle, Linspace, Metric, Normal, Pin, Uniform
from tilewright.problem.dtypes import FLOAT32, DType
from tilewright.problem.errors import InputError
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Layout, Op, Role, Signature

Tunables = Mapping[str, tuple[object, ...]]

# The names that each operator's inputs go by, in lower case. Trilu's k has no role: it is a run-time value.
_INPUTS: dict[str, dict[str, Role | None]] = {
    "Gemm": {"a": "a", "b": "b", "bias": "bias", "c": "bias"},
    "MatMul": {"a": "a", "b": "b"},
    "MatMulInteger": {"a": "a", "b": "b", "a_zero_point": "a_zero", "b_zero_point": "b_zero"},
    matmul_nbits.NAME: {
        name + ending: role
        for name, role in {
            **{"a": "a", "b": "b", "scales": "b_scale", "bias": "bias"},
            **dict.fromkeys(("zeropoints", "zero_points"), "b_zero"),
        }.items()
        for ending in ("t", "")
    },
    "Trilu": {"input": "a", "x": "a", "k": None},
}
_as_metric_type = one_of("gflops", "bandwidth")


def read_case(
    fields: Fields,
    entry: int,
    name: str,
    source: str,
    file_op: str | None,
    file_tunables: Tunables,
    note: Note,
) -> Case | Refused:
    inputs, attrs = fields.child("inputs", required=True), fields.child("attrs")
    tensors = {key: read_tensor(inputs.child(key), note) for key in inputs}
    op = fields.get("op", as_op, file_op) or _told_op(tensors, attrs)
    keys = _keys_by_role(op, inputs)
    diagonal_key = keys.pop(None, None)
    by_role = {role: tensors[key] for role, key in keys.items() if role}
    layouts: dict[str, Any] = {role: tensor.layout for role, tensor in by_role.items()}
    dtype = layouts["a"].dtype
    if dtype.is_complex and op != "Trilu":
        raise fields.error("inputs", f"ONNX's {op} takes no {dtype}")
    # ONNX allows these and no back end has them. The case is read to its end as one of floats.
    refused = op in ("Gemm", "MatMul") and all(x.dtype == dtype for x in layouts.values()) and _is_wide(dtype)
    if refused:
        layouts = {role: replace(layout, dtype=FLOAT32) for role, layout in layouts.items()}

    is_gemm, signature = op == "Gemm", _signature(op, layouts, attrs, fields)
    alpha, beta = (float(attrs.get(key, as_number, 1)) if is_gemm else 1.0 for key in ("alpha", "beta"))
    attrs.refuse_rest(f"{op} has no such attribute")

    bench = fields.child("bench")
    try:
        lowered = lower(signature)
    except InputError as error:
        raise fields.error("inputs", str(error)) from None
    shapes = {key: tensor.layout.shape for key, tensor in tensors.items()}
    result = replace(lowered.out, dtype=dtype) if refused else lowered.out
    output_name, output = _output(op, fields.child("outputs"), result)
    shapes[output_name] = result.shape
    groups = (fields.child("vars"), fields.child("args"))
    arguments = {key: group.need(key, as_is) for group in groups for key in group}
    case = Case(
        name,
        signature,
        fills={role: tensor.fill for role, tensor in by_role.items()},
        alpha=alpha,
        beta=beta,
        diagonal=_diagonal(inputs, diagonal_key, tensors[diagonal_key]) if diagonal_key else 0,
        metrics=tuple(_metric(m, {"args": arguments, "shapes": shapes}) for m in bench.children("metrics")),
        preset=fields.get("preset", as_text, None),
        primary=bench.get("primary", as_flag, False),
        tunables={**file_tunables, **read_tunables(fields)},
        source=source,
        expectation=read_expectation(fields, output, result, tensors, note),
        entry=entry,
    )
    vars(case)["lowered"] = lowered  # Fills the case's cache: lowering is a third of a large suite's load.
    bench.ignore_rest()
    output.ignore_rest()
    if refused:
        reason = f"no back end multiplies {dtype}; the products take floats and 8-bit integers"
        return Refused(
            name, op, dtype.name, lowered.batch, lowered.m, lowered.n, lowered.k or 0, reason, source
        )
    return case


def _signature(op: str, layouts: dict[str, Any], attrs: Fields, fields: Fields) -> Signature:
    if op == matmul_nbits.NAME:
        given = {key: attrs.need(key, as_integer) for key in matmul_nbits.ATTRIBUTES if attrs.has(key)}
        try:
            return matmul_nbits.signature_of(layouts, given)
        except InputError as error:
            raise fields.error("attrs", str(error)) from None
    return Signature(
        cast(Op, op),
        **layouts,
        trans_a=op == "Gemm" and attrs.get("transA", as_flag, False),
        trans_b=op == "Gemm" and attrs.get("transB", as_flag, False),
        upper=op != "Trilu" or attrs.get("upper", as_flag, True),
    )


def read_tunables(fields: Fields) -> Tunables:
    """The values to sweep under each name. A pin replaces a sweep."""
    space, pins = fields.child("tunableSpace"), fields.child("tunables")
    return {
        **{key: space.need(key, _as_sweep) for key in space},
        **{key: Pin([pins.need(key, _as_setting)]) for key in pins},
    }


def as_op(value: object) -> str:
    # A domain may come first, as in ai.onnx.Gemm.
    name = as_text(value).replace("::", ".").rpartition(".")[2]
    for op in _INPUTS:
        if op.lower() == name.lower():
            return op
    raise InputError(f"unknown operator {shown(value)}; the operators are {', '.join(_INPUTS)}")


def _told_op(tensors: Mapping[str, Tensor], attrs: Fields) -> str:
    if "block_size" in attrs:
        return matmul_nbits.NAME
    layouts = {key.lower(): tensor.layout for key, tensor in tensors.items()}
    factors = [layouts[key] for key in ("a", "b") if key in layouts]
    if not factors and (layouts.keys() & _INPUTS["Trilu"] or "upper" in attrs):
        return "Trilu"
    if layouts.keys() & {"a_zero_point", "b_zero_point"} or any(
        factor.dtype.is_integer and not _is_wide(factor.dtype) for factor in factors
    ):
        return "MatMulInteger"
    plain = len(layouts) == len(factors) and not any(attrs)
    return "MatMul" if plain and any(len(factor.shape) != 2 for factor in factors) else "Gemm"


def _is_wide(dtype: DType) -> bool:
    return dtype.is_integer and dtype.bits >= 32


def _keys_by_role(op: str, inputs: Fields) -> dict[Role | None, str]:
    known = _INPUTS[op]
    keys: dict[Role | None, str] = {}
    for key in inputs:
        if key.lower() not in known:
            raise inputs.error(key, f"{op} has no such input{hint(key, known)}")
        if (first := keys.setdefault(known[key.lower()], key)) != key:
            raise inputs.error(key, f"names the same input as {first!r}; keep one")
    for key, role in known.items():
        if role in ("a", "b", "b_scale") and role not in keys:
            raise inputs.error(key, "missing")
    return keys


def _output(op: str, outputs: Fields, result: Layout) -> tuple[str, Fields]:
    """What expressions call the result, and the file's own description of it, checked against the inputs."""
    name, *others = list(outputs) or [{"Trilu": "output", matmul_nbits.NAME: "yT"}.get(op, "y")]
    if others:
        raise outputs.error(others[0], f"{op} has one output, and {name!r} is that one")
    output = outputs.child(name)
    if (shape := output.get("shape", as_shape, result.shape)) != result.shape:
        raise output.error("shape", f"is {list(shape)}, but the inputs give {list(result.shape)}")
    if (dtype := output.get("dtype", as_dtype, result.dtype)) != result.dtype:
        raise output.error("dtype", f"is {dtype}, but the inputs give {result.dtype}")
    output.has("dist")  # Every output starts poisoned, whatever the file says.
    return name, output


def _diagonal(inputs: Fields, key: str, k: Tensor) -> int:
    if not k.layout.dtype.is_integer or math.prod(k.layout.shape) != 1:
        raise inputs.error(key, f"expected one integer, found {k.layout.dtype} {list(k.layout.shape)}")
    match k.fill:
        case Cycle(values):
            return int(values[0])
        case Linspace(start):
            return int(start)
        case Uniform(low, high, seed):
            return random.Random(seed).randint(int(low), int(high))
        case Normal(scale, mean, seed):
            return round(max(-(2.0**62), min(random.Random(seed).gauss(mean, scale), 2.0**62)))
    # Any value will do, and one drawn from the type's whole range would keep all or nothing.
    return 0


def _metric(fields: Fields, scope: Scope) -> Metric:
    kind = fields.need("type", _as_metric_type)
    amount = fields.need("value", lambda v: evaluate(v, scope) if isinstance(v, str) else as_finite(v))
    if amount < 0:
        raise fields.error("value", f"the work of a run cannot be negative, but it is {amount:g}")
    fields.ignore_rest()
    return Metric("gflops" if kind == "gflops" else "bandwidth", float(amount))


def _as_sweep(value: object) -> tuple[object, ...]:
    if value == []:
        raise InputError("lists no value")
    return tuple(map(_as_setting, value if isinstance(value, list) else [value]))


def _as_setting(value: object) -> object:
    """16, 16.0 and "16" are one setting."""
    try:
        number = as_finite(value)
    except InputError:
        if isinstance(value, (bool, str)):
            return value
        raise
    return int(number) if number == int(number) else number
