"""The arithmetic of a file's metrics. Python's parser reads it; nothing is ever executed."""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from tilewright.formats.fields import as_finite, as_integer, as_text, shown
from tilewright.formats.spelling import hint
from tilewright.problem.dtypes import dtype_named
from tilewright.problem.errors import InputError

MAX_LENGTH = 2000
MAX_DEPTH = 100

Scope = Mapping[str, Mapping[str, object]]  # `args.M` is scope["args"]["M"].


def evaluate(expression: str, scope: Scope) -> float:
    if len(expression) > MAX_LENGTH:
        raise InputError(f"the expression is longer than the limit of {MAX_LENGTH} characters")
    try:
        return _number(_value(_parsed(expression), scope))
    except ZeroDivisionError:
        raise InputError(f"{shown(expression)} divides by zero") from None
    except OverflowError:
        raise InputError(f"{shown(expression)} overflows") from None


@lru_cache(maxsize=256)
def _parsed(expression: str) -> ast.expr:
    too_deep = InputError(f"the expression nests deeper than the limit of {MAX_DEPTH} levels")
    try:
        with warnings.catch_warnings(action="ignore"):
            # Python would take the rest of the line for a comment, and give a wrong value in silence.
            tree = ast.parse(" ".join(expression.replace("#", "?").split()), mode="eval").body
    except (SyntaxError, ValueError):
        raise InputError(f"{shown(expression)} is not an arithmetic expression") from None
    except (RecursionError, MemoryError):
        raise too_deep from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise too_deep
    return tree


def _value(node: ast.expr, scope: Scope) -> object:
    match node:
        case ast.Constant(value=int() | float() | str() as constant):
            return constant
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_number(_value(left, scope)), _number(_value(right, scope)))
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _number(_value(operand, scope)) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.Attribute(ast.Name(group), name):
            if name not in (members := _look_up(group, scope, "name")):
                known = [f"{group}.{member}" for member in members]
                raise InputError(f"{group}.{name} is not defined{hint(f'{group}.{name}', known)}")
            return members[name]
        case ast.Subscript(shape, axis):
            return _dim(_value(shape, scope), _value(axis, scope))
        case ast.Call(ast.Name(name), arguments, []):
            count, function = _look_up(name, _FUNCTIONS, "function")
            if not arguments or count not in (None, len(arguments)):
                raise InputError(f"{name} takes {count or '1 or more'} argument{'s' * (count != 1)}")
            return function(*(_value(argument, scope) for argument in arguments))
        case ast.Name(name):
            known = [f"{group}.{name}" for group, members in scope.items() if name in members]
            raise InputError(f"{name} is not defined" + (f"; did you mean {known[0]!r}?" if known else ""))
    raise InputError(f"{shown(ast.unparse(node))} is not allowed in an expression")


def _look_up(name: str, known: Mapping[str, Any], what: str) -> Any:
    if name not in known:
        raise InputError(f"unknown {what} {name!r}{hint(name, known)}")
    return known[name]


def _number(value: object) -> float:
    # Floats bound the time and memory of every step, which Python's integers would not.
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return float(value)
    if isinstance(value, float) and math.isinf(value):
        raise OverflowError
    if isinstance(value, tuple):
        raise InputError("a shape is not a number; use numel, dim or rank")
    return float(as_finite(value))


def _shape(value: object) -> list[float]:
    if not isinstance(value, (tuple, list)):
        raise InputError(f"expected a shape, found {shown(value)}")
    return [_number(extent) for extent in value]


def _dim(shape: object, axis: object) -> float:
    extents, index = _shape(shape), as_integer(_number(axis))
    if not -len(extents) <= index < len(extents):
        raise InputError(f"a shape of rank {len(extents)} has no axis {index}")
    return extents[index]


def _power(base: float, exponent: float) -> float:
    result = base**exponent
    if isinstance(result, complex):
        raise InputError(f"{base:g} to the power {exponent:g} is not a real number")
    return float(result)


_OPERATORS: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
}

# The number of arguments (None for any), and the function.
_FUNCTIONS: dict[str, tuple[int | None, Callable[..., float]]] = {
    "numel": (1, lambda shape: math.prod(_shape(shape))),
    "rank": (1, lambda shape: len(_shape(shape))),
    "dim": (2, _dim),
    "ceilDiv": (2, lambda dividend, divisor: math.ceil(_number(dividend) / _number(divisor))),
    "pow2ceil": (1, lambda value: 1 << max(math.ceil(_number(value)) - 1, 0).bit_length()),
    "min": (None, lambda *values: min(map(_number, values))),
    "max": (None, lambda *values: max(map(_number, values))),
    "dtypeBytes": (1, lambda name: dtype_named(as_text(name)).size),
}
