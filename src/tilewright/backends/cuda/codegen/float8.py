"""Source that turns the bytes of 8-bit floats into float16, and float32 into such bytes."""

from tilewright.backends.cuda.codegen.types import HARDWARE_FLOAT8
from tilewright.problem.dtypes import Float8


def widening(source: str, target: str, form: Float8, by_hardware: bool, tl: str) -> list[str]:
    if by_hardware and (own := HARDWARE_FLOAT8.get(form.specials)):
        return [f"{target} = {source}.to({tl}.float8{own}, bitcast=True).to({tl}.float16)"]
    byte, bits, factor = f"{target}_byte", f"{target}_bits", str(2.0 ** (15 - form.bias))
    lines = [
        "# The fields move to where float16 has them, and the two biases then differ by a power of two.",
        f"{byte} = {source}.to({tl}.int32)",
        f"{bits} = ({byte} & 0x80) << 8 | ({byte} & 0x7F) << {10 - form.fraction_bits}",
    ]
    halves = f"{bits}.to({tl}.int16).to({tl}.float16, bitcast=True)"
    if form.specials == "ieee":
        return [*lines, f"{target} = {halves}"]
    if form.fraction_bits == 2:
        lines += [f"{bits} -= ({byte} & 0x40) << 4  # In float16, the largest exponent is no number."]
        factor = f"{tl}.where(({byte} & 0x40) != 0, 1.0, 0.5)"
    is_nan = f"({byte} & 0x7F) == 0x7F" if form.specials == "fn" else f"{byte} == 0x80"
    lines += [f"{bits} = {tl}.where({is_nan}, 0x7E00, {bits})"]
    return [*lines, f"{target} = ({halves}.to({tl}.float32) * {factor}).to({tl}.float16)"]


def narrowing(value: str, form: Float8, tl: str) -> list[str]:
    """Sets `result`: rounded to even, and saturated."""
    dropped, rounder = 23 - form.fraction_bits, form.subnormal_rounder
    keeps_sign = (
        "(code != 0) & (value < 0)" if form.specials == "fnuz" else f"value.to({tl}.int32, bitcast=True) < 0"
    )
    return [
        f"value = {value}",
        f"size = {tl}.minimum({tl}.abs(value), {form.largest})",
        f"bits = size.to({tl}.int32, bitcast=True) - {127 - form.bias << 23}",
        f"normal = (bits + (bits >> {dropped} & 1) + {(1 << dropped - 1) - 1}) >> {dropped}",
        f"subnormal = (size + {rounder}).to({tl}.int32, bitcast=True) & 0xFF",
        f"code = {tl}.where(size < {2.0 ** (1 - form.bias)}, subnormal, normal)",
        f"code = {tl}.where({keeps_sign}, code | 0x80, code)",
        f"result = {tl}.where(value == value, code, {form.nan}).to({tl}.uint8)",
    ]
