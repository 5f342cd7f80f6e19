"""An operator call as ONNX sees it, without its values, and the one list of its arguments."""

from collections.abc import Mapping
from ctypes import c_float
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Literal, NamedTuple, Self

from tilewright.problem.blocks import Blocks
from tilewright.problem.dtypes import FLOAT8, FLOAT32, HALF_FLOATS, INT32, DType
from tilewright.problem.epilogue import (
    ACTIVATIONS,
    PIECEWISE_LINEAR,
    Activated,
    Add,
    Expr,
    Floated,
    Multiply,
    Scaled,
    Sums,
    Tensor,
    is_floated,
)

Op = Literal["Gemm", "MatMul", "MatMulInteger", "Trilu"]
# What a kernel may do for speed: cut float32 to TF32, round A to int8 in the blocks of a quantised B, or sum
# 8-bit floats in fewer bits.
# An invariant one may not even choose the order of its sums by M, so a row's bits never depend on the others.
Precision = Literal["full", "tf32", "int8", "fp8", "invariant"]
LOWER_PRECISIONS = ("tf32", "int8", "fp8")
Role = str  # A key of ARGUMENTS.

ALIGNMENT = 16
# Some of a signature's `rare_parts`.
COMPLEX_FACTORS, QUANTISED_WEIGHTS, GROUPS = "complex factors", "quantised weights", "groups"
FLOATS_FROM_BYTES, FLOAT8_FACTORS = "a float result from 8-bit integers", "8-bit floats"


class Argument(NamedTuple):
    spoken: str  # As the functions and their messages name it.
    follows: str  # a, b or out. It has that operand's type, unless it is a scale or FREELY_TYPED.
    part: str | None = None  # The field of that operand that it is, if it is one.


# The epilogue's tensors that have a type of their own. The first three multiply the sums.
SUM_SCALES = ("scale_a", "scale_b", "scale_vector")
FREELY_TYPED = (*SUM_SCALES, "scale_c", "bias_vector", "scale_out")
BLOCK_SCALES = ("a_block_scale", "b_block_scale")
# Every tensor that a call may read, by role. Launches, test data, exports and stored calls all go by this.
ARGUMENTS = {
    "a": Argument("a", "a"),
    "b": Argument("b", "b"),
    "bias": Argument("c", "out"),
    "a_zero": Argument("a_zero_point", "a", "zero_point"),
    "b_zero": Argument("b_zero_point", "b", "zero_point"),
    "residual": Argument("residual", "out"),
    **{role: Argument(role, "out") for role in FREELY_TYPED},
    "b_scale": Argument("b_scale", "b", "scale"),
    **{role: Argument(role, role[0], "block_scale") for role in BLOCK_SCALES},
    "offsets": Argument("offsets", "b", "offsets"),
}
# Those of each ONNX operator, in its order.
ONNX_INPUTS: dict[Op, tuple[Role, ...]] = {
    "Gemm": ("a", "b", "bias"),
    "MatMul": ("a", "b"),
    "MatMulInteger": ("a", "b", "a_zero", "b_zero"),
    "Trilu": ("a",),
}
# Those of ONNX Runtime's MatMulIntegerToFloat.
SCALED_INPUTS = ("a", "b", "scale_a", "scale_b", "a_zero", "b_zero", "bias")
B_ROLES = tuple(role for role, argument in ARGUMENTS.items() if argument.follows == "b")
# Those that an epilogue reads.
ADDENDS = tuple(role for role, argument in ARGUMENTS.items() if argument.follows == "out")


def epilogue_of(
    types: Mapping[Role, DType], scaled: bool, activation: str | None, arguments: tuple[float, ...] = ()
) -> Expr:
    """`types` are those of the call's tensors. An integer product stays in int32 if all that follows can."""

    def times(x: Expr, *roles: Role) -> Expr:
        return reduce(Multiply, [Tensor(role) for role in roles if role in types], x)

    def plus(x: Expr, role: Role) -> Expr:
        return Add(x, Tensor(role)) if role in types else x

    whole = (
        types["a"].is_integer
        and all(types.get(role, INT32) == INT32 for role in ("out", *ADDENDS))
        and activation in (None, *PIECEWISE_LINEAR)
        and all(value % 1 == 0 for value in arguments)
    )
    if whole and activation == "relu":  # The rules for it are written for floats, and their NaN.
        activation, arguments = "leaky_relu", (0,)
    arguments = tuple(int(value) if whole else c_float(value).value for value in arguments)
    tree: Expr = Floated(Sums()) if types["a"].is_integer and not whole else Sums()
    tree = times(Scaled("alpha", tree) if scaled else tree, *SUM_SCALES)
    tree = Add(tree, Scaled("beta", times(Tensor("bias"), "scale_c"))) if "bias" in types else tree
    tree = plus(tree, "bias_vector")
    tree = Activated(activation, tree, arguments) if activation else tree
    return plus(times(tree, "scale_out"), "residual")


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

    An `extended` Gemm goes beyond ONNX: B may be a batch, 8-bit integers may be multiplied, either factor
    may hold 8-bit floats, `out` may have another type, and the result is

        scale_out·activation(alpha·A·B·scale_a·scale_b·scale_vector + beta·bias·scale_c + bias_vector)
        + residual

    Each of those tensors broadcasts to the result. `bias` and `residual` have its type. From float32, an int8
    result is rounded to even and an int32 one towards zero. Both saturate, as 8-bit floats do.

    With `b_scale`, A holds floats and B is quantised: it stands for (b − b_zero)·b_scale. With `blocks`, the
    three are dense and in the shapes of MatMulNBits. Otherwise B holds bytes, and a column has one scale.

    A factor of 8-bit floats may have a `block_scale`, which is a matrix of its blocks with any transpose
    applied. A block's sides are powers of two, and those at the edges may be cut short.

    With `offsets`, each matrix of B multiplies one group of A's rows, which ends at its offset. Rows after
    the last group give zeros.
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
    activation_arguments: tuple[float, ...] = ()
    scale_a: Layout | None = None
    scale_b: Layout | None = None
    scale_vector: Layout | None = None
    scale_c: Layout | None = None
    bias_vector: Layout | None = None
    scale_out: Layout | None = None
    conjugate_a: bool = False
    conjugate_b: bool = False
    b_scale: Layout | None = None
    blocks: Blocks | None = None
    out_dtype: DType | None = None  # Of an extended Gemm, whether or not it is given an `out`.
    a_block_scale: Layout | None = None
    b_block_scale: Layout | None = None
    offsets: Layout | None = None

    @property
    def operator(self) -> str:
        """As a user knows it."""
        return "MatMulNBits" if self.blocks else self.op

    @property
    def b_type(self) -> str | None:
        """As a user knows it."""
        return f"int{self.blocks.bits}" if self.blocks else self.b.dtype.name if self.b else None

    @property
    def factor_types(self) -> str:
        return "×".join(dict.fromkeys(filter(None, (self.a.dtype.name, self.b_type))))

    @property
    def has_float8(self) -> bool:
        return self.b is not None and (self.a.dtype in FLOAT8 or self.b.dtype in FLOAT8)

    @property
    def is_all_float8(self) -> bool:
        return self.b is not None and self.a.dtype in FLOAT8 and self.b.dtype in FLOAT8

    @property
    def is_integer(self) -> bool:
        """Whether it is a product that is computed in integers throughout."""
        return self.op != "Trilu" and self.a.dtype.is_integer and not is_floated(self.epilogue)

    @property
    def inputs(self) -> dict[Role, Layout]:
        return {role: layout for role in ARGUMENTS if (layout := getattr(self, role)) is not None}

    @property
    def late_addends(self) -> list[Role]:
        """Those that are added as they are, after the activation."""
        return [] if self.residual is None else ["residual"]

    @property
    def rare_parts(self) -> list[str]:
        """What ONNX's operators lack, by name. Peers and exports have few of them."""
        dtype, result = self.a.dtype, self.out.dtype if self.out else self.out_dtype
        usual = (
            (None, INT32)
            if dtype.is_integer
            else (None, FLOAT32, *(HALF_FLOATS if dtype in FLOAT8 else [dtype]))
        )
        gives_floats = dtype.is_integer and result is not None and result.is_float
        other_result = FLOATS_FROM_BYTES if gives_floats else f"a result of {result} from {dtype}"
        is_spelled = self.activation is None or (self.activation in ACTIVATIONS and dtype.is_float)
        return [
            *(role for role in (*FREELY_TYPED, *BLOCK_SCALES) if role in self.inputs),
            *[COMPLEX_FACTORS] * (self.op != "Trilu" and dtype.is_complex),
            *[GROUPS] * (self.offsets is not None),
            *[FLOAT8_FACTORS] * self.has_float8,
            *[QUANTISED_WEIGHTS] * (self.b_scale is not None),
            *[f"{self.activation} of {dtype}"] * (not is_spelled),
            *[other_result] * (self.op != "Trilu" and result not in usual),
        ]

    @property
    def epilogue(self) -> Expr:
        """Integers are scaled only in an extended Gemm, by whole numbers that wrap round as int32 does."""
        types = {role: x.dtype for role, x in {**self.inputs, "out": self.out}.items() if x}
        scaled = self.extended or not self.a.dtype.is_integer
        return epilogue_of(types, scaled, self.activation, self.activation_arguments)
