"""The kernel for one row or a few: B is streamed once, with no tile in workgroup memory."""

from dataclasses import dataclass

from tilewright.backends.webgpu.codegen.dequantising import block_of, longest_run
from tilewright.backends.webgpu.codegen.integers import ONES, corrected, declare_dot, zero_point
from tilewright.backends.webgpu.codegen.output import declare_put, sum_type, with_reduction
from tilewright.backends.webgpu.codegen.reading import Block, factors_of
from tilewright.backends.webgpu.codegen.scheduler import TileScheduler
from tilewright.backends.webgpu.codegen.shader import Shader, plus, vector, vector_type
from tilewright.backends.webgpu.runtime.program import Program
from tilewright.kernel.device import Device
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.problem import Gemm

_SMALLEST_SUBGROUP = 4
_MOST_FLOATS_OF_A_ROW = 32  # That a thread holds at once.


@dataclass(frozen=True)
class Streaming:
    threads: int
    across: int  # Threads side by side along N. The others share out K.
    rows: int  # Outputs of one thread.
    columns: int
    split_k: int
    subgroups: bool  # Add within each subgroup first. All threads must then lie along K.
    swap: bool  # Compute the transpose, for a result of few columns.

    @property
    def slices(self) -> int:
        return self.threads // self.across

    @property
    def slots(self) -> int:
        """The partial sums of one output that meet in workgroup memory, at most."""
        return ceil_div(self.threads, _SMALLEST_SUBGROUP) if self.subgroups else self.slices

    @property
    def shared_bytes(self) -> int:
        return 4 * self.rows * self.columns * self.across * self.slots


def units_per_step(product: Gemm) -> int:
    """Of one thread: 16 bytes of each line, or several rows of a B that lies along N."""
    if blocks := product.b.blocks:
        return min(longest_run(blocks, 4), _MOST_FLOATS_OF_A_ROW)
    b = factors_of(product)[1]
    return 16 // (b.dtype.size * b.unit) if b.along_k else 4


def few_rows_program(product: Gemm, config: Streaming, device: Device, title: str) -> Program:
    shader, (a, b), scalar = Shader(title), factors_of(product), sum_type(product)
    units, width = units_per_step(product), min(config.columns, 4)
    step, rows, columns = units * a.unit, range(config.rows), range(config.columns)
    if config.subgroups:
        shader.directive("enable subgroups;")
    if product.is_integer:
        declare_dot(shader, device)
    ragged = product.k % step != 0
    blocks = (
        (Block(shader, a, config.rows, units, ragged=ragged), "first_row"),
        (block_of(shader, b, config.columns, units, ragged=ragged), "column"),
    )
    declare_put(shader, product, width, config.split_k)
    scheduler = TileScheduler(product, config.rows, config.columns * config.across, step, config.split_k, -8)
    builtins = ("subgroup_id", "num_subgroups", "subgroup_invocation_id") if config.subgroups else ()
    with shader.main(config.threads, scheduler.groups, *builtins):
        scheduler.write(shader)
        shader.line(
            f"let x = thread % {config.across}u;",
            f"let slice = thread / {config.across}u;",
            f"let column = first_column + x * {config.columns}u;",
            *(" ".join(f"var sum{i}_{j} = {scalar}();" for j in columns) for i in rows),
            *(f"var a_total{i} = 0;" for i in rows if b.has_offset),
            *(f"var b_total{j} = 0;" for j in columns if a.has_offset),
        )
        with shader.block(
            f"for (var k = k_start + slice * {step}u; k < k_end; k += {config.slices * step}u)"
        ):
            left, right = (block.read(line, f"{block.factor.name}_raw") for block, line in blocks)
            _add_products(shader, product, left, right)
        if a.has_offset or b.has_offset:
            shader.line(
                "let length = select(0, i32(k_end - k_start), slice == 0u);",
                *(f"let a_zero{i} = {zero_point(shader, a, plus('first_row', i))};" for i in rows),
                *(f"let b_zero{j} = {zero_point(shader, b, plus('column', j))};" for j in columns),
            )
        _join_slices(shader, product, config, width)
    return with_reduction(product, config.split_k, shader.launch())


def _add_products(shader: Shader, product: Gemm, left: list[list[str]], right: list[list[str]]) -> None:
    a, b = factors_of(product)
    multiplied = "dot4({}, {})" if product.is_integer else "{} * {}"
    for i, row in enumerate(left):
        for j, column in enumerate(right):
            terms = (multiplied.format(x, y) for x, y in zip(row, column, strict=True))
            shader.line(f"sum{i}_{j} = sum{i}_{j} + {' + '.join(terms)};")
    for name, lines, wanted in (("a", left, b.has_offset), ("b", right, a.has_offset)):
        for i, words in enumerate(lines if wanted else ()):
            shader.line(f"{name}_total{i} += {' + '.join(f'dot4({word}, {ONES})' for word in words)};")


def _join_slices(shader: Shader, product: Gemm, config: Streaming, width: int) -> None:
    scalar, vectors = sum_type(product), config.columns // width
    sums_type, per_row = vector_type(scalar, width), vectors * config.across
    items = config.rows * per_row
    shader.declare(f"var<workgroup> exchange: array<array<{sums_type}, {items}>, {config.slots}>;")
    for i in range(config.rows):
        for v in range(vectors):
            totals = [
                corrected(
                    factors_of(product),
                    f"sum{i}_{j}",
                    (f"a_zero{i}", f"b_zero{j}"),
                    (f"a_total{i}", f"b_total{j}"),
                    "length",
                )
                for j in range(v * width, (v + 1) * width)
            ]
            own, item = vector(scalar, totals), plus(f"x * {vectors}u", i * per_row + v)
            if config.subgroups:
                shader.line(
                    f"let joined{i}_{v} = subgroupAdd({own});",
                    f"if subgroup_invocation_id == 0u {{ exchange[subgroup_id][{item}] = joined{i}_{v}; }}",
                )
            else:
                shader.line(f"exchange[slice][{item}] = {own};")
    shader.line("workgroupBarrier();")
    slots = "num_subgroups" if config.subgroups else f"{config.slots}u"
    with shader.block(f"for (var item = thread; item < {items}u; item += {config.threads}u)"):
        shader.line(
            f"var total = {sums_type}();",
            f"for (var slot = 0u; slot < {slots}; slot++) {{ total += exchange[slot][item]; }}",
            f"put(first_row + item / {per_row}u, first_column + item % {per_row}u * {width}u, total);",
        )
