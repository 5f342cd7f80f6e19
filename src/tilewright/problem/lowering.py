"""From ONNX's shapes and broadcasting rules to a problem, refusing what does not fit together."""

from dataclasses import dataclass, replace
from itertools import zip_longest
from math import prod

from tilewright.problem.as_real import AsReal, as_real
from tilewright.problem.block_scales import covered
from tilewright.problem.blocks import Blocks
from tilewright.problem.dtypes import FLOAT32, DType
from tilewright.problem.errors import InputError
from tilewright.problem.problem import Gemm, Operand, Problem, Trilu
from tilewright.problem.signature import ARGUMENTS, BLOCK_SCALES, Layout, Signature
from tilewright.problem.type_rules import check_activation, check_precision, check_types, result_type

Shape = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Lowered:
    """A problem, with the output and the sizes as the caller names them (the problem may merge axes)."""

    problem: Problem
    out: Layout
    batch: int
    m: int
    n: int
    k: int | None
    as_real: AsReal | None = None  # Of a complex product, whose `problem` is the real one.


def lower(signature: Signature) -> Lowered:
    check_precision(signature.precision, signature.blocks is not None, or_invariant=True)
    return _lower_trilu(signature) if signature.op == "Trilu" else _lower_product(signature)


def _lower_trilu(signature: Signature) -> Lowered:
    x = signature.a
    if len(x.shape) < 2:
        raise InputError(f"input has shape {list(x.shape)}; Trilu needs at least two axes")
    out = _output(signature, x.dtype, x.shape)
    rows, columns = x.shape[-2:]
    batch, operands = _merge_batch_axes(
        x.shape[:-2], {"x": _operand(x, x.shape, "input"), "out": _operand(out, x.shape, "out")}
    )
    problem = Trilu(batch, rows, columns, signature.upper, operands["x"], operands["out"])
    return Lowered(problem, out, prod(batch), rows, columns, None)


def _lower_product(signature: Signature) -> Lowered:
    a, b = _matrices(signature)
    assert signature.b is not None
    (m, k), n = a.shape[-2:], b.shape[-1]
    shapes = f"a {list(signature.a.shape)} and b {list((b if signature.blocks else signature.b).shape)}"
    if k != b.shape[-2]:
        raise InputError(f"{shapes} do not multiply: a has K={k}, and b has K={b.shape[-2]}")
    pairs = list(zip_longest(a.shape[-3::-1], b.shape[-3::-1], fillvalue=1))[::-1]
    if any(left != right and 1 not in (left, right) for left, right in pairs):
        raise InputError(f"the batch axes of {shapes} do not broadcast")
    batch = tuple(right if left == 1 else left for left, right in pairs)

    # A vector operand has no row or column axis in the result.
    has_rows, has_columns = len(signature.a.shape) > 1, len(signature.b.shape) > 1
    out_shape = (m, n) if signature.offsets else batch + (m,) * has_rows + (n,) * has_columns
    out = _output(signature, result_type(signature), out_shape)

    def like_output(layout: Layout, name: str) -> Operand:
        layout = _broadcast(layout, out_shape, name)
        if not has_columns:
            layout = _with_axis(layout, len(layout.shape))
        if not has_rows:
            layout = _with_axis(layout, len(layout.shape) - 1)
        return _operand(layout, (*batch, m, n), name)

    operands = {
        "a": _operand(a, (*batch, m, k), "a"),
        "b": _operand(b, (*batch, k, n), "b"),
        "out": like_output(out, "out"),
    }
    for role, layout in signature.inputs.items():
        spoken, follows, part = ARGUMENTS[role]
        if follows == "b" and signature.blocks:
            stored = prod(layout.shape) // max(n, 1)  # Of each column, which follow one another.
            columns = Layout(layout.dtype, (stored, n), (1, stored), layout.aligned)
            operands[role] = _operand(columns, (*batch, stored, n), spoken)
        elif follows == "out":
            operands[role] = like_output(layout, f"the {role}")
        elif part == "offsets":
            operands[role] = Operand(
                layout.dtype, (layout.strides[0] * (batch[0] > 1),), 0, 0, layout.aligned
            )
        elif part == "block_scale":
            covers = covered(follows, (m, k) if follows == "a" else (k, n), layout.shape[-2:])
            operands[role] = replace(_operand(layout, (*batch, *layout.shape[-2:]), spoken), covers=covers)
        elif part and follows == "a":  # One for each row.
            operands[role] = _operand(
                _with_axis(layout, 1) if len(layout.shape) == 1 else layout, (*batch, m, 1), spoken
            )
        elif part:
            operands[role] = _operand(layout, (*batch, 1, n), spoken)

    if signature.a_block_scale and signature.b_block_scale:
        counts = signature.a_block_scale.shape[-1], signature.b_block_scale.shape[-2]
        if counts[0] != counts[1]:
            raise InputError("a has {} scales along K, and b has {}; they must be as many".format(*counts))
    if signature.b_scale:
        operands["b"] = replace(operands["b"], blocks=signature.blocks or Blocks(8, 0, k))

    merged, rows = batch, m
    if not signature.offsets:
        merged, operands = _merge_batch_axes(batch, operands)
        merged, rows, operands = _fold_batch_into_rows(merged, m, operands)
    matters = {"tf32": a.dtype.part == FLOAT32, "invariant": not a.dtype.is_integer}
    matters["fp8"] = signature.is_all_float8
    precision = signature.precision if matters.get(signature.precision, True) else "full"
    problem = Gemm.of(merged, rows, n, k, operands, signature.epilogue, precision, signature.packed)
    form = as_real(problem, signature.conjugate_a, signature.conjugate_b) if a.dtype.is_complex else None
    return Lowered(
        form.real if form else problem, out, 1 if signature.offsets else prod(batch), m, n, k, form
    )


def _matrices(signature: Signature) -> tuple[Layout, Layout]:
    """A and B with their transposes applied, and with at least two axes."""
    a, b = signature.a, signature.b
    if b is None:
        raise InputError(f"{signature.op} needs an input b")
    check_types(signature, b)
    check_activation(signature)
    if signature.offsets:
        _check_groups(signature, b, signature.offsets)
    for name, layout in (("a", a), ("b", b)):
        if not layout.shape:
            raise InputError(f"{name} is a scalar; {signature.op} needs at least one axis")
    if signature.op == "Gemm" and len(b.shape) != 2 and not (signature.extended or signature.blocks):
        raise InputError(f"b has shape {list(b.shape)}; Gemm needs two axes (MatMul takes batches)")
    a = _with_axis(a, 0) if len(a.shape) == 1 else _transposed(a) if signature.trans_a else a
    b = b_matrices(signature)
    return a, Layout.dense(b.dtype, b.shape) if signature.packed else b


def _check_groups(signature: Signature, b: Layout, offsets: Layout) -> None:
    a, count = signature.a, b.shape[:1]
    if (len(a.shape), len(b.shape)) != (2, 3) or offsets.shape != count or count == (0,):
        raise InputError(
            f"a, b and offsets have shapes {list(a.shape)}, {list(b.shape)} and {list(offsets.shape)}; "
            "they must be [rows, K], [groups, K, N] and [groups], with at least one group"
        )
    known = {"a", "b", "offsets", "scale_a", "scale_b", *BLOCK_SCALES}
    if not (a.dtype.is_float and b.dtype.is_float) or signature.packed or signature.inputs.keys() - known:
        raise InputError("a grouped product takes real floats, and no packed b and no bias")
    # A matrix of [groups, N] could pass for the blocks of one group.
    for name, scales, axes in (("a", signature.a_block_scale, 2), ("b", signature.b_block_scale, 3)):
        if scales and len(scales.shape) != axes:
            raise InputError(
                f"{name}'s scale has shape {list(scales.shape)}; it needs {axes} axes, as {name} has"
            )


def b_matrices(signature: Signature) -> Layout:
    """B as [..., K, N]. For one that is quantised in blocks, only the shape has a meaning."""
    b = signature.b
    assert b is not None
    if signature.blocks:
        return Layout.dense(b.dtype, (signature.blocks.depth, b.shape[0]))
    return _with_axis(b, 1) if len(b.shape) == 1 else _transposed(b) if signature.trans_b else b


def _output(signature: Signature, dtype: DType, shape: Shape) -> Layout:
    out = signature.out
    if out is None:
        return Layout.dense(dtype, shape)
    if (out.dtype, out.shape) != (dtype, shape):
        raise InputError(f"out is {out.dtype} {list(out.shape)}, but the result is {dtype} {list(shape)}")
    if 0 not in shape and any(e > 1 and s == 0 for e, s in zip(shape, out.strides, strict=True)):
        raise InputError("out is a broadcast view: several of its elements share one address")
    return out


def _transposed(layout: Layout) -> Layout:
    def swap(values: Shape) -> Shape:
        return (*values[:-2], values[-1], values[-2])

    return Layout(layout.dtype, swap(layout.shape), swap(layout.strides), layout.aligned)


def _with_axis(layout: Layout, axis: int) -> Layout:
    shape, strides = layout.shape, layout.strides
    return replace(
        layout, shape=(*shape[:axis], 1, *shape[axis:]), strides=(*strides[:axis], 0, *strides[axis:])
    )


def _broadcast(layout: Layout, shape: Shape, name: str) -> Layout:
    missing = len(shape) - len(layout.shape)
    if missing < 0 or any(own not in (1, to) for own, to in zip(layout.shape, shape[missing:], strict=True)):
        raise InputError(f"{name} has shape {list(layout.shape)}, which does not broadcast to {list(shape)}")
    strides = (stride if own > 1 else 0 for own, stride in zip(layout.shape, layout.strides, strict=True))
    return Layout(layout.dtype, shape, (*(0,) * missing, *strides), layout.aligned)


def _operand(layout: Layout, shape: Shape, name: str) -> Operand:
    strides = _broadcast(layout, shape, name).strides
    return Operand(layout.dtype, strides[:-2], strides[-2], strides[-1], layout.aligned)


def _merge_batch_axes(batch: Shape, operands: dict[str, Operand]) -> tuple[Shape, dict[str, Operand]]:
    """Drop batch axes of one element, and join neighbours that every operand steps through evenly."""
    if not batch:
        return batch, operands
    extents: list[int] = []
    kept: list[int] = []
    for axis, extent in enumerate(batch):
        if extent == 1:
            continue
        if kept and all(
            o.batch_strides[kept[-1]] == extent * o.batch_strides[axis] for o in operands.values()
        ):
            extents[-1] *= extent
            kept[-1] = axis
        else:
            extents.append(extent)
            kept.append(axis)
    return tuple(extents), {
        name: replace(operand, batch_strides=tuple(operand.batch_strides[axis] for axis in kept))
        for name, operand in operands.items()
    }


def _fold_batch_into_rows(
    batch: Shape, m: int, operands: dict[str, Operand]
) -> tuple[Shape, int, dict[str, Operand]]:
    """Batches that share one B are one taller product, which reads B once."""
    by_row = {name: x for name, x in operands.items() if name == "out" or ARGUMENTS[name].follows != "b"}
    if not batch or any(
        operand.batch_strides[-1] for name, operand in operands.items() if name not in by_row
    ):
        return batch, m, operands
    if m > 1 and any(o.batch_strides[-1] != m * o.row_stride for o in by_row.values()):
        return batch, m, operands
    folded = {
        name: replace(
            operand,
            batch_strides=operand.batch_strides[:-1],
            row_stride=operand.batch_strides[-1] if name in by_row and m == 1 else operand.row_stride,
        )
        for name, operand in operands.items()
    }
    return batch[:-1], m * batch[-1], folded


def sizes_text(batch: int, *sizes: int | None) -> str:
    return "×".join(str(size) for size in (batch if batch != 1 else None, *sizes) if size is not None)
