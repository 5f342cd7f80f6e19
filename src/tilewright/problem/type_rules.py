"""Which types a product takes, and which it gives."""

from tilewright.problem.blocks import SCALE_TYPES
from tilewright.problem.dtypes import (
    BFLOAT16,
    COMPLEX,
    FLOAT8,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    HALF_FLOATS,
    INT8,
    INT32,
    INT64,
    PRODUCT_FLOATS,
    PRODUCT_INTEGERS,
    UINT8,
    DType,
)
from tilewright.problem.epilogue import ARITIES, PIECEWISE_LINEAR
from tilewright.problem.errors import InputError
from tilewright.problem.signature import ARGUMENTS, FREELY_TYPED, Layout, Precision, Signature

# What an extended Gemm may give in place of its usual type.
_OTHER_RESULTS = {
    FLOAT16: (FLOAT32,),
    BFLOAT16: (FLOAT32, FLOAT16),
    **dict.fromkeys((INT8, UINT8), (INT8, FLOAT32, *HALF_FLOATS)),
}
_BESIDE_FLOAT8 = (FLOAT32, *HALF_FLOATS)


def result_type(signature: Signature) -> DType:
    usual, others = _result_types(signature)
    asked = signature.out_dtype or (signature.out and signature.out.dtype)
    if signature.out_dtype not in (None, usual, *others):
        known = " or ".join(map(str, (usual, *others)))
        raise InputError(f"out_dtype is {asked}; a product of {signature.factor_types} gives {known}")
    return asked if signature.extended and asked in others else usual


def _result_types(signature: Signature) -> tuple[DType, tuple[DType, ...]]:
    """The usual one, and those that may be asked for."""
    dtype = signature.a.dtype
    if dtype in FLOAT8 and signature.b and (dtype := signature.b.dtype) in FLOAT8:
        return FLOAT32, (*HALF_FLOATS, *FLOAT8)
    return INT32 if dtype.is_integer else dtype, _OTHER_RESULTS.get(dtype, ())


def check_precision(precision: object, in_blocks: bool, *, or_invariant: bool = False) -> None:
    """Users ask for an invariant product with `batch_invariant` alone."""
    known = ("full", "tf32", "fp8", *["int8"] * in_blocks)
    if not (isinstance(precision, str) and precision in (*known, *["invariant"] * or_invariant)):
        raise InputError(
            f"precision is {', '.join(map(repr, known[:-1]))} or {known[-1]!r}, not {precision!r}"
        )


def asked_precision(precision: Precision, batch_invariant: object) -> Precision:
    """A lower precision is only ever allowed, so an invariant product does without it."""
    if batch_invariant is False and type(precision) is str and precision != "invariant":
        return precision  # It is checked when the call is staged.
    if getattr(batch_invariant, "ndim", 0) or batch_invariant not in (False, True):
        raise InputError(f"batch_invariant is True or False, not {batch_invariant!r}")
    check_precision(precision, in_blocks=True)
    return "invariant" if batch_invariant else precision


def check_activation(signature: Signature) -> None:
    activation, arguments, known = signature.activation, signature.activation_arguments, ARITIES
    if activation is None:
        return
    if activation not in known:
        raise InputError(f"unknown activation {activation!r}; the activations are {', '.join(known)}")
    if not signature.extended:
        raise InputError("an activation needs an extended Gemm")
    if signature.a.dtype == FLOAT64 and activation not in PIECEWISE_LINEAR:
        raise InputError(f"float64 has no {activation}; its activations are {', '.join(PIECEWISE_LINEAR)}")
    if len(arguments) != known[activation]:
        raise InputError(f"{activation} takes {known[activation]} arguments, not {len(arguments)}")
    if not all(abs(value) < 2**31 for value in arguments):
        raise InputError(f"the arguments of {activation} are {list(arguments)}; each must be within ±2^31")


def check_types(signature: Signature, b: Layout) -> None:
    integer = signature.op == "MatMulInteger" or (
        signature.extended and signature.a.dtype in PRODUCT_INTEGERS
    )
    if signature.b_scale or signature.blocks:
        _check_quantised(signature, b)
    elif signature.extended and signature.has_float8:
        _check_float8(signature, b)
    else:
        _check_factors(signature, b, integer)
    is_plain = signature.inputs.keys() <= {"a", "b", "bias"} and not (
        signature.activation or signature.packed
    )
    if b.dtype.is_complex and not is_plain:
        raise InputError(f"a product of {b.dtype} takes no packed b, and no epilogue but alpha, beta and c")
    if b.dtype.is_complex and signature.precision == "invariant":
        raise InputError(f"a product of {b.dtype} cannot be batch-invariant")
    types = {"a": signature.a.dtype, "b": b.dtype, "out": result_type(signature)}
    for role, layout in signature.inputs.items():
        name, model, part = ARGUMENTS[role]
        if part == "scale" or (role == "b_zero" and signature.blocks):
            continue
        if part == "offsets":
            if layout.dtype not in (INT32, INT64):
                raise InputError(f"offsets is {layout.dtype}; it must be int32 or int64")
        elif part == "block_scale":
            if types[model] not in FLOAT8 or layout.dtype.name not in SCALE_TYPES or len(layout.shape) < 2:
                floats = ", ".join(SCALE_TYPES)
                raise InputError(f"{name} needs a factor of 8-bit floats, and is a matrix of one of {floats}")
        elif role in FREELY_TYPED:
            own = (FLOAT32, *HALF_FLOATS, INT32 if integer else _result_types(signature)[0])
            if not signature.extended or layout.dtype not in own:
                listed = ", ".join(map(str, dict.fromkeys(own)))
                raise InputError(f"{name} is {layout.dtype}; it needs an extended Gemm, and one of {listed}")
        elif layout.dtype != (wanted := types[model]):
            if model == "out":
                name, model = f"the {role}", "the result" if signature.extended else "a"
            raise InputError(f"{name} is {layout.dtype}, but {model} is {wanted}")


def _check_factors(signature: Signature, b: Layout, integer: bool) -> None:
    allowed = PRODUCT_INTEGERS if integer else (*PRODUCT_FLOATS, *COMPLEX)
    for name, layout in (("a", signature.a), ("b", b)):
        if layout.dtype not in allowed:
            known = ", ".join(map(str, allowed)) + ", and 8-bit floats in a Scaled" * (layout.dtype in FLOAT8)
            raise InputError(f"{name} is {layout.dtype}; {signature.op} takes {known}")
    if not integer and b.dtype != signature.a.dtype:
        raise InputError(f"b is {b.dtype}, but a is {signature.a.dtype}")


def _check_float8(signature: Signature, b: Layout) -> None:
    for name, layout in (("a", signature.a), ("b", b)):
        if layout.dtype not in (*FLOAT8, *_BESIDE_FLOAT8):
            floats = ", ".join(map(str, _BESIDE_FLOAT8))
            raise InputError(
                f"{name} is {layout.dtype}; 8-bit floats are multiplied by their like, or {floats}"
            )
    if signature.packed or signature.a_zero or signature.b_zero:
        raise InputError("a product with 8-bit floats has no packed form, and no zero points")


def _check_quantised(signature: Signature, b: Layout) -> None:
    floats = ", ".join(SCALE_TYPES)
    if signature.a.dtype.name not in SCALE_TYPES or signature.op == "MatMulInteger":
        raise InputError(f"a is {signature.a.dtype}; quantised weights are multiplied by {floats}")
    if signature.packed or signature.a_zero:
        raise InputError("a product with quantised weights has no packed form, and no zero point for a")
    if signature.blocks:
        named = {"blocks": b, "scales": signature.b_scale, "zero_points": signature.b_zero}
        signature.blocks.check_parts({name: (x.dtype.name, x.shape) for name, x in named.items() if x})
        if signature.trans_b or not all(x.is_dense for x in named.values() if x):
            raise InputError("weights that are quantised in blocks must be dense, and have no transpose")
    elif b.dtype not in PRODUCT_INTEGERS:
        raise InputError(f"b is {b.dtype}; with a scale it must be int8 or uint8")
    elif signature.b_scale and signature.b_scale.dtype.name not in SCALE_TYPES:
        raise InputError(f"b's scale is {signature.b_scale.dtype}; it must be one of {floats}")
