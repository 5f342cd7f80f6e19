"""A call's key without its row count, so that a new count finds what was prepared for another.

The rows are all of A's axes but the last. They must lie evenly, in A and in each array that has them.
"""

from collections.abc import Hashable
from math import prod
from typing import Any, NamedTuple

from tilewright.problem.blocks import Blocks
from tilewright.problem.problem import Gemm, Problem
from tilewright.problem.signature import ARGUMENTS, Signature

Shape = tuple[int, ...]


class Rowless(NamedTuple):
    key: Hashable
    axes: Shape  # The extents of those that hold the rows.


def rowless(key: tuple[Any, ...]) -> Rowless | None:
    """`key` has the options, the probes of a, b and out, and then each further role and its probe."""
    options, a, b, out = key[:4]
    if not isinstance(a, tuple) or prod(axes := a[0][:-1]) < 2:
        return None
    parts = [_without(a, axes), "no out" if out is None else _without(out, axes)]
    in_blocks = Blocks in map(type, options)
    for place in range(4, len(key), 2):
        role, part = key[place : place + 2]
        if ARGUMENTS[role].follows == "out" or role == "a_block_scale":
            part = _without(part, axes)
        elif not ((in_blocks or role == "b_block_scale") and isinstance(part, tuple)):
            part = _shared(part, role)
        parts += role, part
    return Rowless((options, b, len(axes), *parts), axes) if all(parts) else None


def grows_by_rows(signature: Signature, problem: Problem) -> bool:
    """Whether every call with the same rowless key is valid too, and is this problem with other rows."""
    a, b = signature.a, signature.b
    if b is None or not isinstance(problem, Gemm) or signature.trans_a or len(b.shape) < 2 or 0 in b.shape:
        return False
    is_shared = signature.blocks is not None or prod(b.shape[-len(a.shape) : -2]) == 1
    if signature.offsets:
        return False
    if (scales := signature.b_block_scale) and prod(scales.shape[:-2]) > 1:
        return False
    return not a.dtype.is_complex and is_shared and problem.m == prod(a.shape[:-1])


def _without(part: Any, axes: Shape) -> Hashable:
    """None where the rows do not lie evenly."""
    if not isinstance(part, tuple):
        return None
    shape, strides = part[:2]
    first = len(shape) - 1 - len(axes)
    if first < 0 or shape[first:-1] != axes:
        return part if prod(shape[max(first, 0) : -1]) == 1 else None
    pitch = reach = None
    for axis in range(len(shape) - 2, first - 1, -1):
        extent, stride = shape[axis], strides[axis]
        if extent > 1:
            if pitch is None:
                pitch = stride
            elif stride != reach:
                return None
            reach = stride * extent
    steps = []
    for axis in range(first):  # Those before the rows are the axes of a stack of weights.
        if shape[axis] > 1:
            if not reach or strides[axis] % reach:
                return None
            steps.append(strides[axis] // reach)
    return "rows", shape[:first], *steps, pitch, shape[-1], strides[-1], *part[2:]


def _shared(part: Any, role: str) -> Hashable:
    """A zero point or a scale that all rows share."""
    is_shared = (
        isinstance(part, tuple) and prod(part[0] if ARGUMENTS[role].follows == "a" else part[0][:-1]) == 1
    )
    return part if is_shared else None
