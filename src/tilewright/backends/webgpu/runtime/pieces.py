"""Cutting a problem until every operand fits one binding.

A problem that fits is one piece, in the caller's layout. Otherwise the result's axes are cut, and each
piece's operands get dense buffers of their own. K is never cut, so no sum is rounded twice.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from math import prod

from tilewright.kernel.sizes import ceil_div, round_up
from tilewright.problem.errors import UnsupportedError
from tilewright.problem.problem import Gemm, Operand, Problem, Trilu
from tilewright.problem.signature import B_ROLES

Shape = tuple[int, ...]

_CUT_MULTIPLE = 256  # Long axes are cut between tiles.


@dataclass(frozen=True, slots=True)
class Region:
    """Where an operand's distinct elements lie. Strides and the offset count elements of `size` bytes."""

    size: int
    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def span_bytes(self) -> int:
        if 0 in self.shape:
            return 0
        return self.size * (1 + sum((e - 1) * s for e, s in zip(self.shape, self.strides, strict=True)))

    @property
    def is_dense(self) -> bool:
        return self.span_bytes == self.size * prod(self.shape)


@dataclass(frozen=True)
class Piece:
    problem: Problem
    origin: Shape  # In the result, along its batch axes, rows and columns.
    on_host: dict[str, Region]  # By role.
    on_device: dict[str, Region]
    is_whole: bool = False


@lru_cache(maxsize=256)
def pieces_of(problem: Problem, binding_bytes: int) -> tuple[Piece, ...]:
    extents, whole = problem.extents, _regions(problem)
    if all(region.span_bytes <= binding_bytes for region in whole.values()):
        return (Piece(problem, (0,) * len(extents), whole, whole, is_whole=True),)
    steps = _steps(problem, binding_bytes)
    origins = product(*(range(0, extent, step) for extent, step in zip(extents, steps, strict=True)))
    return tuple(_piece(problem, origin, steps) for origin in origins)


@lru_cache(maxsize=256)
def distinct_problems(problem: Problem, binding_bytes: int) -> tuple[Problem, ...]:
    """The largest comes first."""
    return tuple(dict.fromkeys(piece.problem for piece in pieces_of(problem, binding_bytes)))


def _piece(problem: Problem, origin: Shape, steps: Shape) -> Piece:
    sizes = tuple(min(s, e - o) for s, e, o in zip(steps, problem.extents, origin, strict=True))
    part = _resized(problem, sizes)
    on_device, on_host = _regions(part), {}
    for role, operand in problem.operands.items():
        start = _along_operand(problem, role, origin, 0)
        offset = sum(index * stride for index, stride in zip(start, operand.strides, strict=True))
        on_host[role] = replace(on_device[role], strides=operand.strides, offset=offset)
    return Piece(part, origin, on_host, on_device)


def _steps(problem: Problem, binding_bytes: int) -> Shape:
    steps = list(problem.extents)
    while True:
        regions = _regions(_resized(problem, tuple(steps)))
        role, region = max(regions.items(), key=lambda entry: entry[1].span_bytes)
        if region.span_bytes <= binding_bytes:
            return tuple(steps)
        own = _along_operand(problem, role, tuple(range(len(steps))), -1)
        axes = [axis for axis, extent in zip(own, region.shape, strict=True) if axis >= 0 and extent > 1]
        if not axes:
            raise UnsupportedError(
                f"one line of {role} takes {region.span_bytes} bytes along K, "
                f"and a binding of this adapter holds {binding_bytes}"
            )
        # Whole matrices stay whole for as long as there are batches to cut.
        axis = axes[0] if axes[0] < len(steps) - 2 else max(axes, key=lambda axis: steps[axis])
        half = ceil_div(steps[axis], 2)
        steps[axis] = round_up(half, _CUT_MULTIPLE) if half > _CUT_MULTIPLE else half


def _resized(problem: Problem, sizes: Shape) -> Problem:
    *batch, rows, columns = sizes
    dense = {
        role: _dense(operand, _along_operand(problem, role, sizes), keep_order=isinstance(problem, Gemm))
        for role, operand in problem.operands.items()
    }
    if isinstance(problem, Trilu):
        return Trilu(tuple(batch), rows, columns, problem.upper, dense["a"], dense["out"])
    p = problem
    return Gemm.of(tuple(batch), rows, columns, p.k, dense, p.epilogue, p.precision, p.packed)


def _dense(operand: Operand, shape: Shape, *, keep_order: bool) -> Operand:
    order = list(range(len(shape)))
    if keep_order and 0 < operand.row_stride < operand.column_stride:
        order[-2:] = order[-1], order[-2]
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        if operand.strides[axis] and shape[axis] > 1:
            strides[axis], step = step, step * shape[axis]
    return Operand(operand.dtype, tuple(strides[:-2]), strides[-2], strides[-1], blocks=operand.blocks)


def _regions(problem: Problem) -> dict[str, Region]:
    regions = {}
    for role, operand in problem.operands.items():
        axes = zip(_along_operand(problem, role, problem.extents), operand.strides, strict=True)
        shape = tuple(extent if stride else min(extent, 1) for extent, stride in axes)
        regions[role] = Region(operand.dtype.size, shape, operand.strides)
    return regions


def _along_operand(problem: Problem, role: str, values: Shape, along_k: int | None = None) -> Shape:
    """From one value for each axis of the result to one for each axis of an operand. K's own is its size."""
    if isinstance(problem, Trilu):
        return values
    *batch, row, column = values
    if role in B_ROLES:
        return (*batch, problem.stored_depth(role) if along_k is None else along_k, column)
    return (*batch, row, column if role != "a" else problem.k if along_k is None else along_k)
