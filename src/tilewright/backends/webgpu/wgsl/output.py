"""Writing a product: alpha, the bias and rounding; or partial sums, and the launch that adds them."""

from math import gcd

from tilewright.backends.webgpu.program import Launch, Program, ceil_div, round_up
from tilewright.backends.webgpu.wgsl.activations import declare_activation
from tilewright.backends.webgpu.wgsl.reading import element, widened
from tilewright.backends.webgpu.wgsl.shader import Shader, components, plus, vector, vector_type
from tilewright.problem.dtypes import BFLOAT16
from tilewright.problem.problem import Product

_REDUCE_THREADS = 64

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


def sum_type(product: Product) -> str:
    return "i32" if product.is_integer else "f32"


def declare_narrow_store(shader: Shader, size: int) -> None:
    """`store_narrow(at, bits)` writes one element of `out` that is smaller than a word."""
    shader.buffer("out", "atomic<u32>", writable=True)
    shader.declare(f"""
        // Another thread may be writing the rest of the word.
        fn store_narrow(at: u32, bits: u32) {{
            let shift = at % {4 // size}u * {8 * size}u;
            let old = extractBits(atomicLoad(&out[at / {4 // size}u]), shift, {8 * size}u);
            atomicXor(&out[at / {4 // size}u], (old ^ bits) << shift);
        }}""")


def declare_put(shader: Shader, product: Product, width: int, parts: int, *, guarded: bool = True) -> None:
    """`put(row, column, sums)` takes `width` neighbours in a row, starting at a multiple of `width`."""
    shader.size("m", product.m)
    shader.size("n", product.n)
    sums = vector_type(sum_type(product), width)
    with shader.block(f"fn put(row: u32, column: u32, sums: {sums})"):
        if guarded:
            shader.line("if row >= p.m || column >= p.n { return; }")
        if parts == 1:
            _finish(shader, product, width)
        else:
            shader.buffer("partials", sums, writable=True)
            pitch = shader.size("partial_pitch", round_up(product.n, 4))
            shader.line(f"partials[((first_partial_row + row) * {pitch} + column) / {width}u] = sums;")


def partial_bytes(product: Product, parts: int) -> dict[str, int]:
    return {"partials": 4 * product.batches * parts * product.m * round_up(product.n, 4)} if parts > 1 else {}


def with_reduction(product: Product, parts: int, *launches: Launch, **workspace: int) -> Program:
    reduction = (_reduce(product, parts),) if parts > 1 else ()
    return Program((*launches, *reduction), workspace | partial_bytes(product, parts))


def _finish(shader: Shader, product: Product, width: int) -> None:
    out, bias, scalar = product.out, product.bias, sum_type(product)
    if product.scaled:
        alpha, zeros = shader.scalar("alpha", scalar), f"{vector_type(scalar, width)}()"
        shader.line(f"var result = select({zeros}, {alpha} * sums, {alpha} != {scalar}());")
    else:
        shader.line("let result = sums;")
    if bias is not None:
        shader.buffer("bias", "u32")
        bits = element("bias", bias.dtype.size, "at")
        shader.declare(f"""
            fn bias_at(row: u32, column: u32) -> {scalar} {{
                let at = bias_base + row * {shader.size("bias_row_stride", bias.row_stride)}
                    + column * {shader.size("bias_column_stride", bias.column_stride)};
                return {f"bitcast<{scalar}>({bits})" if bias.dtype.size == 4 else widened(bias.dtype, bits)};
            }}""")
        addends = vector(scalar, [f"bias_at(row, {plus('column', i)})" for i in range(width)])
        shader.line(f"if {shader.scalar('beta', scalar)} != {scalar}() {{ result += p.beta * {addends}; }}")
    if product.activation is not None:
        declare_activation(shader, product.activation)
        shader.line(f"result = {vector('f32', [f'activated({x})' for x in components('result', width)])};")

    contiguous = out.column_stride == 1
    granule = gcd(width, product.n, out.row_stride, *out.batch_strides) if contiguous else 1
    step = "" if contiguous else f" * {shader.size('out_column_stride', out.column_stride)}"
    shader.line(f"let line = out_base + row * {shader.size('out_row_stride', out.row_stride)};")
    values = components("result", width)
    for first in range(0, width, granule):
        column = plus("column", first)
        store = _store(shader, product, f"line + ({column}){step}", values[first : first + granule])
        shader.line(f"if {column} < p.n {{ {store} }}" if first else store)


def _store(shader: Shader, product: Product, at: str, values: list[str]) -> str:
    scalar, count = sum_type(product), len(values)
    if product.out.dtype.size == 2:
        shader.declare(_BFLOAT_BITS if product.out.dtype == BFLOAT16 else _HALF_BITS)
        if count == 1:
            declare_narrow_store(shader, 2)
            return f"store_narrow({at}, half_bits({values[0]}));"
        pairs = zip(values[::2], values[1::2], strict=True)
        scalar, values = "u32", [f"half_bits({low}) | (half_bits({high}) << 16u)" for low, high in pairs]
    shader.buffer("out", vector_type(scalar, len(values)), writable=True)
    return f"out[({at}) / {count}u] = {vector(scalar, values)};"


def _reduce(product: Product, parts: int) -> Launch:
    shader = Shader("Adds the parts of a split K, in a fixed order.")
    quads, sums = ceil_div(product.n, 4), vector_type(sum_type(product), 4)
    items = product.batches * product.m * quads
    shader.buffer("partials", sums)
    declare_put(shader, product, 4, 1)
    with shader.main(_REDUCE_THREADS, ceil_div(items, _REDUCE_THREADS)):
        shader.line(
            f"let item = group * {_REDUCE_THREADS}u + thread;",
            f"if item >= {shader.size('items', items)} {{ return; }}",
            f"let matrix = p.m * {shader.size('quads', quads)};",
            "let batch = item / matrix;",
            "let place = item % matrix;",
        )
        finishing = {"out": product.out, "bias": product.bias}
        shader.locate_batch(product.batch, {name: x.batch_strides for name, x in finishing.items() if x})
        shader.line(
            f"let first = batch * {shader.size('parts', parts)} * matrix + place;", f"var total = {sums}();"
        )
        shader.line("// Four loads are in flight at a time.")
        with shader.block("for (var part = 0u; part < p.parts; part += 4u)"):
            for i in range(4):
                shader.line(f"let sum{i} = partials[first + min({plus('part', i)}, p.parts - 1u) * matrix];")
            for i in range(4):
                shader.line(f"total += select({sums}(), sum{i}, {plus('part', i)} < p.parts);")
        shader.line("put(place / p.quads, place % p.quads * 4u, total);")
    return shader.launch()
