"""What the back end does with each type. Buffers are read as words, and arithmetic is in 32 bits."""

from typing import NamedTuple

from tilewright.problem.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT8, INT32, UINT8

_HALF_BITS = """
    // WGSL leaves the rounding of its own conversion open. This one goes to the nearest, and to even.
    fn half_bits(x: f32) -> u32 {
        let bits = bitcast<u32>(x);
        let size = bits & 0x7FFFFFFFu;
        let normal = min((size - 0x37FFF001u + ((size >> 13u) & 1u)) >> 13u, 0x7C00u);
        let finite = select(normal, u32(round(abs(x) * 16777216.0)), size < 0x38800000u);
        return select(finite, 0x7E00u, size > 0x7F800000u) | ((bits >> 16u) & 0x8000u);
    }"""
_BFLOAT_BITS = """
    // To the nearest bfloat16, and to even.
    fn half_bits(x: f32) -> u32 {
        let bits = bitcast<u32>(x);
        let rounded = (bits + 0x7FFFu + ((bits >> 16u) & 1u)) >> 16u;
        return select(rounded, 0x7FC0u, (bits & 0x7FFFFFFFu) > 0x7F800000u);
    }"""

_INT8_BITS = """
    // To the nearest int8, and to even.
    fn byte_bits(x: f32) -> u32 {
        return bitcast<u32>(i32(round(clamp(x, -128.0, 127.0)))) & 0xFFu;
    }"""


class WgslType(NamedTuple):
    summed: str
    register: str  # What the main loop holds it in.
    per_register: int = 1  # Elements of K: a packed dot product takes four.
    unpacked: tuple[str, ...] = ()  # Each element of a word, in the summed type.
    rounding: str | None = None  # Declares `half_bits` or `byte_bits`, for a result that is less than a word.
    widest_read: int = 4  # In elements.
    widened: str | None = None  # One element, from its bits, where the main loop unpacks none.


TYPES = {
    FLOAT32: WgslType("f32", "f32", 1, ("bitcast<f32>({})",)),
    FLOAT16: WgslType("f32", "f32", 1, ("unpack2x16float({}).x", "unpack2x16float({}).y"), _HALF_BITS, 8),
    BFLOAT16: WgslType(
        "f32", "f32", 1, ("bitcast<f32>({} << 16u)", "bitcast<f32>({} & 0xFFFF0000u)"), _BFLOAT_BITS, 8
    ),
    INT32: WgslType("i32", "i32", 1, ("bitcast<i32>({})",)),
    INT8: WgslType("i32", "u32", 4, rounding=_INT8_BITS, widened="(bitcast<i32>({} << 24u) >> 24u)"),
    UINT8: WgslType("i32", "u32", 4),
}
