"""Trilu. It moves bits, so one kernel serves every type of a size, and it skips the reads that it masks."""

from dataclasses import dataclass

from tilewright.backends.webgpu.codegen.output import declare_narrow_store
from tilewright.backends.webgpu.codegen.reading import element
from tilewright.backends.webgpu.codegen.shader import Shader, plus, vector, vector_type
from tilewright.backends.webgpu.runtime.program import Program
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.problem import Trilu


@dataclass(frozen=True)
class Sweep:
    threads: int
    turns: int  # Vectors of 16 bytes that one thread moves; in the strided kernel, elements.


def flat_program(problem: Trilu, config: Sweep, title: str) -> Program:
    """Dense operands as one run of aligned vectors, wherever their rows and matrices begin."""
    shader, total = Shader(title), problem.elements * problem.dtype.size
    vectors, turns = ceil_div(total, 16), range(config.turns)
    shader.buffer("a", "vec4<u32>")
    shader.buffer("out", "vec4<u32>", writable=True)
    _declare_kept(shader, problem)
    _declare_mask(shader, problem)
    with shader.block("fn put(at: u32, value: vec4<u32>)"):
        shader.line(f"if at < {shader.size('whole', total // 16)} {{ out[at] = value; }}")
        if total % 16:
            own = [f"0x{(1 << 8 * min(max(total % 16 - 4 * i, 0), 4)) - 1:X}u" for i in range(4)]
            shader.line(
                "// The last vector is only partly the result's.",
                f"const own = {vector('u32', own)};",
                "if at == p.whole { out[at] = (value & own) | (out[at] & ~own); }",
            )
    with shader.main(config.threads, ceil_div(vectors, config.threads * config.turns)):
        shader.line(f"let first = group * {config.threads * config.turns}u + thread;")
        for i in turns:
            at = plus("first", i * config.threads)
            shader.line(
                f"let mask{i} = mask_of({at});",
                f"var value{i} = vec4<u32>();",
                f"if any(mask{i} != vec4<u32>()) {{ value{i} = a[{at}]; }}",
            )
        shader.line(*(f"put({plus('first', i * config.threads)}, value{i} & mask{i});" for i in turns))
    return Program((shader.launch(),))


def strided_program(problem: Trilu, config: Sweep, title: str) -> Program:
    shader, size = Shader(title), problem.dtype.size
    moved = vector_type("u32", max(size // 4, 1))
    shader.buffer("a", moved)
    if size < 4:
        declare_narrow_store(shader, size)
    else:
        shader.buffer("out", moved, writable=True)
    _declare_kept(shader, problem)
    operands = problem.operands
    per_group = config.threads * config.turns
    with (
        shader.main(config.threads, ceil_div(problem.elements, per_group)),
        shader.block(f"for (var turn = 0u; turn < {config.turns}u; turn++)"),
    ):
        rows, columns = shader.size("rows", problem.rows), shader.size("columns", problem.columns)
        shader.line(
            f"let item = group * {per_group}u + turn * {config.threads}u + thread;",
            f"if item >= {shader.size('elements', problem.elements)} {{ return; }}",
            f"let column = item % {columns};",
            f"let row = item / {columns} % {rows};",
            f"let batch = item / {columns} / {rows};",
        )
        shader.locate_batch(problem.batch, {name: x.batch_strides for name, x in operands.items()})
        for name, operand in operands.items():
            down = shader.size(f"{name}_row_stride", operand.row_stride)
            across = shader.size(f"{name}_column_stride", operand.column_stride)
            shader.line(f"let {name}_at = {name}_base + row * {down} + column * {across};")
        shader.line(
            f"var value = {moved}();",
            f"if kept(row, column) {{ value = {element('a', min(size, 4), 'a_at')}; }}",
            "store_narrow(out_at, value);" if size < 4 else "out[out_at] = value;",
        )
    return Program((shader.launch(),))


def _declare_kept(shader: Shader, problem: Trilu) -> None:
    """The host clamps the diagonal to the matrix, so nothing overflows."""
    with shader.block("fn kept(row: u32, column: u32) -> bool"):
        diagonal = shader.scalar("diagonal", "i32")
        shader.line(f"return i32(column) - i32(row) {'>=' if problem.upper else '<='} {diagonal};")


def _declare_mask(shader: Shader, problem: Trilu) -> None:
    size, rows, columns = problem.dtype.size, problem.rows, problem.columns
    count = 16 // size
    with shader.block("fn mask_of(at: u32) -> vec4<u32>"):
        shader.line(
            "// Constants, since dividing by a variable would cost more than moving the data.",
            f"let column = at * {count}u % {columns}u;",
            f"let row = at * {count}u / {columns}u % {rows}u;",
        )
        if columns % count and columns > count:
            shader.line(f"let next_row = select(row + 1u, 0u, row == {rows - 1}u);")
        for i in range(count):
            column = plus("column", i)
            if i == 0 or columns % count == 0:
                kept = f"kept(row, {column})"
            elif columns > count:
                wrapped = f"kept(next_row, {column} - {columns}u)"
                kept = f"select(kept(row, {column}), {wrapped}, {column} >= {columns}u)"
            else:
                kept = f"kept((row + ({column}) / {columns}u) % {rows}u, ({column}) % {columns}u)"
            bits = ((1 << 8 * min(size, 4)) - 1) << 8 * (i * size % 4)
            shader.line(f"let bits{i} = select(0u, 0x{bits:X}u, {kept});")
        owners = (range(4 * word // size, (4 * word + 3) // size + 1) for word in range(4))
        shader.line(f"return {vector('u32', [' | '.join(f'bits{i}' for i in each) for each in owners])};")
