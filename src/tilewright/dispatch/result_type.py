"""A call that asks for the type of its result, as an extended Gemm.

`torch.compile` traces this module, so it keeps to plain Python.
"""

from typing import Any

import numpy as np

from tilewright.dispatch.launcher import Options
from tilewright.dispatch.quantised import QUANTISED, Arrays, check_gemm_axes, type_name
from tilewright.dispatch.staging import as_array, is_literal
from tilewright.kernel.calling import Packed
from tilewright.problem.dtypes import DTYPES, FLOAT32, DType
from tilewright.problem.errors import InputError

_RESULTS = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")


def with_result_type(given: tuple[Any, ...], arrays: Arrays, out_dtype: Any) -> tuple[Options, Arrays]:
    options, dtype, (a, b) = Options(*given), _dtype_of(out_dtype), (arrays["a"], arrays["b"])
    if not isinstance(a, QUANTISED):
        a = as_array(a, "a")
        if not isinstance(b, QUANTISED) and type_name(a) in ("int8", "uint8"):
            raise InputError(f"a is {type_name(a)}; with out_dtype, wrap one factor in a Scaled")
    b = b if isinstance(b, (*QUANTISED, Packed)) else as_array(b, "b")
    check_gemm_axes(options, b)
    arrays = arrays | {"a": a, "b": b}
    if dtype == FLOAT32 and (c := arrays.get("bias")) is not None and not is_literal(c):
        c = as_array(c, "c")
        if type_name(c) in _RESULTS[:2]:  # A layer's bias has the type of its weights.
            arrays["bias"] = c.astype(np.float32) if isinstance(c, np.ndarray) else c.float()
    return options._replace(op="Gemm", extended=True, out_dtype=dtype), arrays


def _dtype_of(value: Any) -> DType:
    name = value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.")
    if name not in _RESULTS:
        raise InputError(f"out_dtype is {value!r}; it must be a float type of NumPy or torch, or its name")
    return DTYPES[name]
