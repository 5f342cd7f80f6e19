"""The register-tiled kernel: every thread keeps a tile of the result in registers."""

from dataclasses import dataclass
from math import gcd

from tilewright.backends.webgpu.codegen.dequantising import block_of, longest_run
from tilewright.backends.webgpu.codegen.integers import corrected, declare_dot, zero_point
from tilewright.backends.webgpu.codegen.output import declare_put, sum_type, with_reduction
from tilewright.backends.webgpu.codegen.reading import Factor, factors_of
from tilewright.backends.webgpu.codegen.scheduler import TileScheduler
from tilewright.backends.webgpu.codegen.shader import Shader, components, plus, vector, vector_type
from tilewright.backends.webgpu.codegen.staging import Stage, write_k_loop
from tilewright.backends.webgpu.codegen.types import TYPES
from tilewright.backends.webgpu.runtime.program import Program
from tilewright.kernel.device import Device
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.problem import Gemm

EDGES = ("branch", "shift", "none")


@dataclass(frozen=True)
class Tiling:
    """Along K, sizes count registers: one float, or four int8."""

    thread_m: int  # Outputs of one thread.
    thread_n: int
    group_m: int  # Threads of a workgroup.
    group_n: int
    depth: int  # K of one step of the main loop.
    group_k: int = 1  # Sets of threads that share out each step.
    split_k: int = 1  # Workgroups that share out K.
    vector_width: int = 4  # Neighbouring outputs of a thread, as far as it divides the thread's tile.
    read_width: int = 4  # Registers of one global load, as far as alignment allows.
    pad_a: int = 0  # Added to each row of workgroup memory, rounded up to whole vectors.
    pad_b: int = 0
    prefetch_global: bool = True  # Load the next step's tiles during this step's arithmetic.
    double_buffer: bool = False  # Two tiles in workgroup memory, and one barrier a step.
    prefetch_local: bool = False  # Read workgroup memory one k ahead.
    order: int = 8
    edge: str = "shift"

    @property
    def rows(self) -> int:
        return self.thread_m * self.group_m

    @property
    def columns(self) -> int:
        return self.thread_n * self.group_n

    @property
    def threads(self) -> int:
        return self.group_m * self.group_n * self.group_k

    @property
    def widths(self) -> tuple[int, int]:
        return gcd(self.vector_width, self.thread_m, 4), gcd(self.vector_width, self.thread_n, 4)

    @property
    def runs(self) -> tuple[int, int]:
        """A thread's neighbouring vectors along each side. WGSL's longest vector has four components."""
        tall, wide = self.widths
        return gcd(self.vector_width, self.thread_m) // tall, gcd(self.vector_width, self.thread_n) // wide

    def shared_bytes(self, *, summed: bool) -> int:
        sides = zip((self.rows + self.pad_a, self.columns + self.pad_b), self.widths, strict=True)
        tiles = sum(ceil_div(side, width) * width for side, width in sides) * self.depth
        exchange = self.threads * self.widths[1] if self.group_k > 1 else 0
        # Each variable is rounded up to 16 bytes.
        sums = self.rows + self.columns + 6 if summed else 0
        return 4 * (tiles * (1 + self.double_buffer) + exchange + sums)


class TiledKernel:
    def __init__(self, product: Gemm, tiling: Tiling, device: Device, title: str) -> None:
        self.product, self.tiling, self.shader = product, tiling, Shader(title)
        self.factors = factors_of(product)
        self.step = tiling.depth * self.factors[0].unit
        self.share = tiling.depth // tiling.group_k
        self.register = TYPES[product.dtype].register
        self.sums_type = vector_type(sum_type(product), tiling.widths[1])
        self.vectors = range(tiling.thread_n // tiling.widths[1])
        if product.is_integer:
            declare_dot(self.shader, device)

    def program(self) -> Program:
        shader, tiling, (a, b) = self.shader, self.tiling, self.factors
        stages = (
            self._stage(a, tiling.rows, tiling.widths[0], tiling.pad_a, summed=b.has_offset),
            self._stage(b, tiling.columns, tiling.widths[1], tiling.pad_b, summed=a.has_offset),
        )
        declare_put(shader, self.product, tiling.widths[1], tiling.split_k, guarded=tiling.edge != "none")
        scheduler = TileScheduler(
            self.product, tiling.rows, tiling.columns, self.step, tiling.split_k, tiling.order
        )
        with shader.main(tiling.threads, scheduler.groups):
            scheduler.write(shader)
            self._place_thread()
            for row in range(tiling.thread_m):
                shader.line(" ".join(f"var sum{row}_{j} = {self.sums_type}();" for j in self.vectors))
            write_k_loop(
                shader,
                stages,
                self.step,
                self._multiply,
                prefetch=tiling.prefetch_global,
                double_buffer=tiling.double_buffer,
            )
            if a.has_offset or b.has_offset:
                for stage in stages:
                    stage.publish_sums()
                shader.line("workgroupBarrier();")
            if tiling.group_k > 1:
                self._join_slices()
            self._finish()
        return with_reduction(self.product, tiling.split_k, shader.launch())

    def _stage(self, factor: Factor, side: int, width: int, pad: int, *, summed: bool) -> Stage:
        """Threads store whole vectors, since WGSL lets a store to one component touch the others."""
        shader, tiling, name = self.shader, self.tiling, factor.name
        widest = tiling.read_width * factor.unit
        if factor.quantised and factor.quantised.blocks:
            lines, units = width, gcd(longest_run(factor.quantised.blocks, 1), tiling.depth)
        elif factor.along_k:
            lines, units = width, gcd(tiling.read_width, tiling.depth)
        else:
            lines, units = max(width, gcd(max(tiling.read_width, factor.unit), side)), 1
        block = block_of(shader, factor, lines, units, widest=widest, ragged=self.product.k % self.step != 0)
        stage = Stage(shader, block, side, tiling.depth, tiling.threads, edge=tiling.edge, summed=summed)
        # Nested arrays keep the bounds check of the one varying index out of the main loop.
        row = f"array<{vector_type(self.register, width)}, {ceil_div(side + pad, width)}>"
        nested = f"array<array<array<{row}, {self.share}>, {tiling.group_k}>, {1 + tiling.double_buffer}>"
        shader.declare(f"var<workgroup> {name}_tile: {nested};")

        def store(raws: list[str]) -> None:
            values = block.values(raws, "k")
            for unit in range(units):
                at = plus("unit", unit)
                shared = f"[({at}) / {self.share}u][({at}) % {self.share}u]"
                where = f"[0][{at}]" if tiling.group_k == 1 else shared
                for first in range(0, lines, width):
                    value = vector(self.register, [line[unit] for line in values[first : first + width]])
                    place = plus(f"line / {width}u", first // width)
                    shader.line(f"{name}_tile[stage]{where}[{place}] = {value};")

        stage.declare(store)
        return stage

    def _place_thread(self) -> None:
        down, across = self.tiling.group_m, self.tiling.group_n
        if across > 8 and across % 8 == 0 and down % 4 == 0:
            self.shader.line(
                "// 32 neighbouring threads cover 4 rows of 8, and so read the least workgroup memory.",
                f"let x = thread / 32u % {across // 8}u * 8u + thread % 8u;",
                f"let y = thread / {4 * across}u % {down // 4}u * 4u + thread / 8u % 4u;",
            )
        else:
            self.shader.line(f"let x = thread % {across}u;", f"let y = thread / {across}u % {down}u;")
        many = self.tiling.group_k > 1
        self.shader.line(f"let slice = thread / {down * across}u;" if many else "const slice = 0u;")

    def _multiply(self) -> None:
        ahead = int(self.tiling.prefetch_local)
        for k in range(-ahead, self.share):
            if k + ahead < self.share:
                self._read_fragments(k + ahead)
            if k >= 0:
                self._add_products(k)

    def _read_fragments(self, k: int) -> None:
        tiling = self.tiling
        for i in range(tiling.thread_m // tiling.widths[0]):
            self.shader.line(f"let a{k}_{i} = a_tile[stage][slice][{k}][{self._place(0, i)}];")
        for j in self.vectors:
            self.shader.line(f"let b{k}_{j} = b_tile[stage][slice][{k}][{self._place(1, j)}];")

    def _place(self, side: int, index: int, scale: int = 1, offset: int = 0) -> str:
        """Where a thread's vector lies in the tile, counted in vectors times `scale`. Side 0 is the rows."""
        run, threads = self.tiling.runs[side], (self.tiling.group_m, self.tiling.group_n)[side]
        own = "yx"[side] + (f" * {run * scale}u" if run * scale > 1 else "")
        return plus(own, (index // run * run * threads + index % run) * scale + offset)

    def _add_products(self, k: int) -> None:
        tall, wide = self.tiling.widths
        for row in range(self.tiling.thread_m):
            a = components(f"a{k}_{row // tall}", tall)[row % tall]
            for j in self.vectors:
                total, b = f"sum{row}_{j}", f"b{k}_{j}"
                if self.product.is_integer:
                    dots = vector("i32", [f"dot4({a}, {word})" for word in components(b, wide)])
                    self.shader.line(f"{total} += {dots};")
                else:
                    self.shader.line(f"{total} = fma({self.sums_type}({a}), {b}, {total});")

    def _join_slices(self) -> None:
        shader, tiling = self.shader, self.tiling
        each = tiling.threads // tiling.group_k
        shader.declare(f"var<workgroup> exchange: array<{self.sums_type}, {tiling.threads}>;")
        shader.declare(f"""
            // The first slice gets the total of all, added in a fixed order.
            fn joined_slices(own: {self.sums_type}) -> {self.sums_type} {{
                exchange[thread] = own;
                workgroupBarrier();
                var total = own;
                if thread < {each}u {{
                    for (var i = 1u; i < {tiling.group_k}u; i++) {{
                        total += exchange[thread + i * {each}u];
                    }}
                }}
                workgroupBarrier();
                return total;
            }}""")
        for row in range(tiling.thread_m):
            shader.line(*(f"sum{row}_{j} = joined_slices(sum{row}_{j});" for j in self.vectors))
        shader.line("if slice > 0u { return; }")

    def _finish(self) -> None:
        shader, tiling, (a, b) = self.shader, self.tiling, self.factors
        tall, wide = tiling.widths
        rows = [self._place(0, i // tall, tall, i % tall) for i in range(tiling.thread_m)]
        columns = [self._place(1, j, wide) for j in self.vectors]
        for j, column in enumerate(columns):
            each = [plus(column, i) for i in range(wide)]
            if b.has_offset:
                zeros = [zero_point(shader, b, f"first_column + {at}") for at in each]
                shader.line(f"let b_zero{j} = {vector('i32', zeros)};")
            if a.has_offset:
                shader.line(
                    f"let b_total{j} = {vector('i32', [f'atomicLoad(&b_sums[{at}])' for at in each])};"
                )
        for i, row in enumerate(rows):
            if a.has_offset:
                shader.line(f"let a_zero{i} = {zero_point(shader, a, f'first_row + {row}')};")
            if b.has_offset:
                shader.line(f"let a_total{i} = atomicLoad(&a_sums[{row}]);")
            for j, column in enumerate(columns):
                zero_points, totals = (f"a_zero{i}", f"b_zero{j}"), (f"a_total{i}", f"b_total{j}")
                sums = corrected(self.factors, f"sum{i}_{j}", zero_points, totals, "i32(k_end - k_start)")
                shader.line(f"put(first_row + {row}, first_column + {column}, {sums});")
