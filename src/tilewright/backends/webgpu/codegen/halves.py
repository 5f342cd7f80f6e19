"""float32 as three float16 products (Ootomo and Yokota, 2022), made right for every input.

Each line is scaled by a power of two that puts its largest value just under 2¹⁵, and written as high + low.
An output that its lines' tiny, infinite or NaN values could have changed is computed again in float32.
"""

from tilewright.backends.webgpu.codegen.reading import Block, Factor, factors_of
from tilewright.backends.webgpu.codegen.shader import Shader
from tilewright.backends.webgpu.runtime.program import Launch
from tilewright.kernel.sizes import ceil_div, round_up
from tilewright.problem.dtypes import FLOAT16
from tilewright.problem.problem import Gemm
from tilewright.problem.signature import Layout

_THREADS = 256
_RUN = 8  # Elements that make one vector of halves.

_SPLIT = """
    // The words of two high halves and of two low halves, and how many of the values lose bits in them.
    fn split_pair(given: vec2<f32>, scale: f32) -> vec3<u32> {
        let scaled = given * scale;
        let high = bitcast<vec2<f32>>((bitcast<vec2<u32>>(scaled) + 0x1000u) & vec2(0xFFFFE000u));
        let tiny = vec2<u32>((abs(scaled) < vec2(0.125)) & (given != vec2(0.0)));
        return vec3(pack2x16float(high), pack2x16float(scaled - high), tiny.x + tiny.y);
    }"""
_POWER_OF_TWO = """
    fn power_of_two(exponent: i32) -> f32 {
        return bitcast<f32>(u32(exponent + 127) << 23u);
    }"""


def halves_of(product: Gemm, factor: Factor, depth: int) -> Factor:
    """The split factor: K is padded to whole steps, and runs of high and low halves take turns along it."""
    pitch = 2 * round_up(product.k, depth)
    # One matrix for each batch, in row-major order.
    strides = Layout.dense(FLOAT16, (*product.batch, factor.lines, pitch)).strides[:-2]
    return Factor(f"{factor.name}_halves", FLOAT16, factor.lines, pitch, 1, strides)


def split_bytes(product: Gemm, depth: int) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for name, lines in (("a", product.batches * product.m), ("b", product.batches * product.n)):
        sizes |= {f"{name}_halves": 4 * lines * round_up(product.k, depth), f"{name}_notes": 8 * lines}
    return sizes


def split_launch(product: Gemm, factor: Factor, depth: int, turn: int) -> Launch:
    """`turn` is the length of a run of high or of low halves."""
    name, shader = factor.name, Shader("Scales each line of a float32 factor, and splits it into float16.")
    lines = 2 if factor.along_k else 16
    lanes, blocks = _THREADS // lines, ceil_div(factor.lines, lines)
    block = Block(shader, factor, 1, _RUN, ragged=True)
    shader.size("k", product.k)
    shader.buffer(f"{name}_halves", "vec4<u32>", writable=True)
    shader.buffer(f"{name}_notes", "vec2<i32>", writable=True)
    for text in (_SPLIT, _POWER_OF_TWO):
        shader.declare(text)
    for variable in ("largest", "tiny"):
        shader.declare(f"var<workgroup> {variable}: array<atomic<u32>, {lines}>;")

    padded = shader.size("padded_k", round_up(product.k, depth))
    loop = f"for (var k = lane * {_RUN}u; k < {padded}; k += {lanes * _RUN}u)"
    with shader.main(_THREADS, blocks * product.batches):
        own, lane = (f"/ {lanes}u", f"% {lanes}u") if factor.along_k else (f"% {lines}u", f"/ {lines}u")
        shader.line(
            f"let own = thread {own};",
            f"let lane = thread {lane};",
            f"let line = group % {shader.size('blocks', blocks)} * {lines}u + own;",
            "let batch = group / p.blocks;",
            f"let inside = line < {shader.size('lines', factor.lines)};",
            "let place = batch * p.lines + line;",
        )
        shader.locate_batch(product.batch, {name: factor.batch_strides})
        shader.line(
            "if lane == 0u { atomicStore(&largest[own], 0u); atomicStore(&tiny[own], 0u); }",
            "workgroupBarrier();",
            "var most = 0u;",
        )
        with shader.block(loop):
            shader.line(
                *[
                    f"most = max(most, bitcast<u32>({value}) & 0x7FFFFFFFu);"
                    for value in block.read("line", "raw")[0]
                ]
            )
        shader.line(
            "atomicMax(&largest[own], most);",
            "workgroupBarrier();",
            "most = atomicLoad(&largest[own]);",
            "let shift = min(141 - i32(most >> 23u), 126);",
            "var lossy = 0u;",
        )
        with shader.block(loop):
            values = block.read("line", "raw")[0]
            for i in range(4):
                pair = f"vec2({values[2 * i]}, {values[2 * i + 1]})"
                shader.line(f"let pair{i} = split_pair({pair}, power_of_two(shift));")
            shader.line("lossy += pair0.z + pair1.z + pair2.z + pair3.z;")
            shader.line(f"let at = (2u * place * {padded} + k + k / {turn}u * {turn}u) / {_RUN}u;")
            with shader.block("if inside"):
                for at, half in (("at", "x"), (f"at + {turn // _RUN}u", "y")):
                    shader.line(
                        f"{name}_halves[{at}] = vec4({', '.join(f'pair{i}.{half}' for i in range(4))});"
                    )
        shader.line(
            "atomicAdd(&tiny[own], lossy);",
            "workgroupBarrier();",
            "// The count of lossy values; or -1 for a line with Inf or NaN, and -2 for a line of zeros.",
            "let count = select(i32(atomicLoad(&tiny[own])), -2, most == 0u);",
            "let doubt = select(count, -1, most >= 0x7F800000u);",
            f"if inside && lane == 0u {{ {name}_notes[place] = vec2(shift, doubt); }}",
        )
    return shader.launch()


def declare_unscaled(shader: Shader, product: Gemm) -> None:
    """`unscaled(total, batch, row, column, k_start, k_end)` gives the true sum."""
    shader.declare(_POWER_OF_TWO)
    shader.size("given_k", product.k)
    terms = []
    for factor, line in zip(factors_of(product), ("row", "column"), strict=True):
        name = factor.name
        shader.buffer(name, "f32")
        shader.buffer(f"{name}_notes", "vec2<i32>")
        across = shader.size(f"{name}_line_stride", factor.line_stride)
        along = shader.size(f"{name}_k_stride", factor.k_stride)
        terms.append(f"{name}[{name}_base + {line} * {across} + k * {along}]")
    shader.declare(f"""
        fn unscaled(total: f32, batch: u32, row: u32, column: u32, k_start: u32, k_end: u32) -> f32 {{
            if row >= p.m || column >= p.n {{ return 0.0; }}
            let left = a_notes[batch * p.m + row];
            let right = b_notes[batch * p.n + column];
            // A lossy value is off by up to 2^-24, and meets values below 2^15. That is harmless while it
            // stays under 2^-24 of the sum of |a||b|, which is at least |total|.
            let enough = 32768.0 * f32(left.y + right.y);
            let finite = left.y != -1 && right.y != -1;
            if !finite || (min(left.y, right.y) >= 0 && abs(total) < enough) {{
                var sum = 0.0;
                // A total may be small by chance. A few terms then show that, and spare one thread all of K.
                var evidence = 0.0;
                var harmless = false;
                for (var k = k_start / 2u; k < min(k_end / 2u, p.given_k) && !harmless; k++) {{
                    let x = {terms[0]};
                    let y = {terms[1]};
                    sum = fma(x, y, sum);
                    evidence += abs(ldexp(x, left.x) * ldexp(y, right.x));
                    harmless = finite && evidence >= enough;
                }}
                if !harmless {{ return sum; }}
            }}
            // The scale can lie outside float32's range, so it is applied in two halves. A compiler may
            // regroup a chain of products, and does not look through ldexp.
            let shift = left.x + right.x;
            return ldexp(total, -(shift >> 1u)) * power_of_two((shift >> 1u) - shift);
        }}""")
