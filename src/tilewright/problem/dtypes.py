"""Element types, named as NumPy and torch name them."""

from dataclasses import dataclass
from typing import Literal

from tilewright.problem.errors import InputError

Kind = Literal["float", "signed", "unsigned", "bool", "complex"]


@dataclass(frozen=True, slots=True, eq=False)
class DType:
    """There is one of each, also after pickling, so they compare by identity."""

    name: str
    bits: int
    kind: Kind

    @property
    def size(self) -> int:
        """In bytes."""
        return self.bits // 8

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @property
    def is_complex(self) -> bool:
        return self.kind == "complex"

    @property
    def part(self) -> "DType":
        """That of a complex number's halves. Any other type is its own."""
        return DTYPES[f"float{self.bits // 2}"] if self.is_complex else self

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, ...]:
        return dtype_named, (self.name,)


FLOAT16 = DType("float16", 16, "float")
BFLOAT16 = DType("bfloat16", 16, "float")
FLOAT32 = DType("float32", 32, "float")
FLOAT64 = DType("float64", 64, "float")
INT8 = DType("int8", 8, "signed")
UINT8 = DType("uint8", 8, "unsigned")
INT32 = DType("int32", 32, "signed")
INT64 = DType("int64", 64, "signed")

PRODUCT_FLOATS = (FLOAT32, FLOAT16, BFLOAT16, FLOAT64)
HALF_FLOATS = (FLOAT16, BFLOAT16)
PRODUCT_INTEGERS = (UINT8, INT8)
COMPLEX = (DType("complex64", 64, "complex"), DType("complex128", 128, "complex"))

_EIGHT_BIT_FLOATS = ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")

DTYPES = {
    dtype.name: dtype
    for dtype in (
        *PRODUCT_FLOATS,
        *PRODUCT_INTEGERS,
        DType("int16", 16, "signed"),
        INT32,
        INT64,
        DType("uint16", 16, "unsigned"),
        DType("uint32", 32, "unsigned"),
        DType("uint64", 64, "unsigned"),
        DType("bool", 8, "bool"),
        *COMPLEX,
        *(DType(f"float8_{form}", 8, "float") for form in _EIGHT_BIT_FLOATS),
    )
}

_SPELLINGS = {
    "half": "float16",
    "float": "float32",
    "single": "float32",
    "double": "float64",
    "bf16": "bfloat16",
    **{f"{short}{bits}": f"float{bits}" for short in ("f", "fp") for bits in (16, 32, 64)},
    **{f"{short}{bits}": f"int{bits}" for short in ("i", "s") for bits in (8, 16, 32, 64)},
    **{f"c{bits}": f"complex{bits}" for bits in (64, 128)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def dtype_named(spelling: str) -> DType:
    """The type for a name such as `float32`, `f32` or `FP16`."""
    name = spelling.strip().lower()
    dtype = DTYPES.get(_SPELLINGS.get(name, name))
    if dtype is None:
        raise InputError(f"unknown type {spelling!r}; the types are {', '.join(DTYPES)}")
    return dtype
