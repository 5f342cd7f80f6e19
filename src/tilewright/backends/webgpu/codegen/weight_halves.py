"""Quantised weights for the tensor cores. One float16 would round a weight, and the sum of two is exact."""

from math import gcd

from tilewright.backends.webgpu.codegen.dequantising import QuantisedBlock, longest_run
from tilewright.backends.webgpu.codegen.reading import Block
from tilewright.backends.webgpu.codegen.shader import Shader
from tilewright.problem.dtypes import FLOAT16
from tilewright.problem.problem import Gemm

_LARGEST_HALF = 65504
_HALVES = """
    // Two weights cut to 11 bits, and the rest. A driver may skip a conversion to float16 and back.
    fn halves(weights: vec2<f32>) -> vec2<u32> {
        let high = bitcast<vec2<f32>>(bitcast<vec2<u32>>(weights) & vec2(0xFFFFE000u));
        return vec2(pack2x16float(high), pack2x16float(weights - high));
    }"""


def has_exact_halves(product: Gemm) -> bool:
    """A whole number times a float16 has up to 19 bits, and none below the least subnormal."""
    scale, zero = product.b.scale, product.b.zero_point
    is_whole = zero is None or zero.dtype.is_integer
    return scale is not None and product.dtype == scale.dtype == FLOAT16 and is_whole


def run_length(product: Gemm, depth: int, share: int) -> int:
    """The weights that a thread loads at once, if it has about `share` of a tile's."""
    assert product.b.blocks is not None
    return gcd(longest_run(product.b.blocks, 4), depth, max(1 << max(share, 1).bit_length() - 1, 8))


def split_weights(shader: Shader, block: QuantisedBlock, raw: str) -> tuple[list[str], list[str]]:
    """The words of a run's high halves, and of its low ones."""
    shader.declare(_HALVES)
    (weights,), pairs = block.values([raw], "k"), range(block.units // 2)
    shader.line(*(f"let pair{i} = halves(vec2({weights[2 * i]}, {weights[2 * i + 1]}));" for i in pairs))
    high, low = ([f"pair{i}.{half}" for i in pairs] for half in "xy")
    # Where a weight may be too large, a NaN has its column summed again.
    high[0] = f"select({high[0]}, 0x7E007E00u, {block.bound(raw)} > {_LARGEST_HALF}.0)"
    return high, low


def declare_repaired(shader: Shader, a: Block, b: Block) -> None:
    """`repaired(total, row, column, k_start, k_end)`. An Inf in A meets halves of either sign, or of none."""
    head = "fn repaired(total: f32, row: u32, column: u32, k_start: u32, k_end: u32) -> f32"
    with shader.block(head):
        shader.line(
            "if (bitcast<u32>(total) & 0x7F800000u) != 0x7F800000u { return total; }", "var sum = 0.0;"
        )
        with shader.block(f"for (var start = k_start; start < k_end; start += {b.units}u)"):
            shader.line("var k = start;")
            (weights,) = b.read("column", "b_raw")
            for first in range(0, b.units, a.units):
                with shader.block(""):
                    shader.line(f"k = start + {first}u;")
                    rows = a.read(f"row / {a.lines}u * {a.lines}u", "a_raw")
                    values = [f"array({', '.join(x)})[row % {a.lines}u]" for x in zip(*rows, strict=True)]
                    terms = zip(values, weights[first:], strict=False)
                    shader.line(*(f"sum = fma({x}, {y}, sum);" for x, y in terms))
        shader.line("return sum;")
