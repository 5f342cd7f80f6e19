"""Packed int8 dot products, and zero points.

Σ(a − za)(b − zb) = Σab − za·(Σb − K·zb) − zb·Σa. Each part of a split K applies its own share.
"""

from tilewright.backends.webgpu.codegen.reading import Factor, element
from tilewright.backends.webgpu.codegen.shader import Shader
from tilewright.backends.webgpu.runtime.capabilities import PACKED_DOT
from tilewright.kernel.device import Device
from tilewright.problem.dtypes import UINT8

ONES = "0x01010101u"

_NATIVE_DOT = """
    fn dot4(x: u32, y: u32) -> i32 {
        return dot4I8Packed(x, y);
    }"""
_PORTABLE_DOT = """
    fn dot4(x: u32, y: u32) -> i32 {
        let shifts = vec4(24u, 16u, 8u, 0u);
        let left = bitcast<vec4<i32>>(vec4(x) << shifts) >> vec4(24u);
        let right = bitcast<vec4<i32>>(vec4(y) << shifts) >> vec4(24u);
        return dot(left, right);
    }"""


def declare_dot(shader: Shader, device: Device) -> None:
    shader.declare(_NATIVE_DOT if PACKED_DOT in device.features else _PORTABLE_DOT)


def zero_point(shader: Shader, factor: Factor, line: str) -> str:
    """A line's zero point, for the values as they were read: as int8."""
    if factor.zero is None:
        return "(-128)" if factor.dtype == UINT8 else "0"
    name = f"{factor.name}_zero"
    stride = shader.size(f"{name}_stride", factor.zero.row_stride + factor.zero.column_stride)
    shader.buffer(name, "u32")
    bits = element(name, 1, "at") + ("" if factor.dtype == UINT8 else " ^ 0x80u")
    shader.declare(f"""
        fn {name}_of(line: u32) -> i32 {{
            let at = {name}_base + line * {stride};
            return i32({bits}) - 128;
        }}""")
    return f"{name}_of({line})"


def corrected(
    factors: tuple[Factor, Factor], total: str, zeros: tuple[str, str], sums: tuple[str, str], length: str
) -> str:
    """A factor's sums are used only if the other has an offset."""
    (a, b), (a_zero, b_zero), (a_sum, b_sum) = factors, zeros, sums
    if a.has_offset:
        total += (
            f" - {a_zero} * ({b_sum} - {length} * {b_zero})" if b.has_offset else f" - {a_zero} * {b_sum}"
        )
    return f"{total} - {b_zero} * {a_sum}" if b.has_offset else total
