"""A call as a case. A column-major one runs as Dᵀ = Bᵀ·Aᵀ, on the very same memory."""

import zlib
from dataclasses import dataclass, replace
from itertools import accumulate
from math import prod

from tilewright.formats.bench_tensors import as_shape
from tilewright.formats.loaded import Refused
from tilewright.formats.shape_lists.call import Call, Tensor
from tilewright.formats.shorthand import short_type, sized_name
from tilewright.problem.case import Case, Origin
from tilewright.problem.dtypes import (
    DTYPES,
    FLOAT32,
    FLOAT64,
    HALF_FLOATS,
    INT32,
    PRODUCT_FLOATS,
    PRODUCT_INTEGERS,
    DType,
)
from tilewright.problem.errors import InputError
from tilewright.problem.signature import Layout, Signature


@dataclass(frozen=True)
class LoggedOrigin(Origin):
    named_sizes: tuple[int, int, int]
    named_transposes: tuple[bool, bool]

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.named_sizes

    @property
    def transposes(self) -> tuple[bool, bool]:
        return self.named_transposes


def case_of(call: Call, count: int, source: str) -> tuple[Case | Refused, list[str]]:
    """With each way in which the case falls short of the call."""
    (*batch, m, n), k = call.out.shape, call.a.shape[-1]
    try:
        call, shortfalls = _nearest(call)
        origin = LoggedOrigin((m, n, k), (call.a.transposed, call.b.transposed))
        case = Case(
            *(_name(call), _signature(call)),
            alpha=call.alpha,
            beta=call.beta,
            source=source,
            origin=origin if call.column_major else None,
            calls=count,
        )
        _ = as_shape([*batch, m, n, k]), case.lowered
    except InputError as error:
        return Refused(
            _name(call), "Gemm", call.a.type, prod(batch), m, n, k, str(error), source, calls=count
        ), []
    return case, shortfalls


def _nearest(call: Call) -> tuple[Call, list[str]]:
    """The product itself is kept, or refused. The rest is kept as far as peers and exports have it."""
    if call.lacks:
        raise InputError(f"{call.lacks} are not supported")
    dtype, shortfalls = _input_type(call), [f"without {extra}" for extra in call.extras]
    widens = dtype in HALF_FLOATS and call.out.type == FLOAT32.name
    result = (INT32 if dtype.is_integer else FLOAT32 if widens else dtype).name
    tensors = {}
    for role, spoken in (("out", "result"), ("c", "C"), ("bias", "bias")):
        if (tensor := getattr(call, role)) is not None:
            tensors[role] = tensor._replace(type=result)
            shortfalls += [f"with a {spoken} of {result}, not {tensor.type}"] * (tensor.type != result)
    call = replace(call, **tensors, tf32=call.tf32 and dtype == FLOAT32)
    if call.activation and (dtype.is_integer or dtype == FLOAT64 or (call.c and call.bias)):
        shortfalls.append(f"without the activation {call.activation}")
        call = replace(call, activation=None)
    if dtype.is_integer and (call.alpha % 1 or call.beta % 1):
        shortfalls.append("with an alpha and a beta of 1, since integers take whole ones")
        call = replace(call, alpha=1.0, beta=1.0)
    if _collides(call.out):
        shortfalls.append("with a dense result, since the strides put several elements at one address")
        call = replace(call, out=call.out._replace(strides=_dense_strides(call.out, call.column_major)))
    return call, shortfalls


def _input_type(call: Call) -> DType:
    a, b = DTYPES.get(call.a.type), DTYPES.get(call.b.type)
    if a and ((a is b and a in PRODUCT_FLOATS) or (a in PRODUCT_INTEGERS and b in PRODUCT_INTEGERS)):
        return a
    raise InputError(
        f"products of {' and '.join(dict.fromkeys([call.a.type, call.b.type]))} are not supported"
    )


def _signature(call: Call) -> Signature:
    a, b = (call.b.swapped(), call.a.swapped()) if call.column_major else (call.a, call.b)
    out, c, bias = (x and (x.swapped() if call.column_major else x) for x in (call.out, call.c, call.bias))
    assert out is not None
    result = None if _layout(out).is_dense else _layout(out)
    addends = [_layout(x, vector=x is bias) for x in (c, bias) if x]
    is_integer = DTYPES[a.type].is_integer
    if is_integer and not addends and call.alpha == 1:
        return Signature("MatMulInteger", _layout(a), _layout(b), out=result)
    return Signature(
        "Gemm",
        _layout(a.swapped() if a.transposed else a),
        _layout(b.swapped() if b.transposed else b),
        bias=addends[0] if addends else None,
        residual=addends[1] if c and bias else None,
        out=result if out.type == a.type else _layout(out),
        trans_a=a.transposed,
        trans_b=b.transposed,
        precision="tf32" if call.tf32 else "full",
        extended=bool(len(out.shape) > 2 or out.type != a.type or call.activation or (c and bias)),
        activation=call.activation,
    )


def _layout(tensor: Tensor, *, vector: bool = False) -> Layout:
    if vector and prod(tensor.shape[:-1]) == 1:
        return Layout.dense(DTYPES[tensor.type], tensor.shape[-1:])
    return Layout(DTYPES[tensor.type], tensor.shape, tensor.strides)


def _dense_strides(tensor: Tensor, column_major: bool) -> tuple[int, ...]:
    if column_major == tensor.transposed:
        return Layout.dense(FLOAT32, tensor.shape).strides
    stored = tensor.swapped()
    return stored._replace(strides=Layout.dense(FLOAT32, stored.shape).strides).swapped().strides


def _collides(tensor: Tensor) -> bool:
    axes = sorted(axis for axis in zip(tensor.strides, tensor.shape, strict=True) if axis[1] > 1)
    reaches = accumulate((stride * (extent - 1) for stride, extent in axes), initial=0)
    return 0 not in tensor.shape and any(axis[0] <= reach for axis, reach in zip(axes, reaches, strict=False))


def _name(call: Call) -> str:
    """The same in every log, so that runs can be compared."""
    if call.label:
        return call.label
    tensors = [x for x in (call.a, call.b, call.out, call.c) if x]
    is_plain = all(
        x.strides == _dense_strides(x, call.column_major) and x.shape[:-2] == call.out.shape[:-2]
        for x in tensors
    )
    layouts = zlib.crc32(str([(x.shape, x.strides) for x in tensors]).encode()) % 0x10000
    transposes = "".join("nt"[x.transposed] for x in (call.a, call.b))
    types = (
        [call.a.type, call.b.type] if "int" in call.a.type or call.a.type != call.b.type else [call.a.type]
    )
    return sized_name(
        *("".join(map(short_type, types)), (*call.out.shape, call.a.shape[-1])),
        transposes * (call.column_major or transposes != "nn"),
        short_type(call.out.type) * (call.out.type not in (call.a.type, INT32.name)),
        *("c" * bool(call.c), "bias" * bool(call.bias), call.activation or "", "tf32" * call.tf32),
        f"strides{layouts:04x}" * (not is_plain),
    )
