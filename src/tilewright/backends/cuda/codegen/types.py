"""What the back end does with each type of a product."""

from typing import NamedTuple

from tilewright.problem.dtypes import BFLOAT16, FLOAT8, FLOAT16, FLOAT32, FLOAT64, INT8, INT32, UINT8, DType


class CudaType(NamedTuple):
    triton: str  # In a kernel's signature.
    prepared: DType
    summed: DType
    arithmetic: str | None = None  # None where the precision and the card decide.
    narrow: bool = True  # The fast tensor-core instructions take it as it is.
    transposes: bool = False  # The tensor cores get it from shared memory across K too.


TYPES = {
    FLOAT64: CudaType("fp64", FLOAT64, FLOAT64, "f64", narrow=False, transposes=True),
    FLOAT32: CudaType("fp32", FLOAT32, FLOAT32, narrow=False),
    FLOAT16: CudaType("fp16", FLOAT16, FLOAT32, "native", transposes=True),
    BFLOAT16: CudaType("bf16", BFLOAT16, FLOAT32, "native", transposes=True),
    INT8: CudaType("i8", INT8, INT32, "int8"),
    UINT8: CudaType("u8", INT8, INT32, "int8"),
}

# The 8-bit floats that Hopper converts and multiplies, by their `specials`.
HARDWARE_FLOAT8 = {"fn": "e4nv", "ieee": "e5"}


def element_type(dtype: DType, *, typed: bool = False) -> str:
    if dtype in FLOAT8 and typed:
        return f"fp8{HARDWARE_FLOAT8[FLOAT8[dtype].specials]}"
    if dtype in FLOAT8:
        return "u8"  # Triton has each of them on some cards only.
    return TYPES[dtype].triton if dtype.is_float else f"{'i' if dtype.kind == 'signed' else 'u'}{dtype.bits}"
