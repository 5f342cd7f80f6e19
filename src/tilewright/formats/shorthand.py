"""Cases from sizes alone, named after them: for `--gemm` and the built-in suites."""

import re
from typing import Literal

from tilewright.formats.bench_tensors import as_shape
from tilewright.problem.case import Case
from tilewright.problem.dtypes import COMPLEX, PRODUCT_FLOATS, PRODUCT_INTEGERS, DType, dtype_named
from tilewright.problem.errors import InputError, at
from tilewright.problem.signature import Layout, Signature

Shape = tuple[int, ...]

_SIZES = re.compile(r"\s*([0-9]{1,40})\s*[xX×*,]\s*([0-9]{1,40})\s*[xX×*,]\s*([0-9]{1,40})\s*")
_TYPE_PAIR = re.compile(r"([usi]8)([usi]8)", re.IGNORECASE)


def case_from_sizes(sizes: str, dtype: str | None) -> Case:
    """The case of `--gemm MxNxK --dtype T`."""
    if not (match := _SIZES.fullmatch(sizes)):
        raise InputError(f"--gemm takes three sizes as MxNxK, such as 512x1024x256, not {sizes!r}")
    with at("--gemm"):
        m, n, k = as_shape(list(match.groups()))
    spelling = "f32" if dtype is None else dtype.strip()
    try:
        first = _type_pair(spelling)[0]
    except InputError:
        first = None
    if first in PRODUCT_INTEGERS:
        return matmul_integer(spelling, m, n, k)
    if first in (*PRODUCT_FLOATS, *COMPLEX):
        return gemm(spelling, m, n, k)
    raise InputError(
        f"--dtype is f32, f16, bf16, f64, c64, c128, s8, u8 or a pair such as u8s8, not {spelling!r}"
    )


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
    a_type, b_type = _type_pair(types)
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


def _type_pair(spelling: str) -> tuple[DType, DType]:
    pair = _TYPE_PAIR.fullmatch(spelling)
    first, second = pair.groups() if pair else (spelling, spelling)
    return dtype_named(first), dtype_named(second)


def short_type(name: str) -> str:
    return name.replace("float", "f").replace("uint", "u").replace("int", "s")


def sized_name(types: str, sizes: Shape, *marks: str) -> str:
    return "-".join([types, "x".join(map(str, sizes)), *filter(None, marks)])
