"""What an export's example calls, on which data, and what it needs to check every element of the result.

Each input repeats a short list of small whole numbers through its memory. Sums are then exact, and one
depends only on where in their lists its row of A and its column of B start. So a check in plain C or
JavaScript takes moments however large the product is.
"""

import random
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tilewright.dispatch.view import numpy_dtype
from tilewright.kernel.exporting import Entry
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.dtypes import HALF_FLOATS
from tilewright.problem.lowering import lower
from tilewright.problem.problem import Gemm, Problem
from tilewright.problem.signature import B_ROLES, BLOCK_SCALES, SUM_SCALES, Role
from tilewright.reference.operators import FUNCTIONS
from tilewright.reference.toolkit import HostToolkit

_PERIODS = (13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61, 67, 71, 73, 79, 83, 89, 97)
REACH = 20  # Beyond it, each activation is ReLU to within rounding.


@dataclass(frozen=True)
class Example:
    entry: Entry

    @cached_property
    def problem(self) -> Problem:
        """Of B as the caller holds it."""
        return lower(replace(self.entry.signature, packed=False)).problem

    @cached_property
    def values(self) -> dict[str, list[int]]:
        """Each input's list. Its length divides no size or stride, so that neighbouring lines differ."""
        tensors, draw = self.entry.tensors, random.Random(0)
        sizes = [size for layout in tensors.values() for size in (*layout.shape, *layout.strides) if size]
        periods = sorted(_PERIODS, key=lambda period: any(size % period == 0 for size in sizes))
        lists = {}
        for (role, layout), period in zip(self.entry.signature.inputs.items(), periods, strict=False):
            signed = layout.dtype.kind not in ("unsigned", "bool")
            # Its sum is small, so that a long K does not overflow float16.
            choices = (
                [0, 1] if layout.dtype.kind == "bool" else [-3, 3, -2, 2, -1, 1] if signed else [1, 2, 3, 5]
            )
            choices = self._choices_in_blocks(role, draw) or choices
            choices = [2] if role in BLOCK_SCALES else choices  # Any other would not factor out of a sum.
            lists[str(role)] = draw.sample((choices * period)[:period], period)
        return lists

    def _choices_in_blocks(self, role: str, draw: random.Random) -> list[int]:
        """Levels lie near the usual zero point, and A loses nothing when it is rounded to int8."""
        if (blocks := self.entry.signature.blocks) is None or role not in ("a", "b", "b_zero"):
            return []
        levels = range(blocks.usual_zero - 2, blocks.usual_zero + 2)
        if self.entry.tensors[role].dtype.is_float:
            return [-2, 2, 0] if role == "a" else list(levels)
        return [sum(draw.choice(levels) << at for at in range(0, 8, blocks.bits)) for _ in _PERIODS]

    @property
    def group_rows(self) -> int:
        """Of each group but the last ones, which get what is left. 0 if there are no groups."""
        offsets = self.entry.signature.offsets
        return ceil_div(self.entry.case.lowered.m, offsets.shape[0]) if offsets else 0

    def stored(self, role: str) -> bytes:
        layout, values = self.entry.tensors[role], np.array(self.values[role])
        if role == "offsets":
            values = (np.arange(layout.span) // max(layout.strides[0], 1) + 1) * self.group_rows
        return values.astype(numpy_dtype(layout.dtype)).tobytes()

    @property
    def axes(self) -> list[dict[str, int]]:
        """The result's, outermost first: each one's extent, and how far every tensor steps along it."""
        problem, given = self.problem, self.problem.operands
        if isinstance(problem, Gemm):
            given |= {role: replace(x, row_stride=0) for role, x in given.items() if role in B_ROLES}
            given["a"] = replace(problem.a, column_stride=0)
        return [
            {"extent": extent} | {role: operand.strides[axis] for role, operand in given.items()}
            for axis, extent in enumerate(problem.extents)
        ]

    @property
    def coding(self) -> dict[str, int]:
        """Of weights in blocks. A zero point has `zeroBits` in its list's elements, or 0 if it is one."""
        blocks, zero = self.entry.signature.blocks, self.entry.signature.b_zero
        assert blocks is not None
        zero_bits = blocks.bits if zero and zero.dtype.is_integer else 0
        usual = 0 if zero else blocks.usual_zero
        return {"bits": blocks.bits, "blockSize": blocks.size, "zeroBits": zero_bits, "usualZero": usual}

    @property
    def activations(self) -> list[float]:
        """Of the whole numbers from -REACH to REACH, since neither language has erf without a library."""
        activation, inputs = self.entry.signature.activation, np.arange(-REACH, REACH + 1.0)
        return [] if activation is None else FUNCTIONS[activation].of(HostToolkit(), inputs).round(9).tolist()

    @property
    def tolerance(self) -> float:
        """Relative to one more than an element's size."""
        out = self.entry.tensors["out"].dtype
        is_coarse = out in HALF_FLOATS or self.entry.signature.precision in ("int8", "fp8")
        return 0 if not out.is_float else 1e-2 if is_coarse else 1e-5


def formula(roles: Container[Role], tensor: str, activated: str) -> str:
    """The result in terms of `sum`, as C, JavaScript and Python all spell it, with alpha and beta of 1.

    `tensor` has a blank for a role, and `activated` for the activation's input.
    """

    def times(term: str, *factors: Role) -> str:
        return " * ".join([term, *(tensor.format(role) for role in factors if role in roles)])

    terms = [times("sum", *BLOCK_SCALES, "b_scale", *SUM_SCALES)]
    terms += [times(tensor.format("bias"), "scale_c")] * ("bias" in roles)
    terms += [tensor.format("bias_vector")] * ("bias_vector" in roles)
    result = times(activated.format(" + ".join(terms)), "scale_out")
    return f"{result} + {tensor.format('residual')}" if "residual" in roles else result


def examples_of(entries: Sequence[Entry]) -> list[Example]:
    """The smallest call of each kind. Those with a packed B come first."""

    def kind(entry: Entry) -> tuple[object, ...]:
        return (
            entry.signature.operator,
            entry.signature.packed,
            entry.signature.has_float8,
            *entry.further_inputs,
        )

    largest_first = sorted(entries, key=lambda entry: -entry.problem.flops - entry.case.bytes_moved)
    smallest = {kind(entry): entry for entry in largest_first}
    chosen = sorted(smallest.values(), key=lambda entry: (not entry.signature.packed, entries.index(entry)))
    return list(map(Example, chosen))
