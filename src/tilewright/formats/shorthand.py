"""Cases from sizes alone, named after them: for `--gemm` and the built-in suites."""

import re
from dataclasses import replace
from typing import Any, Literal

from tilewright.kernel.sizes import ceil_div
from tilewright.problem.blocks import SMALLEST_BLOCK, Blocks
from tilewright.problem.case import Case, Uniform
from tilewright.problem.dtypes import (
    BFLOAT16,
    FLOAT32,
    INT32,
    UINT8,
    DType,
    dtype_named,
)
from tilewright.problem.errors import InputError
from tilewright.problem.signature import Layout, Signature

Shape = tuple[int, ...]

_TYPE_PAIR = re.compile(r"([usi]8)([usi]8)", re.IGNORECASE)
_SCALES = Uniform(0.05, 0.2)


def gemm(
    dtype: str,
    m: int,
    n: int,
    k: int,
    layout: Literal["nn", "nt", "tn", "tt"] = "nn",
    *,
    bias: bool = False,
    alpha: float = 1.0,
    beta: float = 1.0,
    primary: bool = False,
    tag: str = "",
) -> Case:
    """`layout` says whether A and B are transposed, as BLAS does. The bias is one row."""
    element = dtype_named(dtype)
    trans_a, trans_b = (letter == "t" for letter in layout)
    signature = Signature(
        "Gemm",
        Layout.dense(element, (k, m) if trans_a else (m, k)),
        Layout.dense(element, (n, k) if trans_b else (k, n)),
        Layout.dense(element, (n,)) if bias else None,
        trans_a=trans_a,
        trans_b=trans_b,
    )
    name = sized_name(short_type(element.name), (m, n, k), layout * (layout != "nn"), "bias" * bias, tag)
    return Case(name, signature, alpha=alpha, beta=beta, primary=primary)


def matmul(dtype: str, m: int, n: int, k: int, *, batch: Shape) -> Case:
    element = dtype_named(dtype)
    a, b = Layout.dense(element, (*batch, m, k)), Layout.dense(element, (*batch, k, n))
    return Case(sized_name(short_type(element.name), (*batch, m, n, k)), Signature("MatMul", a, b))


def quantised(
    dtype: str,
    m: int,
    n: int,
    k: int,
    bits: int = 4,
    block_size: int = 32,
    zero_points: Literal["absent", "packed", "float"] = "packed",
    *,
    bias: bool = False,
    primary: bool = False,
) -> Case:
    """By default, in the form that `quantize` gives."""
    element, blocks = dtype_named(dtype), Blocks(bits, block_size, k)
    blocks.check()
    scales = Layout.dense(element, (n, blocks.per_column))
    signature = Signature(
        "Gemm",
        Layout.dense(element, (m, k)),
        Layout.dense(UINT8, (n, blocks.per_column, block_size // blocks.per_byte)),
        Layout.dense(element, (n,)) if bias else None,
        b_scale=scales,
        b_zero={"packed": Layout.dense(UINT8, (n, blocks.zero_bytes)), "float": scales}.get(zero_points),
        blocks=blocks,
    )
    marks = f"int{bits}", f"block{block_size}", f"zp-{zero_points}" * (zero_points != "packed"), "bias" * bias
    fills = {"b_scale": Uniform(0.05 / 2**bits, 0.2 / 2**bits)}  # As in a trained layer.
    return Case(sized_name(short_type(element.name), (m, n, k), *marks), signature, fills, primary=primary)


def scaled_float8(
    dtype: str, m: int, n: int, k: int, block: int | None = None, *, primary: bool = False
) -> Case:
    """As a served layer has it: both factors along K, scales for lines or blocks, and a bfloat16 result."""
    element = dtype_named(dtype)
    shapes = {"scale_a": (m, 1), "scale_b": (1, n)}
    if block is not None:
        if block < SMALLEST_BLOCK or block & (block - 1):
            raise InputError(f"--block-size is a power of two from {SMALLEST_BLOCK} on, not {block}")
        depths = ceil_div(k, block)
        shapes = {"a_block_scale": (m, depths), "b_block_scale": (depths, ceil_div(n, block))}
    scales: dict[str, Any] = {role: Layout.dense(FLOAT32, shape) for role, shape in shapes.items()}
    factors = Layout.dense(element, (m, k)), Layout.dense(element, (n, k))
    signature = Signature("Gemm", *factors, trans_b=True, extended=True, out_dtype=BFLOAT16, **scales)
    name = sized_name(element.name.removeprefix("float8_"), (m, n, k), f"block{block}" if block else "")
    return Case(name, signature, dict.fromkeys(scales, _SCALES), primary=primary)


def grouped(case: Case, groups: int) -> Case:
    """Its rows are shared out among that many matrices, which lie along K as the weights of experts do."""
    own, (n, k) = case.signature, (case.lowered.n, case.lowered.k or 0)
    if own.b is None or own.blocks or not own.a.dtype.is_float:
        raise InputError("--groups needs a --dtype of real floats, and no --weights")
    scales = own.b_block_scale or own.scale_b
    signature = replace(
        own,
        b=Layout(own.b.dtype, (groups, k, n), (n * k, 1, k)),
        trans_b=False,
        extended=True,
        offsets=Layout.dense(INT32, (groups,)),
        scale_b=None,
        b_block_scale=scales and Layout.dense(scales.dtype, (groups, *scales.shape)),
    )
    fills = {**case.fills, "b_block_scale": _SCALES} if scales else case.fills
    return replace(case, name=f"{case.name}-groups{groups}", signature=signature, fills=fills)


def matmul_integer(
    types: str,
    m: int,
    n: int,
    k: int,
    zero_points: Literal["", "zp", "zp-columns", "columns"] = "",
    *,
    batch: Shape = (),
    shared_b: bool = False,
    primary: bool = False,
) -> Case:
    """`zp` is one zero point for each operand. With `columns`, B has one for each column."""
    a_type, b_type = type_pair(types)
    signature = Signature(
        "MatMulInteger",
        Layout.dense(a_type, (*batch, m, k)),
        Layout.dense(b_type, (k, n) if shared_b else (*batch, k, n)),
        a_zero=Layout.dense(a_type, ()) if "zp" in zero_points else None,
        b_zero=Layout.dense(b_type, (n,) if "columns" in zero_points else ()) if zero_points else None,
    )
    name = sized_name(
        short_type(a_type.name) + short_type(b_type.name), (*batch, m, n, k), zero_points, "shared" * shared_b
    )
    return Case(name, signature, primary=primary)


def trilu(
    dtype: str,
    shape: Shape,
    side: Literal["upper", "lower"],
    k: int = 0,
    *,
    primary: bool = False,
    tag: str = "",
) -> Case:
    element = dtype_named(dtype)
    signature = Signature("Trilu", Layout.dense(element, shape), upper=side == "upper")
    name = sized_name(short_type(element.name), shape, side + (f"{k:+}" if k else ""), tag)
    return Case(name, signature, diagonal=k, primary=primary)


def type_pair(spelling: str) -> tuple[DType, DType]:
    pair = _TYPE_PAIR.fullmatch(spelling)
    first, second = pair.groups() if pair else (spelling, spelling)
    return dtype_named(first), dtype_named(second)


def short_type(name: str) -> str:
    return name.replace("float", "f").replace("uint", "u").replace("int", "s")


def sized_name(types: str, sizes: Shape, *marks: str) -> str:
    return "-".join([types, "x".join(map(str, sizes)), *filter(None, marks)])
