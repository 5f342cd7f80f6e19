"""An operator call as ONNX sees it, without its values."""

from dataclasses import dataclass
from math import prod
from typing import Literal, Self

from tilewright.problem.dtypes import DType

Op = Literal["Gemm", "MatMul", "MatMulInteger", "Trilu"]
Precision = Literal["full", "tf32"]
Activation = Literal["relu", "gelu", "gelu_tanh"]
Role = Literal["a", "b", "bias", "a_zero", "b_zero"]

ALIGNMENT = 16


@dataclass(frozen=True, slots=True)
class Layout:
    """Where a tensor's elements lie. Strides count elements, and are never negative."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    aligned: bool = True  # The first element's address is a multiple of ALIGNMENT bytes.

    @classmethod
    def dense(cls, dtype: DType, shape: tuple[int, ...]) -> Self:
        strides = tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(dtype, shape, strides)

    @property
    def span(self) -> int:
        """Elements from the first to just past the last."""
        if 0 in self.shape:
            return 0
        return 1 + sum((extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True))


@dataclass(frozen=True, slots=True)
class Signature:
    """Trilu's input is `a`. With no `out`, the result is dense.

    An `extended` Gemm goes beyond ONNX: B may be a batch, 8-bit integers give int32, `out` may be float32
    for 16-bit inputs, and an activation may follow. Its bias has the type of the result.
    """

    op: Op
    a: Layout
    b: Layout | None = None
    bias: Layout | None = None
    a_zero: Layout | None = None
    b_zero: Layout | None = None
    out: Layout | None = None
    trans_a: bool = False
    trans_b: bool = False
    upper: bool = True
    precision: Precision = "full"
    packed: bool = False  # B goes through `pack` beforehand, so its strides do not matter.
    extended: bool = False
    activation: Activation | None = None

    @property
    def is_integer(self) -> bool:
        return self.op != "Trilu" and self.a.dtype.kind != "float"

    @property
    def inputs(self) -> dict[Role, Layout]:
        roles: tuple[Role, ...] = ("a", "b", "bias", "a_zero", "b_zero")
        return {role: layout for role in roles if (layout := getattr(self, role)) is not None}
