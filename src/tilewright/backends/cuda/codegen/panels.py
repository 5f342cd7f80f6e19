"""A product whose prepared factors would take too much memory, as parts that use one workspace in turn."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from tilewright.backends.cuda.codegen.preparation import Preparation
from tilewright.backends.cuda.codegen.program import Argument, Launch, Pointer, Program, TensorMap
from tilewright.kernel.sizes import round_up
from tilewright.problem.problem import Gemm
from tilewright.problem.signature import B_ROLES

MOST_PREPARED_BYTES = 520 << 20  # Half a GiB of lines, and their notes.
_LINES = 256  # Parts begin at whole tiles, which keeps addresses aligned too.
_MATRICES = 16

Offsets = Mapping[Any, int]  # In bytes, by role.


def in_panels(
    problem: Gemm, preparation: Callable[[Gemm], Preparation], program: Callable[[Gemm], Program]
) -> Program:
    def prepared_bytes(part: Gemm) -> int:
        return preparation(part).workspace_bytes

    # Groups and blocks of scales are counted from the first row and column, so such a product stays whole.
    if prepared_bytes(problem) > MOST_PREPARED_BYTES and not (problem.scale_depth or problem.is_grouped):
        halves = min(_halvings(problem), key=lambda own: prepared_bytes(own[0]), default=None)
        # Each half prepares the other factor again, which only a real saving is worth.
        if halves and 10 * prepared_bytes(halves[0]) < 9 * prepared_bytes(problem):
            first, second = (in_panels(half, preparation, program) for half in halves[:2])
            launches = (*first.launches, *(_moved(launch, halves[2]) for launch in second.launches))
            return Program(launches, max(first.workspace_bytes, second.workspace_bytes))
    return program(problem)


def _halvings(problem: Gemm) -> Iterator[tuple[Gemm, Gemm, Offsets]]:
    """With where the second half lies. A packed B has one layout for all of it, and so stays whole."""
    operands = problem.operands
    if problem.m >= 4 * _LINES:
        cut = round_up(problem.m // 2, _LINES)
        offsets = {role: cut * x.row_stride * x.dtype.size for role, x in problem.by_row.items()}
        yield replace(problem, m=cut), replace(problem, m=problem.m - cut), offsets
    if problem.n >= 4 * _LINES and not problem.packed:
        cut = round_up(problem.n // 2, _LINES)
        by_column = (*B_ROLES, *problem.output_operands)
        offsets = {
            role: cut * x.column_stride * x.dtype.size for role, x in operands.items() if role in by_column
        }
        yield replace(problem, n=cut), replace(problem, n=problem.n - cut), offsets
    for axis, extent in enumerate(problem.batch):
        if extent >= 4 * _MATRICES and not (problem.packed and problem.b.batch_strides[axis]):
            cut, before, after = (
                round_up(extent // 2, _MATRICES),
                problem.batch[:axis],
                problem.batch[axis + 1 :],
            )
            offsets = {role: cut * x.batch_strides[axis] * x.dtype.size for role, x in operands.items()}
            first, second = (replace(problem, batch=(*before, own, *after)) for own in (cut, extent - cut))
            yield first, second, offsets


def _moved(launch: Launch, offsets: Offsets) -> Launch:
    def moved(pointer: Pointer) -> Pointer:
        return replace(pointer, byte_offset=pointer.byte_offset + offsets.get(pointer.buffer, 0))

    def moved_argument(argument: Argument) -> Argument:
        if isinstance(argument, TensorMap):
            return replace(argument, start=moved(argument.start))
        return moved(argument) if isinstance(argument, Pointer) else argument

    return replace(launch, arguments={name: moved_argument(x) for name, x in launch.arguments.items()})
