"""The record that every reader fills: one product, as its file names it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilewright.formats.fields import as_integer
from tilewright.problem.dtypes import dtype_named
from tilewright.problem.errors import InputError, at

Shape = tuple[int, ...]

RUN_TOGETHER = "it holds several calls; give each a line"
_LARGEST = 2**63 - 1
# What is left of a library's spelling without its mark for real numbers.
_TYPES = {
    **{"s": "f32", "d": "f64", "h": "f16", "32f": "f32", "64f": "f64", "16f": "f16", "16bf": "bf16"},
    **{"8i": "s8", "8u": "u8", "32i": "s32", "tf32": "f32", "xf32": "f32"},
    **dict.fromkeys(("c", "f32_c", "c_32f", "c10::complex<float>"), "complex64"),
    **dict.fromkeys(("z", "f64_c", "c_64f", "c10::complex<double>"), "complex128"),
}


class Tensor(NamedTuple):
    """With its transpose applied, so that A is [..., M, K] however it is stored."""

    type: str
    shape: Shape
    strides: Shape
    transposed: bool = False

    def swapped(self) -> "Tensor":
        """The same memory with rows for columns."""
        shape, strides = ((*axes[:-2], axes[-1], axes[-2]) for axes in (self.shape, self.strides))
        return Tensor(self.type, shape, strides, self.transposed)


@dataclass(frozen=True, slots=True)
class Call:
    """out = activation(alpha·a·b + beta·c + bias)"""

    a: Tensor
    b: Tensor
    out: Tensor
    column_major: bool = False
    c: Tensor | None = None
    bias: Tensor | None = None
    alpha: float = 1.0
    beta: float = 1.0
    activation: str | None = None
    tf32: bool = False
    label: str = ""
    extras: tuple[str, ...] = ()  # Work round the product that it can run without.
    lacks: str | None = None  # What it cannot run without.


class Matrix(NamedTuple):
    """How BLAS describes an operand. What is not given is dense."""

    type: str
    transposed: bool = False
    leading: int = 0
    stride: int | None = None
    column_major: bool = True

    def tensor(self, batch: int, rows: int, columns: int) -> Tensor:
        by_column = self.column_major != self.transposed
        length, lines = (rows, columns) if by_column else (columns, rows)
        leading = max(self.leading, length)  # The libraries' clients raise one that is too small.
        shape, strides = (rows, columns), (1, leading) if by_column else (leading, 1)
        if batch == 1:
            return Tensor(type_named(self.type), shape, strides, self.transposed)
        stride = leading * lines if self.stride is None else self.stride
        return Tensor(type_named(self.type), (batch, *shape), (stride, *strides), self.transposed)


def blas_call(
    sizes: Shape,
    a: Matrix,
    b: Matrix,
    out: Matrix,
    c: Matrix | None = None,
    *,
    beta: float = 0.0,
    bias: str | None = None,
    **rest: Any,
) -> Call:
    """`sizes` is the batch, M, N and K. `bias` is the type of a vector along the result's fastest axis."""
    batch, m, n, k = sizes
    vector = Matrix(bias or "", column_major=out.column_major)
    return Call(
        *(a.tensor(batch, m, k), b.tensor(batch, k, n), out.tensor(batch, m, n), out.column_major),
        c=(c or out).tensor(batch, m, n) if beta else None,
        bias=vector.tensor(1, *((m, 1) if out.column_major else (1, n))) if bias else None,
        beta=beta or 1.0,
        **rest,
    )


def type_named(spelling: str) -> str:
    """Our name for it, or else the file's."""
    plain = re.sub(r"^(?:r_|torch\.)|_r$", "", spelling.strip().lower())
    with suppress(InputError):
        return dtype_named(_TYPES.get(plain, plain)).name
    return plain


def as_size(value: object) -> int:
    if not 0 <= (size := as_integer(value)) <= _LARGEST:
        raise InputError(f"expected a size from 0 to 2⁶³, found {size}")
    return size


def size_in(fields: Mapping[str, str], name: str, default: int | None = None) -> int:
    if name not in fields and default is None:
        raise InputError(f"{name} is missing")
    with at(name):
        return as_size(fields.get(name, default))


def is_transposed(letter: str) -> bool:
    """The conjugate transpose of real numbers is their transpose."""
    if (plain := letter.upper().removeprefix("OP_")) not in ("N", "T", "C"):
        raise InputError(f"a transpose is N, T or C, not {letter!r}")
    return plain != "N"
