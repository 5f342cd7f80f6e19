"""The multiply-add of each ISA: the only part of a product that knows an instruction set.

A *word* is what one lane multiplies: one float, or a group of small numbers that follow each other
along K. The words of X are broadcast to all lanes, and those of Y fill a vector.
"""

from dataclasses import dataclass

from tilewright.backends.cpu.codegen.ir import BF16, I8, I16, I32, Function, Type, Value
from tilewright.backends.cpu.codegen.isa import Isa
from tilewright.backends.cpu.codegen.types import TYPES
from tilewright.backends.cpu.codegen.vectors import Count, first_lanes


@dataclass(frozen=True)
class Arithmetic:
    """Named by Y's type. X is brought to the sign that the instruction wants beside it."""

    isa: Isa
    dtype: str

    @property
    def is_integer(self) -> bool:
        return not self.word.is_float

    @property
    def in_pairs(self) -> bool:
        """Whether a word is two bfloat16, which a matrix unit multiplies as they are."""
        return self.dtype == "bfloat16" and self.isa.matrix_unit is not None

    @property
    def word(self) -> Type:
        return TYPES[self.dtype].summed

    @property
    def lanes(self) -> int:
        return self.isa.vector_bytes // self.word.bytes

    @property
    def vector(self) -> Type:
        return self.word.times(self.lanes)

    @property
    def group(self) -> int:
        """Elements in a word. With no byte instruction they are widened, since pmaddubsw saturates."""
        if not self.is_integer:
            return 1 + self.in_pairs
        return 4 if self.isa.integer_dot in ("vpdpbusd", "sdot") else 2

    def stored(self, dtype: str) -> Type:
        """The elements that make one vector of words."""
        return TYPES[dtype].stored.times(self.lanes * self.group)

    def flips(self, x_dtype: str) -> bool:
        """Whether 128 is added to X or taken from it. Its zero point moves with it."""
        return self.group == 4 and (x_dtype == self.dtype) == (self.isa.integer_dot == "vpdpbusd")

    def y_words(self, stored: Value) -> Value:
        return self._words(stored, self.dtype)

    def x_words(self, stored: Value, dtype: str, count: Count) -> Value:
        """Elements past the count stay zero."""
        if self.flips(dtype):
            stored = stored ^ -128
            if count is not None:
                stored = first_lanes(stored.function.index(count), stored.type.lanes).choose(stored, 0)
        return self._words(stored, dtype)

    def _words(self, stored: Value, dtype: str) -> Value:
        if self.in_pairs:
            return stored.viewed(self.word)
        if not self.is_integer:
            return TYPES[dtype].widen(self.isa, stored)
        return (stored if self.group == 4 else extended(stored, dtype, I16)).viewed(I32)

    def ones(self, f: Function) -> Value:
        """Multiplying by these sums the integers in each word."""
        return f.constant(self.vector, 0x01010101 if self.group == 4 else 0x00010001)

    def multiply_add(self, total: Value, x: Value, y: Value) -> Value:
        f, vector, bits = total.function, self.vector, self.isa.vector_bytes * 8
        if self.in_pairs:
            return f.call("llvm.x86.avx512bf16.dpbf16ps.512", vector, total, x.viewed(BF16), y.viewed(BF16))
        if not self.is_integer:
            return x.times_plus(y, total)
        match self.isa.integer_dot:
            case "vpdpbusd":
                unsigned, signed = (x, y) if self.dtype == "int8" else (y, x)
                return f.call(f"llvm.x86.avx512.vpdpbusd.{bits}", vector, total, unsigned, signed)
            case "sdot":
                name = f"llvm.aarch64.neon.{'s' if self.dtype == 'int8' else 'u'}dot.v4i32.v16i8"
                return f.call(name, vector, total, x.viewed(I8), y.viewed(I8))
            case "pmaddwd":
                name = "llvm.x86.avx512.pmaddw.d.512" if bits == 512 else "llvm.x86.avx2.pmadd.wd"
                return total + f.call(name, vector, x.viewed(I16), y.viewed(I16))
            case "plain":
                products = x.viewed(I16).cast("sext", I32) * y.viewed(I16).cast("sext", I32)
                evens, odds = (products.shuffle(range(first, 2 * self.lanes, 2)) for first in (0, 1))
                return total + (evens + odds)


def extended(value: Value, dtype: str, type: Type) -> Value:
    return value.cast("sext" if dtype == "int8" else "zext", type)
