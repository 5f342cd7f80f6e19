"""Operands that carry their own scales, and how a call with them becomes one on plain arrays.

`torch.compile` traces this module, so it keeps to plain Python.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from tilewright.dispatch.launcher import Options
from tilewright.dispatch.staging import as_array
from tilewright.kernel.calling import Array, Packed
from tilewright.problem.blocks import SCALE_TYPES, Blocks
from tilewright.problem.dtypes import DTYPES, FLOAT8, FLOAT32
from tilewright.problem.errors import InputError

_BYTES = ("int8", "uint8")
_FLOAT8 = tuple(dtype.name for dtype in FLOAT8)
_DEFAULTS = tuple(Options("Gemm"))

Arrays = dict[str, Any]


@dataclass(eq=False, repr=False)
class NBits:
    """A K×N weight of 2, 4 or 8 bits, as ONNX Runtime's MatMulNBits stores it. It is accepted wherever b is.

    It holds the arrays themselves, so a call sees any change to them.
    """

    blocks: Array
    scales: Array
    zero_points: Array | None = None
    _: KW_ONLY
    k: int
    bits: int = 4
    block_size: int = 32
    _trans_b: bool = field(default=False, init=False)  # It was made from the transpose.

    def __post_init__(self) -> None:
        self.bits, self.block_size, self.k = blocks = blocks_of(self.bits, self.block_size, self.k)
        self.blocks, self.scales = as_array(self.blocks, "blocks"), as_array(self.scales, "scales")
        if self.zero_points is not None:
            self.zero_points = as_array(self.zero_points, "zero_points")
        named = {"blocks": self.blocks, "scales": self.scales, "zero_points": self.zero_points}
        blocks.check_parts(
            {name: (type_name(x), tuple(x.shape)) for name, x in named.items() if x is not None}
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.k, self.blocks.shape[0]

    def __repr__(self) -> str:
        return f"<{self.bits}-bit weights {list(self.shape)} in blocks of {self.block_size}>"


@dataclass(eq=False, repr=False)
class Scaled:
    """(values − zero_point)·scale, for a or b. Each of the two is one number, or has one for each line.

    The lines are a's rows and b's columns, and the shapes are such that both broadcast to `values`. 8-bit
    floats have no zero point, and may have one scale for each block.
    """

    values: Array
    scale: Array | float
    zero_point: Array | int | None = None

    def __post_init__(self) -> None:
        self.values = as_array(self.values, "values")
        if (own := type_name(self.values)) not in (*_BYTES, *_FLOAT8):
            raise InputError(f"values is {own}; Scaled takes int8, uint8 or 8-bit floats")
        if own in _FLOAT8 and self.zero_point is not None:
            raise InputError(f"values is {own}, which has no zero point")
        if not isinstance(self.scale, Real):
            self.scale = as_array(self.scale, "scale")
            if (given := type_name(self.scale)) not in SCALE_TYPES:
                raise InputError(f"scale is {given}; it must be a number, or one of {', '.join(SCALE_TYPES)}")
        if not (self.zero_point is None or isinstance(self.zero_point, Integral)):
            self.zero_point = as_array(self.zero_point, "zero_point")
            if (given := type_name(self.zero_point)) != own:
                raise InputError(f"zero_point is {given}, but values is {own}")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    def __repr__(self) -> str:
        return f"<scaled {type_name(self.values)} {list(self.shape)}>"


@dataclass(frozen=True, eq=False, repr=False)
class PackedQuantised(Packed):
    """Its `contents` are a copy of the operand, where the back end reads it."""


QUANTISED = (NBits, Scaled, PackedQuantised)


def blocks_of(bits: Any, block_size: Any, k: Any) -> Blocks:
    for name, value in (("bits", bits), ("block_size", block_size), ("k", k)):
        if not isinstance(value, Integral):
            raise InputError(f"{name} is {value!r}; it must be a whole number")
    blocks = Blocks(int(bits), int(block_size), int(k))
    blocks.check()
    return blocks


def type_name(array: Array) -> str:
    return array.dtype.name if isinstance(array, np.ndarray) else str(array.dtype).removeprefix("torch.")


def spread(given: tuple[Any, ...], arrays: Arrays) -> tuple[tuple[Any, ...], Arrays]:
    """The options and the arrays of the same call, in which each part of an operand has its own role."""
    a, b = arrays["a"], arrays.get("b")
    op, backend, trans_a, trans_b, *rest = given + _DEFAULTS[len(given) :]
    if op not in ("Gemm", "MatMul") or isinstance(a, (NBits, PackedQuantised)):
        raise InputError("gemm and matmul take quantised operands: a Scaled as a or b, and NBits as b")
    if isinstance(b, PackedQuantised):
        if backend not in (None, "auto", b.backend):
            raise InputError(f"b was packed for {b.backend}:{b.device_index}, but the call runs on {backend}")
        if trans_b and not b.trans_b:
            raise InputError("trans_b=True, but b was packed without it; use pack(b, trans_b=True)")
        b, backend, trans_b = b.contents, b.backend, False
    if not isinstance(b, NBits):
        return _with_scaled(Options(op, backend, trans_a, trans_b, *rest).checked(), arrays | {"b": b})
    if isinstance(a, Scaled):
        raise InputError("a is Scaled; weights that are quantised in blocks are multiplied by floats")
    if trans_b and not b._trans_b:
        raise InputError("trans_b=True, but NBits stand for K×N as they are; leave it out")
    parts = {"b": _dense(b.blocks), "b_scale": _dense(b.scales)}
    if b.zero_points is not None:
        parts["b_zero"] = _dense(b.zero_points)
    blocks = Blocks(b.bits, b.block_size, b.k)
    return (op, backend, trans_a, False, *rest[:-2], blocks, rest[-1]), arrays | parts


def _with_scaled(options: Options, arrays: Arrays) -> tuple[Options, Arrays]:
    a, b = arrays["a"], arrays["b"]
    a_scale, a_zero = line_parts(a, "a", -2 if options.trans_a else -1, options.trans_a)
    b_scale, b_zero = line_parts(b, "b", -1 if options.trans_b else -2, options.trans_b)
    a, b = (x.values if isinstance(x, Scaled) else x for x in (a, b))
    a, b = as_array(a, "a"), b if isinstance(b, Packed) else as_array(b, "b")
    arrays = arrays | {"a": a, "b": b, "b_zero": b_zero}
    a_type, b_type = type_name(a), b.dtype.name if isinstance(b, Packed) else type_name(b)
    if a_type not in _FLOAT8 and b_type not in _FLOAT8:
        if a_type not in _BYTES:
            return options, arrays | {"b_scale": b_scale}
        if b_type not in _BYTES:
            raise InputError(f"a is Scaled, so b must be Scaled too, or hold 8-bit integers; it is {b_type}")
    check_gemm_axes(options, b)
    types = {type_name(x) for x in (a_scale, b_scale) if not (x is None or isinstance(x, Real))}
    if _rank(a_scale) and not _broadcasts(a_scale.shape, (a.shape[-1 if options.trans_a else -2], 1)):
        arrays["a_block_scale"], a_scale = a_scale, None
    by_group = "offsets" in arrays and _rank(b_scale) > 2  # The result has no axis for it to follow.
    if by_group or (
        _rank(b_scale) and not _broadcasts(b_scale.shape, (1, b.shape[-2 if options.trans_b else -1]))
    ):
        arrays["b_block_scale"], b_scale = b_scale, None
    # The result has no axis for a vector's one line.
    if a.ndim == 1 and _rank(b_scale):
        b_scale = b_scale[..., 0, :]
    if len(b.shape) == 1 and _rank(a_scale):
        a_scale = a_scale[..., 0]
    types = {a_type, b_type} & {*SCALE_TYPES} or types  # A factor of wider floats has the say.
    dtype = options.out_dtype or (DTYPES[types.pop()] if len(types) == 1 else FLOAT32)
    options = options._replace(op="Gemm", extended=True, out_dtype=dtype)
    return options, arrays | {"a_zero": a_zero, "scale_a": a_scale, "scale_b": b_scale}


def check_gemm_axes(options: Options, b: Any) -> None:
    """For a call that is about to become an extended Gemm, which would take any."""
    if options.op == "Gemm" and not (options.extended or options.blocks) and len(b.shape) != 2:
        raise InputError(f"b has shape {list(b.shape)}; Gemm needs two axes (MatMul takes batches)")


def line_parts(operand: Any, name: str, k_axis: int, transposed: bool) -> tuple[Any, Any]:
    """The scale and the zero point. Each has no axis or at least two, with any transpose applied."""
    if not isinstance(operand, Scaled):
        return None, None
    shape, parts = operand.shape, []
    lines = [1 if len(shape) == 1 or axis == len(shape) + k_axis else x for axis, x in enumerate(shape)]
    named: dict[str, Any] = {"scale": operand.scale, "zero_point": operand.zero_point}
    for kind, part in named.items():
        if _rank(part):
            own = tuple(part.shape)
            may_be_blocks = len(own) > 1 and type_name(operand.values) in _FLOAT8  # Lowering checks those.
            if len(own) > len(shape) or not (may_be_blocks or _broadcasts(own, lines)):
                each = f"one for each {'row' if name == 'a' else 'column'}"
                raise InputError(
                    f"{name}'s {kind} has shape {list(own)}; for values of {list(shape)} "
                    f"it must be [] or, with {each}, {lines}"
                )
            if len(shape) == 1:
                part = part.reshape(())
            else:
                part = part[None] if len(own) == 1 else part
                part = part.swapaxes(-1, -2) if transposed else part
        parts.append(part)
    return parts[0], parts[1]


def _broadcasts(shape: Sequence[int], to: Sequence[int]) -> bool:
    return all(x in (1, y) for x, y in zip(shape[::-1], to[::-1], strict=False))


def _rank(part: Any) -> int:
    return 0 if part is None or isinstance(part, Real) else int(part.ndim)


def _dense(array: Array) -> Array:
    return np.ascontiguousarray(array) if type(array) is np.ndarray else array.contiguous()
