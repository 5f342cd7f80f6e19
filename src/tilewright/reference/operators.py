"""The operators as ONNX defines them. Nothing here is shared with lowering or with the kernels."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilewright.kernel.calling import Array
from tilewright.problem.dtypes import FLOAT8, FLOAT32, FLOAT64, INT32
from tilewright.problem.epilogue import Visitor
from tilewright.problem.signature import Layout, Role, Signature
from tilewright.reference.dequantising import block_scales, weights_in_blocks
from tilewright.reference.toolkit import Toolkit, word_size

Inputs = Mapping[Role, Array]


def output_layout(signature: Signature) -> Layout:
    a, b = signature.a, signature.b
    if signature.out is not None:
        return signature.out
    if b is None:
        return Layout.dense(a.dtype, a.shape)
    if signature.blocks:
        b = Layout.dense(b.dtype, (signature.blocks.depth, b.shape[0]))
    rows = (a.shape[-1 if signature.trans_a else -2],) if len(a.shape) > 1 else ()
    columns = (b.shape[-2 if signature.trans_b else -1],) if len(b.shape) > 1 else ()
    batch = () if signature.offsets else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, *rows, *columns)
    usual = next((x.dtype for x in (a, b) if x.dtype not in FLOAT8), FLOAT32)
    return Layout.dense(signature.out_dtype or (INT32 if usual.is_integer else usual), shape)


def depth(signature: Signature) -> int:
    shape = signature.a.shape
    return shape[-2 if signature.trans_a and len(shape) > 1 else -1]


def widest(signature: Signature) -> str:
    return "complex128" if signature.a.dtype.is_complex else "float64"


def float_product(toolkit: Toolkit, signature: Signature, inputs: Inputs) -> Array:
    """A·B in the `widest` type."""
    a, b = _matrices(toolkit, signature, inputs, widest(signature))
    a, b = a.conj() if signature.conjugate_a else a, b.conj() if signature.conjugate_b else b
    return _multiplied(toolkit, inputs, a, b).reshape(output_layout(signature).shape)


def _multiplied(toolkit: Toolkit, inputs: Inputs, a: Array, b: Array) -> Array:
    if "offsets" not in inputs:
        return a @ b
    parts, start = [], 0
    for matrix, offset in zip(b, inputs["offsets"].tolist(), strict=True):
        end = max(start, min(offset, len(a)))
        parts.append(a[start:end] @ matrix)
        start = end
    return toolkit.xp.concatenate([*parts, a[start:, :0] @ b[0, :0]])


def magnitude_product(toolkit: Toolkit, signature: Signature, inputs: Inputs, scale: float) -> Array:
    """|A|·|B|. It only scales a tolerance, so float32 serves where it is faster and has the range."""

    def product(dtype: str) -> Array:
        a, b = _matrices(toolkit, signature, inputs, dtype)
        toolkit.xp.abs(a, out=a)
        if signature.precision == "int8" and signature.blocks:  # Each is rounded as its block's largest is.
            for first in range(0, a.shape[-1], signature.blocks.size):
                block = a[..., first : first + signature.blocks.size]
                block[...] = toolkit.xp.amax(block, -1)[..., None]
        return _multiplied(toolkit, inputs, a, toolkit.xp.abs(b, out=b)).reshape(
            output_layout(signature).shape
        )

    if signature.a.dtype.is_complex:
        a, b = _matrices(toolkit, signature, inputs, "complex128")
        return (abs(a) @ abs(b)).reshape(output_layout(signature).shape)
    if toolkit.slow_float64 and signature.a.dtype != FLOAT64 and 1e-6 < scale < 1e6:
        rough = product("float32")
        if 0 not in rough.shape and rough.min() > 1e-15 and rough.max() < 1e25:
            return rough
        del rough
    return product("float64")


class Function(NamedTuple):
    of: Callable[..., Array]  # Of a toolkit, x and the activation's arguments.
    # How far it magnifies its argument's error, and the units of that argument's rounding that it adds.
    slope: float = 1.0
    roundings: int = 0
    # What its result's errors are proportional to, given the same of x, and the arguments.
    size: Callable[..., Array] = lambda size, *arguments: size


def _gelu_tanh(toolkit: Toolkit, x: Array) -> Array:
    return x / 2 * (1 + toolkit.xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _sigmoid(toolkit: Toolkit, x: Array) -> Array:
    return (1 + toolkit.xp.tanh(x / 2)) / 2


def _above(toolkit: Toolkit, x: Array, threshold: Array, most: float, otherwise: float) -> Array:
    return toolkit.xp.where(x > threshold, toolkit.xp.where(x < most, x, most), otherwise)


def _limited_size(size: Array, low: float, high: float) -> Array:
    return size + max(low, -high, 0)


# Those that a model's graph is searched for.
FUNCTIONS = {
    "relu": Function(lambda toolkit, x: toolkit.xp.where(x < 0, 0.0, x)),
    "gelu": Function(lambda toolkit, x: x / 2 * (1 + toolkit.erf(x / math.sqrt(2))), 1.13, 8),
    "gelu_tanh": Function(_gelu_tanh, 1.13, 8),
    "silu": Function(lambda toolkit, x: x / 2 * (1 + toolkit.xp.tanh(x / 2)), 1.1, 8),
}
ALL_FUNCTIONS = FUNCTIONS | {
    "abs": Function(lambda toolkit, x: abs(x)),
    "sigmoid": Function(_sigmoid, 1, 8, lambda size: size / 4 + 1),
    "leaky_relu": Function(
        lambda toolkit, x, p: toolkit.xp.where(x > 0, x, p * x), 1, 1, lambda size, p: size * max(abs(p), 1)
    ),
    "swish": Function(lambda toolkit, x, p: x * _sigmoid(toolkit, p * x), 1.1, 8),
    "scaled_gelu": Function(
        lambda toolkit, x, p: p * _gelu_tanh(toolkit, x), 1.13, 9, lambda size, p: size * abs(p)
    ),
    "scaled_tanh": Function(
        lambda toolkit, x, p, q: q * toolkit.xp.tanh(p * x),
        1,
        16,
        lambda size, p, q: (size * abs(p) + 1) * abs(q),
    ),
    "clipped_relu": Function(
        lambda toolkit, x, p, q: _above(toolkit, x, p, q, min(q, 0)), size=_limited_size
    ),
    "clamp": Function(lambda toolkit, x, p, q: _above(toolkit, x, p, max(p, q), p), size=_limited_size),
}


@dataclass
class Epilogue(Visitor[Array]):
    """Its value, or else the sum of the sizes of its terms. It works in place on `product`."""

    toolkit: Toolkit
    product: Array
    inputs: Inputs
    scalars: Mapping[str, complex]
    dtype: str = "float64"
    sizes: bool = False
    thresholds: Array | None = None  # Flat. For each element, in place of the activation's first argument.
    activations = ALL_FUNCTIONS

    def sums(self) -> Array:
        return self.product

    def tensor(self, role: str) -> Array:
        values = self.toolkit.cast(self.inputs[role], self.dtype)
        return abs(values) if self.sizes else values

    def scaled(self, scalar: str, x: Array) -> Array:
        if (factor := self.scalars[scalar]) == 0:
            return self.toolkit.xp.zeros_like(x)
        x *= abs(factor) if self.sizes else factor
        return x

    def add(self, left: Array, right: Array) -> Array:
        if left is not self.product:
            return left + right
        left += right
        return left

    def multiply(self, left: Array, right: Array) -> Array:
        if left is not self.product:
            return left * right
        left *= right
        return left

    def floated(self, x: Array) -> Array:
        return x

    def activated(self, activation: Function, x: Array, *arguments: float) -> Array:
        if self.sizes:
            return activation.size(x, *arguments)
        if self.dtype == "int64":  # It compares what has wrapped round.
            x = self.toolkit.cast(self.toolkit.cast(x, "int32"), "int64")
        flat = x.reshape(-1)
        for chunk in self.toolkit.chunks(len(flat)):
            own = arguments if self.thresholds is None else (self.thresholds[chunk], *arguments[1:])
            flat[chunk] = activation.of(self.toolkit, flat[chunk], *own)
        return flat.reshape(x.shape)


def integer_product(toolkit: Toolkit, signature: Signature, inputs: Inputs, alpha: int, beta: int) -> Array:
    """Exact, as float64 holds every sum of up to 2³⁷ products. The result wraps round as int32 does."""
    a, b = _matrices(toolkit, signature, inputs, "float64")
    result = toolkit.cast(a @ b, "int64").reshape(output_layout(signature).shape)
    epilogue = Epilogue(toolkit, result, inputs, {"alpha": alpha, "beta": beta}, "int64")
    return toolkit.cast(epilogue.visit(signature.epilogue), "int32").ravel()


def triangle(toolkit: Toolkit, signature: Signature, inputs: Inputs, diagonal: int) -> Array:
    """Trilu's result as flat words."""
    dtype, shape = signature.a.dtype, signature.a.shape
    rows, columns = shape[-2:]
    words = toolkit.words(inputs["a"], dtype).reshape(*shape, dtype.size // word_size(dtype))
    edge = toolkit.arange(rows)[:, None] + min(max(diagonal, -rows), columns)
    kept = toolkit.arange(columns) >= edge if signature.upper else toolkit.arange(columns) <= edge
    return (words * kept[:, :, None]).ravel()


def _matrices(toolkit: Toolkit, signature: Signature, inputs: Inputs, dtype: str) -> tuple[Array, Array]:
    """The values that the factors stand for."""
    a = toolkit.cast(inputs["a"], dtype)
    a = a[None, :] if a.ndim == 1 else a.swapaxes(-1, -2) if signature.trans_a else a
    if (zero := inputs.get("a_zero")) is not None:
        a = a - toolkit.cast(zero[:, None] if zero.ndim == 1 else zero, dtype)
    if (scale := inputs.get("a_block_scale")) is not None:
        a = a * block_scales(toolkit, toolkit.cast(scale, dtype), a.shape)
    if signature.blocks:
        return a, weights_in_blocks(toolkit, signature.blocks, inputs, dtype)
    b = toolkit.cast(inputs["b"], dtype)
    b = b[:, None] if b.ndim == 1 else b.swapaxes(-1, -2) if signature.trans_b else b
    if (zero := inputs.get("b_zero")) is not None:
        b = b - toolkit.cast(zero, dtype)
    if (scale := inputs.get("b_scale")) is not None:
        b = b * toolkit.cast(scale, dtype)
    if (scale := inputs.get("b_block_scale")) is not None:
        b = b * block_scales(toolkit, toolkit.cast(scale, dtype), b.shape)
    return a, b
