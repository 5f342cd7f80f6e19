"""An operator call as ONNX sees it, without its values, and the one list of its arguments."""

from collections.abc import Container
from dataclasses import dataclass
from math import prod
from typing import Literal, NamedTuple, Self

from tilewright.problem.dtypes import DType
from tilewright.problem.epilogue import Activated, Add, Expr, Scaled, Sums, Tensor

Op = Literal["Gemm", "MatMul", "MatMulInteger", "Trilu"]
Precision = Literal["full", "tf32"]
Role = str  # A key of ARGUMENTS.

ALIGNMENT = 16


class Argument(NamedTuple):
    spoken: str  # As the functions and their messages name it.
    follows: str  # The operand whose type it has: a, b or out.
    part: str | None = None  # The field of that operand that it is, if it is one.


# Every tensor that a call may read, by role. Launches, test data, exports and stored calls all go by this.
ARGUMENTS = {
    "a": Argument("a", "a"),
    "b": Argument("b", "b"),
    "bias": Argument("c", "out"),
    "a_zero": Argument("a_zero_point", "a", "zero_point"),
    "b_zero": Argument("b_zero_point", "b", "zero_point"),
    "residual": Argument("residual", "out"),
}
# Those of each ONNX operator, in its order.
ONNX_INPUTS: dict[Op, tuple[Role, ...]] = {
    "Gemm": ("a", "b", "bias"),
    "MatMul": ("a", "b"),
    "MatMulInteger": ("a", "b", "a_zero", "b_zero"),
    "Trilu": ("a",),
}
# Those that an epilogue reads.
ADDENDS = tuple(role for role, argument in ARGUMENTS.items() if argument.follows == "out")


def epilogue_of(roles: Container[Role], scaled: bool, activation: str | None) -> Expr:
    tree: Expr = Scaled("alpha", Sums()) if scaled else Sums()
    tree = Add(tree, Scaled("beta", Tensor("bias"))) if "bias" in roles else tree
    tree = Activated(activation, tree) if activation else tree
    return Add(tree, Tensor("residual")) if "residual" in roles else tree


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
    def is_dense(self) -> bool:
        axes = zip(self.shape, self.strides, self.dense(self.dtype, self.shape).strides, strict=True)
        return all(extent == 1 or own == dense for extent, own, dense in axes)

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
    for 16-bit inputs, and an activation and a residual may follow. What is added has the type of the result.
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
    activation: str | None = None
    residual: Layout | None = None

    @property
    def is_integer(self) -> bool:
        return self.op != "Trilu" and self.a.dtype.is_integer

    @property
    def inputs(self) -> dict[Role, Layout]:
        return {role: layout for role in ARGUMENTS if (layout := getattr(self, role)) is not None}

    @property
    def late_addends(self) -> list[Role]:
        """Those that are added as they are, after the activation."""
        return [role for role in ADDENDS if role != "bias" and role in self.inputs]

    @property
    def epilogue(self) -> Expr:
        """Integers are scaled only in an extended Gemm, by whole numbers that wrap round as int32 does."""
        return epilogue_of(self.inputs, self.extended or not self.is_integer, self.activation)
