"""A batch that shares one factor, seen as one product: the other factor's matrices lie end to end.

Tiles then run on from one matrix into the next, and only the last of them all is partly empty.
"""

from dataclasses import replace
from typing import TypeVar

from tilewright.backends.cuda.codegen.factors import Factor, Factors, Lines
from tilewright.problem.problem import Operand

StridedT = TypeVar("StridedT", Lines, Operand)


def joinable_axis(factors: Factors) -> str | None:
    """The output's axis along which the last batch axis can be laid: row, column or None."""
    if not factors.batch or factors.is_integer:
        return None
    shared = [not factor.data.batch_strides[-1] for factor in (factors.left, factors.right)]
    if shared[0] == shared[1]:
        return None
    axis = "column" if shared[0] else "row"
    # Kernels take an addend with no stride along an axis to be constant along it.
    if any(x.batch_strides[-1] and not _stride_along(x, axis) for _, x in factors.addends):
        return None
    return axis


def joined(factors: Factors) -> Factors:
    axis = joinable_axis(factors)
    assert axis is not None
    side, own = ("b", factors.right) if axis == "column" else ("a", factors.left)
    # Each operand's strides from matrix to matrix, and from line to line. Notes are always dense.
    strides = {f"{side}_line": (own.data.batch_strides[-1], own.data.line_stride)}
    for name, operand in factors.output_operands.items():
        strides[f"{name}_{axis}"] = (operand.batch_strides[-1], _stride_along(operand, axis))

    def shortened(factor: Factor) -> Factor:
        lines = factor.lines * (factors.batch[-1] if factor is own else 1)
        return replace(
            factor, lines=lines, data=_unbatched(factor.data), notes=factor.notes and _unbatched(factor.notes)
        )

    return replace(
        factors,
        batch=factors.batch[:-1],
        left=shortened(factors.left),
        right=shortened(factors.right),
        out=_unbatched(factors.out),
        addends=tuple((role, _unbatched(x)) for role, x in factors.addends),
        run=own.lines,
        jumps=tuple((name, jump) for name, (jump, step) in strides.items() if jump != own.lines * step),
    )


def _stride_along(operand: Operand, axis: str) -> int:
    return operand.column_stride if axis == "column" else operand.row_stride


def _unbatched(strided: StridedT) -> StridedT:
    return replace(strided, batch_strides=strided.batch_strides[:-1])
