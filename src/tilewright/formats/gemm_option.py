"""The cases of `--gemm`, with the options that shape them."""

import re
from dataclasses import replace

from tilewright.formats.bench_tensors import as_shape
from tilewright.formats.shorthand import (
    gemm,
    grouped,
    matmul_integer,
    quantised,
    scaled_float8,
    short_type,
    type_pair,
)
from tilewright.kernel.row_counts import counts_between, covering
from tilewright.problem.blocks import BITS, SCALE_TYPES
from tilewright.problem.case import Case, Ranged
from tilewright.problem.dtypes import (
    COMPLEX,
    FLOAT8,
    PRODUCT_FLOATS,
    PRODUCT_INTEGERS,
    dtype_named,
)
from tilewright.problem.errors import InputError, at
from tilewright.problem.type_rules import result_type

_SIZES = re.compile(r"\s*([0-9]{1,40})\s*[xX×*,]\s*([0-9]{1,40})\s*[xX×*,]\s*([0-9]{1,40})\s*")
_RANGE = re.compile(r"\s*([0-9]{1,40})\s*\.\.\s*([0-9]{1,40})(\s*[xX×*,].*)")
_WEIGHTS = {f"int{bits}": bits for bits in BITS}


def cases_from_sizes(
    sizes: str,
    dtype: str | None,
    weights: str | None,
    block_size: int | None,
    out_dtype: str | None = None,
    groups: int | None = None,
) -> list[Case]:
    """With a range for M, one case for each kernel that covers a part of it."""
    if not (match := _RANGE.fullmatch(sizes)):
        case = case_from_sizes(sizes, dtype, weights, block_size)
        return [_giving(case if groups is None else grouped(case, groups), out_dtype)]
    if groups is not None:
        raise InputError(f"--gemm {sizes}: a grouped product takes no range")
    first, last = int(match[1]), int(match[2])
    whole = _giving(case_from_sizes(f"{last}{match[3]}", dtype, weights, block_size), out_dtype)
    with at(f"--gemm {sizes}"):
        counts = counts_between(first, last)
    if whole.signature.a.dtype.is_complex:
        raise InputError(f"--gemm {sizes}: a complex product takes no range")
    name = whole.name.replace(f"-{last}x", f"-{first}..{last}x", 1)
    return covering(replace(whole, ranged=Ranged(name, counts)))


def _giving(case: Case, out_dtype: str | None) -> Case:
    with at("--out-dtype"):
        if out_dtype is None or (dtype := dtype_named(out_dtype)) == case.lowered.out.dtype:
            return case
        signature = replace(case.signature, op="Gemm", extended=True, out_dtype=dtype)
        result_type(signature)  # Refuses one that these factors cannot give.
    return replace(case, name=f"{case.name}-to-{short_type(dtype.name)}", signature=signature)


def case_from_sizes(
    sizes: str, dtype: str | None, weights: str | None = None, block_size: int | None = None
) -> Case:
    """The case of `--gemm MxNxK --dtype T --weights W`."""
    if not (match := _SIZES.fullmatch(sizes)):
        advice = "; only M can be a range, as in 1..512x1024x256" * (".." in sizes)
        raise InputError(f"--gemm takes three sizes as MxNxK, such as 512x1024x256, not {sizes!r}{advice}")
    with at("--gemm"):
        m, n, k = as_shape(list(match.groups()))
    spelling = "f32" if dtype is None else dtype.strip()
    try:
        first = type_pair(spelling)[0]
    except InputError:
        first = None
    if weights is not None:
        if (bits := _WEIGHTS.get(weights.strip().lower())) is None:
            raise InputError(f"--weights is one of {', '.join(_WEIGHTS)}, not {weights!r}")
        if first is None or first.name not in SCALE_TYPES:
            raise InputError(f"with --weights, --dtype is f32, f16 or bf16, not {spelling!r}")
        return quantised(spelling, m, n, k, bits, 32 if block_size is None else int(block_size))
    if block_size is not None and first not in FLOAT8:
        raise InputError("--block-size needs --weights, or a --dtype of 8-bit floats")
    if first in PRODUCT_INTEGERS:
        return matmul_integer(spelling, m, n, k)
    if first in FLOAT8:
        return scaled_float8(spelling, m, n, k, block_size)
    if first in (*PRODUCT_FLOATS, *COMPLEX):
        return gemm(spelling, m, n, k)
    raise InputError(
        "--dtype is f32, f16, bf16, f64, e4m3, e5m2, c64, c128, s8, u8 or a pair such as u8s8, "
        f"not {spelling!r}"
    )
