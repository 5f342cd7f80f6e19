"""Seeded problems with every layout, their data, and the right answers."""

from dataclasses import dataclass, replace
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from array_helpers import launch

from tilewright.backends.cpu.backend import BACKEND
from tilewright.backends.cpu.codegen.isa import ISAS, portable_isa, runs
from tilewright.problem.blocks import Blocks
from tilewright.problem.dtypes import DTYPES
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Layout, Signature

HOST = BACKEND.devices()[0]
ALL_FORMS = (*ISAS, portable_isa(HOST.features[0]))
FLOATS = (np.float32, np.float16, ml_dtypes.bfloat16, np.float64)
FLOAT8 = [getattr(ml_dtypes, f"float8_{x}") for x in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")]
GUARD = 0x5A


def device_with(isa, threads=3):
    """Three threads on any host, so that tasks are shared unevenly."""
    return replace(HOST, features=(isa.machine, *isa.features), extensions=(), units=threads)


def runs_here(isa):
    return runs(HOST, isa)


def skip_unless_it_runs(isa):
    if not runs_here(isa):
        pytest.skip(f"this processor cannot run {isa!r}")


def layout_of(array):
    if array is None:
        return None
    return Layout(DTYPES[array.dtype.name], array.shape, tuple(s // array.itemsize for s in array.strides))


def laid_out(shape, dtype, order):
    """A view into a larger array of guard bytes: `rows`, `columns` or `strided`."""
    if len(shape) < 2:
        return laid_out((1,) * (2 - len(shape)) + shape, dtype, order)[(0,) * (2 - len(shape)) + (...,)]
    if order == "columns":
        return laid_out((*shape[:-2], shape[-1], shape[-2]), dtype, "rows").swapaxes(-1, -2)
    step, margin = (2 if order == "strided" else 1), (0 if order == "dense" else 1)
    whole = np.empty((*shape[:-2], shape[-2] + 2 * margin, shape[-1] * step + 3 * margin), dtype)
    whole.view(np.uint8)[...] = GUARD
    return whole[..., margin : margin + shape[-2], margin : margin + shape[-1] * step : step]


def filled(rng, shape, dtype, order):
    array = laid_out(shape, dtype, order)
    if np.dtype(dtype).kind in "iu":
        array[...] = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    else:
        array[...] = rng.standard_normal(shape)
    return array


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


@dataclass
class Drawn:
    problem: object
    operands: dict
    scalars: tuple
    expected: np.ndarray
    tolerance: np.ndarray | None = None

    def arguments(self, device):
        """In the order that the kernel takes them."""
        operands = dict(self.operands)
        if getattr(self.problem, "packed", False):
            operands["b"] = BACKEND.pack(operands["b"], device)
        return operands

    def run(self, candidate, device):
        self.poison()
        names = ("diagonal",) if len(self.scalars) == 1 else ("alpha", "beta")
        scalars = dict(zip(names, self.scalars, strict=True))
        launch(BACKEND.load(self.problem, candidate, device), **self.arguments(device), **scalars)

    def poison(self):
        self.operands["out"].base.view(np.uint8)[...] = GUARD

    def verify(self, context):
        out = self.operands["out"]
        if self.tolerance is None:
            assert out.tobytes() == self.expected.tobytes(), context
        else:
            assert (abs(out.astype(np.float64) - self.expected) <= self.tolerance).all(), context
        result = out.copy()
        out[...] = np.full(out.itemsize, GUARD, np.uint8).view(out.dtype)
        assert (out.base.view(np.uint8) == GUARD).all(), f"wrote outside the output: {context}"
        return result


def draw_product(rng, integer, sizes=None, dtype=None, packed=None):
    m, n, k = sizes or (
        pick(rng, 1, 2, 5, 13, 50, 101),
        pick(rng, 1, 3, 16, 37, 64, 150),
        pick(rng, 0, 1, 7, 64, 67, 130, 1101),
    )
    batch = pick(rng, (), (), (2,), (2, 3))
    a_type = pick(rng, np.uint8, np.int8) if integer else dtype or pick(rng, np.float32, *FLOATS)
    b_type = pick(rng, np.uint8, np.int8) if integer else a_type

    def draw(shape, dtype):
        return filled(rng, shape, dtype, pick(rng, "rows", "rows", "columns", "columns", "strided"))

    def some_batch():
        return tuple(pick(rng, extent, extent, 1) for extent in batch)

    def maybe(dtype, *shapes):
        shape = pick(rng, None, *shapes)
        return None if shape is None else draw(shape, dtype)

    a, b = draw((*batch, m, k), a_type), draw((*some_batch(), k, n), b_type)
    out_order = pick(rng, "rows", "rows", "rows", "columns", "strided")
    out = laid_out((*batch, m, n), np.int32 if integer else a_type, out_order)
    bias = None if integer else maybe(a_type, (), (n,), (m, 1), (*some_batch(), m, n))
    a_zero = maybe(a_type, (), (*some_batch(), m, 1)) if integer else None
    b_zero = maybe(b_type, (), (*some_batch(), 1, n)) if integer else None
    operands = {"a": a, "b": b, "out": out, "bias": bias, "a_zero": a_zero, "b_zero": b_zero}
    signature = Signature(
        "MatMulInteger" if integer else "MatMul",
        **{name: layout_of(array) for name, array in operands.items()},
        packed=bool(rng.random() < 0.2) if packed is None else packed,
    )

    def wide(array):
        return 0.0 if array is None else array.astype(np.float64)

    problem = lower(signature).problem
    if integer:
        expected = (wide(a) - wide(a_zero)) @ (wide(b) - wide(b_zero))
        return Drawn(problem, operands, (1.0, 1.0), expected.astype(np.int64).astype(np.int32))
    alpha, beta = pick(rng, 1.0, -0.75), pick(rng, 1.0, 0.5, 0.0)
    expected = alpha * wide(a) @ wide(b) + beta * wide(bias)
    size = abs(alpha * wide(a)) @ abs(wide(b)) + abs(beta * wide(bias))
    if beta == 0 and bias is not None:
        bias[...] = np.nan
    unit, limits = 2.0 ** (-53 if a_type is np.float64 else -24), ml_dtypes.finfo(a_type)
    rounding = float(limits.eps) * abs(expected) / 2 + float(limits.smallest_subnormal)
    return Drawn(problem, operands, (alpha, beta), expected, rounding + 4 * max(k, 1) ** 0.5 * unit * size)


def draw_quantised(rng, sizes=None, blocks=None, precision=None):
    """Weights in blocks, or bytes in any layout with a scale for each column."""
    m, n, k = sizes or (pick(rng, 1, 2, 5, 13, 50), pick(rng, 1, 3, 37, 150), pick(rng, 1, 7, 64, 130, 1101))
    dtype, scale_type = pick(rng, *FLOATS[:3]), pick(rng, *FLOATS[:3])
    batch, orders = pick(rng, (), (), (2,)), ("rows", "rows", "columns", "strided")
    a, out = (
        filled(rng, (*batch, m, k), dtype, pick(rng, *orders)),
        laid_out((*batch, m, n), dtype, pick(rng, *orders)),
    )
    draw = partial(draw_blocks, blocks=blocks) if blocks or rng.random() < 0.8 else draw_scaled_bytes
    blocks, parts, weights = draw(rng, k, n, scale_type)
    operands = {"a": a, "out": out, **parts}
    precision = precision or (pick(rng, "full", "int8") if blocks else "full")
    layouts = {name: layout_of(array) for name, array in operands.items()}
    problem = lower(Signature("MatMul", **layouts, blocks=blocks, precision=precision)).problem
    a = a.astype(np.float64)
    moved, expected, limits = 4 * k**0.5 * 2.0**-24 * abs(a), a @ weights / 64, ml_dtypes.finfo(dtype)
    for first in range(0, k, blocks.size) if precision == "int8" else ():
        block = np.s_[..., first : first + blocks.size]
        moved[block] += abs(a[block]).max(-1, keepdims=True) / 254 * min(1, 8 / k**0.5)
    rounding = float(limits.eps) * abs(expected) / 2 + float(limits.smallest_subnormal)
    return Drawn(problem, operands, (1 / 64, 1.0), expected, rounding + 1.01 * moved @ abs(weights) / 64)


def draw_blocks(rng, k, n, scale_type, blocks):
    """Given `blocks`, the zero points are packed."""
    is_given, blocks = (
        bool(blocks),
        blocks or Blocks(pick(rng, 2, 4, 4, 8), pick(rng, 16, 32, 64, 128, 512), k),
    )
    count, shifts = blocks.per_column, np.arange(0, 8, blocks.bits)

    def fields(packed):
        return (packed[..., None] >> shifts & 2**blocks.bits - 1).reshape(n, -1).astype(np.float64)

    b = filled(rng, (n, blocks.column_bytes), np.uint8, "dense").reshape(n, count, -1)
    scale = filled(rng, (n, count), scale_type, "dense")
    packed, floats = (
        filled(rng, (n, blocks.zero_bytes), np.uint8, "dense"),
        filled(rng, (n, count), scale_type, "dense"),
    )
    whole = (packed, fields(packed)[:, :count])
    zero, zeros = pick(
        rng, (None, np.full((n, count), 2 ** (blocks.bits - 1))), whole, whole, (floats, floats)
    )
    zero, zeros = whole if is_given else (zero, zeros)
    weights = (fields(b).reshape(n, count, -1) - zeros.astype(np.float64)[..., None]) * scale.astype(
        np.float64
    )[..., None]
    return blocks, {"b": b, "b_scale": scale, "b_zero": zero}, weights.reshape(n, -1)[:, :k].T


def draw_scaled_bytes(rng, k, n, scale_type):
    b = filled(rng, (k, n), pick(rng, np.int8, np.uint8), pick(rng, "rows", "columns", "strided"))
    scale = filled(rng, pick(rng, (), (1, n)), scale_type, "strided")
    zero = pick(rng, None, *(filled(rng, shape, b.dtype, "strided") for shape in ((), (1, n))))
    weights = (b.astype(np.float64) - (0 if zero is None else zero)) * scale.astype(np.float64)
    return None, {"b": b, "b_scale": scale, "b_zero": zero}, weights


def draw_float8(rng):
    """In any layout, with scales for the blocks of either factor, of both, or of neither."""
    m, n, k = pick(rng, 1, 2, 5, 13, 50), pick(rng, 1, 3, 37, 150), pick(rng, 1, 7, 64, 130, 1101)
    batch, orders, depth = pick(rng, (), (), (2,)), ("rows", "columns", "strided"), pick(rng, 16, 128)
    types = [pick(rng, *FLOAT8), pick(rng, *FLOAT8, *FLOATS[:3])][:: pick(rng, 1, -1)]
    shapes = {"a": (*batch, m, k), "b": (*pick(rng, (), batch), k, n)}
    operands, values = {"out": laid_out((*batch, m, n), np.float32, pick(rng, *orders))}, []
    for (role, shape), dtype in zip(shapes.items(), types, strict=True):
        operands[role] = filled(rng, shape, dtype, pick(rng, *orders))
        values.append(operands[role].astype(np.float64))
        if dtype in FLOAT8 and rng.random() < 0.6:
            sides = (1, depth) if role == "a" else (depth, pick(rng, 1, 32))
            counts = [-(-extent // side) for extent, side in zip(shape[-2:], sides, strict=True)]
            scales = filled(rng, (*pick(rng, (), batch), *counts), pick(rng, *FLOATS[:3]), pick(rng, *orders))
            spread = scales.astype(np.float64).repeat(sides[0], -2).repeat(sides[1], -1)
            operands[f"{role}_block_scale"] = scales
            values[-1] = values[-1] * spread[..., : shape[-2], : shape[-1]]
    problem = lower(
        Signature("Gemm", **{role: layout_of(x) for role, x in operands.items()}, extended=True)
    ).problem
    (a, b), unit = values, (4 * k**0.5 + 4) * 2.0**-24
    return Drawn(problem, operands, (1.0, 1.0), a @ b, unit * abs(a) @ abs(b))


def draw_grouped(rng, dtype=None):
    m, n, k = pick(rng, 1, 5, 50, 301), pick(rng, 1, 3, 37, 150), pick(rng, 0, 7, 64, 1101)
    groups, dtype, orders = (
        pick(rng, 1, 4, 30),
        dtype or pick(rng, *FLOATS[:3]),
        ("rows", "columns", "strided"),
    )
    a, b = (filled(rng, shape, dtype, pick(rng, *orders)) for shape in ((m, k), (groups, k, n)))
    ends = rng.multinomial(m - pick(rng, 0, m // 3), rng.dirichlet([0.3] * groups)).cumsum()
    operands = {"a": a, "b": b, "offsets": ends, "out": laid_out((m, n), np.float32, pick(rng, *orders))}
    problem = lower(
        Signature("Gemm", **{role: layout_of(x) for role, x in operands.items()}, extended=True)
    ).problem
    expected, size = np.zeros((2, m, n))
    for start, end, matrix in zip([0, *ends], ends, b.astype(np.float64), strict=False):
        rows = a[start:end].astype(np.float64)
        expected[start:end], size[start:end] = rows @ matrix, abs(rows) @ abs(matrix)
    return Drawn(problem, operands, (1.0, 1.0), expected, (4 * k**0.5 + 1) * 2.0**-24 * size)


def draw_triangle(rng):
    shape = (*pick(rng, (), (3,), (2, 41)), pick(rng, 1, 3, 8, 70), pick(rng, 1, 3, 8, 33, 301))
    dtype = np.dtype(pick(rng, np.uint8, np.float16, np.float32, np.int64, np.complex128))
    orders = pick(rng, ("dense", "dense"), ("dense", "dense"), ("rows", "rows"), ("columns", "strided"))
    x, out = (laid_out(shape, dtype, order) for order in orders)
    x[...] = rng.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype)[..., 0]
    upper, diagonal = pick(rng, True, False), pick(rng, 0, 0, 1, -1, 5, -20, 100, 2**31, -(2**63))
    offsets = np.arange(shape[-1]) - np.arange(shape[-2])[:, None]
    expected = np.zeros(shape, dtype)
    np.copyto(expected, x, where=offsets >= diagonal if upper else offsets <= diagonal)
    problem = lower(Signature("Trilu", layout_of(x), out=layout_of(out), upper=upper)).problem
    return Drawn(problem, {"a": x, "out": out}, (diagonal,), expected)


def draw_any(rng, number):
    """Floats, integers and Trilu in turn."""
    return draw_triangle(rng) if number % 5 == 4 else draw_product(rng, integer=number % 5 % 2 == 1)


def draw_candidate(rng, problem, device, family=None):
    """Of any family that applies, often with blocks so small that every loop of the nest turns."""
    ranked = BACKEND.ranked(problem, device)
    family = family or pick(rng, *dict.fromkeys(candidate.family for candidate in ranked))
    candidate = pick(rng, *(candidate for candidate in ranked if candidate.family == family))
    changes = {
        "threads": pick(rng, 1, device.units),
        "streams": pick(rng, True, False),
        "block_rows": pick(rng, 20, 60, 500),
        "block_columns": pick(rng, 20, 100, 500),
        "depth": pick(rng, 8, 40, 2000),
        "slices": pick(rng, 1, 1, 3),
        "prefetch": pick(rng, True, False),
        "pack_x": pick(rng, True, False),
    }
    for name, value in changes.items():
        changed = candidate.of(family, {**candidate.config, name: value})
        if name in candidate.config and BACKEND.why_illegal(problem, changed, device) is None:
            candidate = changed
    return candidate
