"""Writing a product: its epilogue and rounding; or partial sums, and the launch that adds them."""

from math import gcd

from tilewright.backends.webgpu.codegen.epilogue import EpilogueSource
from tilewright.backends.webgpu.codegen.shader import Shader, components, plus, vector, vector_type
from tilewright.backends.webgpu.codegen.types import TYPES
from tilewright.backends.webgpu.runtime.program import Launch, Program
from tilewright.kernel.sizes import ceil_div, round_up
from tilewright.problem.epilogue import is_floated
from tilewright.problem.problem import Gemm

_REDUCE_THREADS = 64


def sum_type(product: Gemm) -> str:
    return TYPES[product.dtype].summed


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


def declare_put(shader: Shader, product: Gemm, width: int, parts: int, *, guarded: bool = True) -> None:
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


def partial_bytes(product: Gemm, parts: int) -> dict[str, int]:
    return {"partials": 4 * product.batches * parts * product.m * round_up(product.n, 4)} if parts > 1 else {}


def with_reduction(product: Gemm, parts: int, *launches: Launch, **workspace: int) -> Program:
    reduction = (_reduce(product, parts),) if parts > 1 else ()
    return Program((*launches, *reduction), workspace | partial_bytes(product, parts))


def _finish(shader: Shader, product: Gemm, width: int) -> None:
    out = product.out
    shader.line(f"let result = {EpilogueSource(shader, product, width).visit(product.epilogue)};")
    contiguous = out.column_stride == 1
    granule = gcd(width, product.n, out.row_stride, *out.batch_strides) if contiguous else 1
    granule = 1 if out.dtype.size * granule < 4 else granule  # Only whole words are written at once.
    step = "" if contiguous else f" * {shader.size('out_column_stride', out.column_stride)}"
    shader.line(f"let line = out_base + row * {shader.size('out_row_stride', out.row_stride)};")
    values = components("result", width)
    for first in range(0, width, granule):
        column = plus("column", first)
        store = _store(shader, product, f"line + ({column}){step}", values[first : first + granule])
        shader.line(f"if {column} < p.n {{ {store} }}" if first else store)


def _store(shader: Shader, product: Gemm, at: str, values: list[str]) -> str:
    dtype, count = product.out.dtype, len(values)
    scalar = TYPES[dtype].summed
    if rounding := TYPES[dtype].rounding:
        shader.declare(rounding)
        bits = [f"{'byte' if dtype.size == 1 else 'half'}_bits({value})" for value in values]
        if count == 1:
            declare_narrow_store(shader, dtype.size)
            return f"store_narrow({at}, {bits[0]});"
        per_word = 4 // dtype.size
        placed = [f"({x} << {i % per_word * dtype.bits}u)" if i % per_word else x for i, x in enumerate(bits)]
        scalar, values = "u32", [" | ".join(placed[i : i + per_word]) for i in range(0, count, per_word)]
    elif dtype.is_integer and is_floated(product.epilogue):
        values = [f"i32({value})" for value in values]  # It saturates.
    shader.buffer("out", vector_type(scalar, len(values)), writable=True)
    return f"out[({at}) / {count}u] = {vector(scalar, values)};"


def _reduce(product: Gemm, parts: int) -> Launch:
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
        shader.locate_batch(
            product.batch, {name: x.batch_strides for name, x in product.output_operands.items()}
        )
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
