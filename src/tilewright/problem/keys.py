"""The text that a problem is stored under. It is part of the stored formats, so a key never changes.

What is absent or False is left out, so a new optional argument leaves every stored key valid.
"""

import json
from dataclasses import replace
from typing import Any, get_args

from tilewright.problem.blocks import Blocks
from tilewright.problem.dtypes import DTYPES, DType
from tilewright.problem.epilogue import ARITIES, activation_of, scalars_in
from tilewright.problem.problem import Gemm, Operand, Problem, Trilu
from tilewright.problem.signature import Precision, epilogue_of


def problem_key(problem: Problem) -> str:
    operands = {"x": problem.x, "out": problem.out} if isinstance(problem, Trilu) else problem.operands
    members: dict[str, Any] = {"batch": problem.batch} | {role: _members(x) for role, x in operands.items()}
    if isinstance(problem, Trilu):
        kind, more = "triangle", {"rows": problem.rows, "columns": problem.columns, "upper": problem.upper}
    else:
        kind, more = "product", _settings(problem)
    members |= {name: value for name, value in more.items() if value is not None and value is not False}
    return json.dumps({kind: members}, sort_keys=True, separators=(",", ":"))


def problem_from_key(key: str) -> Problem | None:
    """None for a key that this release could not have written."""
    try:
        ((kind, members),) = json.loads(key).items()
        batch = _counts(*members["batch"])
        operands = {role: _operand(x, len(batch)) for role, x in members.items() if isinstance(x, dict)}
        problem: Problem
        if kind == "triangle":
            rows, columns = _counts(members["rows"], members["columns"])
            problem = Trilu(batch, rows, columns, "upper" in members, **operands)
        else:
            (m, n, k), activation = _counts(*map(members.get, "mnk")), members.get("activation")
            arguments = tuple(members.get("activation_arguments", ()))
            arity = 0 if activation is None else ARITIES[activation]
            if members["precision"] not in get_args(Precision) or len(arguments) != arity:
                return None
            if "b_scale" in operands:
                bits, size = _counts(*members["blocks"])
                operands["b"] = replace(operands["b"], blocks=Blocks(bits, size, k))
            scaled = operands["a"].dtype.is_float or "scales_integers" in members
            epilogue = epilogue_of(_types(operands), scaled, activation, arguments)
            problem = Gemm.of(batch, m, n, k, operands, epilogue, members["precision"], "packed" in members)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        return None
    return problem if problem_key(problem) == key else None


def _settings(gemm: Gemm) -> dict[str, Any]:
    scaled, node = bool(scalars_in(gemm.epilogue)), activation_of(gemm.epilogue)
    activation, arguments = (node.activation, node.arguments) if node else (None, ())
    is_usual = gemm.epilogue == epilogue_of(_types(gemm.operands), scaled, activation, arguments)
    return {name: getattr(gemm, name) for name in ("m", "n", "k", "precision", "packed")} | {
        "blocks": gemm.b.blocks and gemm.b.blocks[:2],
        "activation": activation,
        "activation_arguments": arguments or None,
        "scales_integers": scaled and gemm.is_integer,
        "epilogue": None if is_usual else repr(gemm.epilogue),
    }


def _types(operands: dict[str, Operand]) -> dict[str, DType]:
    return {role: operand.dtype for role, operand in operands.items()}


def _members(operand: Operand) -> dict[str, object]:
    strides = {name: getattr(operand, name) for name in ("batch_strides", "row_stride", "column_stride")}
    strides |= {"covers": operand.covers} if operand.covers != (1, 1) else {}
    return {"dtype": operand.dtype.name, **strides} | ({"aligned": True} if operand.aligned else {})


def _operand(members: dict[str, Any], batch_axes: int) -> Operand:
    *batch, row, column = _counts(*members["batch_strides"], members["row_stride"], members["column_stride"])
    if len(batch) != batch_axes:
        raise ValueError
    rows, columns = _counts(*members.get("covers", (1, 1)))
    if not (rows and columns):
        raise ValueError
    dtype, aligned = DTYPES[members["dtype"]], "aligned" in members
    return Operand(dtype, tuple(batch), row, column, aligned, covers=(rows, columns))


def _counts(*values: Any) -> tuple[int, ...]:
    if not all(type(value) is int and 0 <= value < 2**63 for value in values):
        raise ValueError
    return values
