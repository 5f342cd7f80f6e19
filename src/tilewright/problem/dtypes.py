"""Element types, named as NumPy and torch name them."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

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


class Float8(NamedTuple):
    """What is left of the byte, after the sign and the fraction, is the exponent."""

    fraction_bits: int
    bias: int
    # ieee has Inf and NaN as float16 does. fn has NaN for all ones, and fnuz has it in the place of −0.
    specials: Literal["ieee", "fn", "fnuz"]

    @property
    def nan(self) -> int:
        return 0x80 if self.specials == "fnuz" else 0x7F

    @property
    def largest(self) -> float:
        code = {"ieee": 0x7B, "fn": 0x7E, "fnuz": 0x7F}[self.specials]
        exponent, fraction = divmod(code, 1 << self.fraction_bits)
        return (1 + fraction / (1 << self.fraction_bits)) * 2.0 ** (exponent - self.bias)

    @property
    def subnormal_rounder(self) -> float:
        """Adding it to a small float32 leaves that value's code in the low bits."""
        return 2.0 ** (24 - self.bias - self.fraction_bits)


FLOAT8 = {
    DType("float8_e4m3fn", 8, "float"): Float8(3, 7, "fn"),
    DType("float8_e4m3fnuz", 8, "float"): Float8(3, 8, "fnuz"),
    DType("float8_e5m2", 8, "float"): Float8(2, 15, "ieee"),
    DType("float8_e5m2fnuz", 8, "float"): Float8(2, 16, "fnuz"),
}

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
        *FLOAT8,
    )
}

_SPELLINGS = {
    "half": "float16",
    "float": "float32",
    "single": "float32",
    "double": "float64",
    "bf16": "bfloat16",
    **dict.fromkeys(("f8", "fp8", "e4m3"), "float8_e4m3fn"),
    **{dtype.name.removeprefix("float8_"): dtype.name for dtype in FLOAT8},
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
