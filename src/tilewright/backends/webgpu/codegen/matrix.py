"""The subgroup-matrix (tensor-core) kernel, for float16, int8, and float32 or weights split into halves."""

from dataclasses import dataclass, replace

from tilewright.backends.webgpu.codegen import halves, weight_halves
from tilewright.backends.webgpu.codegen.dequantising import QuantisedBlock
from tilewright.backends.webgpu.codegen.integers import corrected, declare_dot, zero_point
from tilewright.backends.webgpu.codegen.output import declare_put, sum_type, with_reduction
from tilewright.backends.webgpu.codegen.reading import Block, Factor, factors_of
from tilewright.backends.webgpu.codegen.scheduler import TileScheduler
from tilewright.backends.webgpu.codegen.shader import Shader, components, plus, vector, vector_type
from tilewright.backends.webgpu.codegen.staging import Stage, write_k_loop
from tilewright.backends.webgpu.runtime.capabilities import MatrixShape
from tilewright.backends.webgpu.runtime.program import Program
from tilewright.kernel.device import Device
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.dtypes import FLOAT32
from tilewright.problem.problem import Gemm

# Tensor cores round their sums toward zero, so split products leave them after this much of K.
_K_PER_TRANSFER = 128


@dataclass(frozen=True)
class MatrixTiling:
    rows: int  # Of a workgroup's tile.
    columns: int
    depth: int  # Elements of K in one step.
    subgroups_m: int
    subgroups_n: int
    split_k: int = 1
    double_buffer: bool = False


class Arrangement:
    """The one array of workgroup memory. It holds the factors' tiles, and results on their way out."""

    def __init__(self, product: Gemm, tiling: MatrixTiling, shape: MatrixShape) -> None:
        self.is_split = product.dtype == FLOAT32
        given = factors_of(product)
        self.factors = (
            tuple(halves.halves_of(product, f, tiling.depth) for f in given) if self.is_split else given
        )
        self.step = tiling.depth * (1 + self.is_split)
        size = self.factors[0].dtype.size
        self.cell_words = min(shape.k * size, 16) // 4
        self.per_cell = 4 * self.cell_words // size
        # int8 is turned to lie along K, as tensor cores want it. A spare cell keeps rows in different banks.
        self.along_k = [factor.along_k or product.is_integer for factor in self.factors]
        self.sides = (tiling.rows, tiling.columns)
        self.splits_weights = product.b.blocks is not None  # A column's low halves follow its high ones.
        depths = (self.step, self.step * (1 + self.splits_weights))
        shapes = [(s, d) if k else (d, s) for s, d, k in zip(self.sides, depths, self.along_k, strict=True)]
        self.pitches = [length // self.per_cell + 1 for _, length in shapes]
        a_cells, b_cells = (count * pitch for (count, _), pitch in zip(shapes, self.pitches, strict=True))
        self.starts, self.stage_cells = (0, a_cells), a_cells + b_cells
        self.result_cells = shape.m * shape.n // self.cell_words
        one_result_each = tiling.subgroups_m * tiling.subgroups_n * self.result_cells
        self.cells = max(self.stage_cells * (1 + tiling.double_buffer), one_result_each)
        self.results_at_once = self.cells // one_result_each
        sums = sum(side for side, other in zip(self.sides, given[::-1], strict=True) if other.has_offset)
        self.shared_bytes = 4 * (self.cells * self.cell_words + sums)


def declare_matrices(shader: Shader, shape: MatrixShape) -> None:
    """The types `Left`, `Right` and `Sums`."""
    is_float = shape.component == "f16"
    if is_float:
        shader.directive("enable f16;")
    shader.directive("enable subgroups;")
    shader.directive("enable chromium_experimental_subgroup_matrix;")
    shader.directive("diagnostic(off, chromium.subgroup_matrix_uniformity);")
    shader.declare(f"alias Left = subgroup_matrix_left<{shape.component}, {shape.k}, {shape.m}>;")
    shader.declare(f"alias Right = subgroup_matrix_right<{shape.component}, {shape.n}, {shape.k}>;")
    summed = "f32" if is_float else "i32"
    shader.declare(f"alias Sums = subgroup_matrix_result<{summed}, {shape.n}, {shape.m}>;")


class MatrixKernel:
    def __init__(
        self, product: Gemm, tiling: MatrixTiling, shape: MatrixShape, device: Device, title: str
    ) -> None:
        self.product, self.tiling, self.shape, self.shader = product, tiling, shape, Shader(title)
        self.memory = Arrangement(product, tiling, shape)
        self.threads = tiling.subgroups_m * tiling.subgroups_n * shape.lanes
        self.down = tiling.rows // tiling.subgroups_m // shape.m
        self.across = tiling.columns // tiling.subgroups_n // shape.n
        results = range(self.down * self.across)
        at_once = min(self.memory.results_at_once, len(results))
        self.rounds = [results[first : first + at_once] for first in results[::at_once]]
        self.quads = shape.m * shape.n // 4
        if product.is_integer:
            declare_dot(self.shader, device)

    def program(self) -> Program:
        shader, tiling, shape = self.shader, self.tiling, self.shape
        memory, product = self.memory, self.product
        self._declare_types()
        # The halves of a split factor lie along a K that is twice as long.
        looped = replace(product, k=memory.factors[0].line_stride) if memory.is_split else product
        ragged = looped.k % memory.step != 0
        if memory.splits_weights:
            stages = [self._stage(0, ragged=ragged), self._weights_stage(ragged=ragged)]
            weight_halves.declare_repaired(shader, stages[0].block, stages[1].block)
        else:
            stages = [self._stage(side, ragged=ragged) for side in (0, 1)]
        declare_put(shader, product, 4, tiling.split_k)
        scheduler = TileScheduler(looped, tiling.rows, tiling.columns, memory.step, tiling.split_k, 8)
        with shader.main(self.threads, scheduler.groups, "subgroup_id", "subgroup_invocation_id"):
            scheduler.write(shader, {factor.name: factor.batch_strides for factor in memory.factors})
            shader.line(
                "let lane = subgroup_invocation_id;",
                f"let subgroup_row = subgroup_id / {tiling.subgroups_n}u % {tiling.subgroups_m}u;",
                f"let own_row = subgroup_row * {self.down * shape.m}u;",
                f"let own_column = subgroup_id % {tiling.subgroups_n}u * {self.across * shape.n}u;",
                f"let own_cells = subgroup_id * {len(self.rounds[0]) * memory.result_cells}u;",
                *(f"var sum{i} = Sums();" for i in range(self.down * self.across)),
            )
            if memory.is_split:
                shader.line(
                    *(f"var {name} = vec4<f32>();" for r in self.rounds for name, _ in self._totals(r))
                )
            write_k_loop(
                shader,
                stages,
                memory.step,
                self._multiply,
                prefetch=True,
                double_buffer=tiling.double_buffer,
                after_step=self._transfer if memory.is_split else lambda: None,
            )
            for stage in stages:
                stage.publish_sums()
            self._finish()
        if not memory.is_split:
            return with_reduction(product, tiling.split_k, shader.launch())
        splits = [halves.split_launch(product, f, tiling.depth, shape.k) for f in factors_of(product)]
        workspace = halves.split_bytes(product, tiling.depth)
        return with_reduction(product, tiling.split_k, *splits, shader.launch(), **workspace)

    def _declare_types(self) -> None:
        shader, shape, memory = self.shader, self.shape, self.memory
        declare_matrices(shader, shape)
        shader.declare(
            f"var<workgroup> cells: array<{vector_type('u32', memory.cell_words)}, {memory.cells}>;"
        )
        parts = ", ".join(f"cells[{plus('at', i)}]" for i in range(4 // memory.cell_words))
        shader.declare(f"""
            // Four neighbouring sums from the results that a subgroup stored at `first`.
            fn quad_at(first: u32, quad: u32) -> vec4<{sum_type(self.product)}> {{
                let at = first + quad * {4 // memory.cell_words}u;
                return bitcast<vec4<{sum_type(self.product)}>>(vec4<u32>({parts}));
            }}""")

    def _stage(self, side: int, *, ragged: bool) -> Stage:
        shader, memory = self.shader, self.memory
        factor, pitch = memory.factors[side], memory.pitches[side]
        if self.product.is_integer:
            lines, units = 1 if factor.along_k else 4, memory.cell_words
        else:
            lines, units = (1, memory.per_cell) if factor.along_k else (memory.per_cell, 1)
        block = Block(shader, factor, lines, units, ragged=ragged)
        depth, summed = memory.step // factor.unit, memory.factors[1 - side].has_offset
        stage = Stage(shader, block, memory.sides[side], depth, self.threads, edge="shift", summed=summed)

        def store(raws: list[str]) -> None:
            along, across = f"line * {pitch}u + unit / {units}u", f"unit * {pitch}u + line / {lines}u"
            place = along if memory.along_k[side] else across
            shader.line(f"let at = {plus(f'stage * {memory.stage_cells}u', memory.starts[side])} + {place};")
            cells = block.values(raws, "k") if self.product.is_integer else [block.halves(raws[0], "k")]
            for line, words in enumerate(cells):
                shader.line(f"cells[{plus('at', line * pitch)}] = {vector('u32', words)};")

        stage.declare(store)
        return stage

    def _weights_stage(self, *, ragged: bool) -> Stage:
        shader, memory, columns, depth = self.shader, self.memory, self.tiling.columns, self.tiling.depth
        units = weight_halves.run_length(self.product, depth, columns * depth // self.threads)
        block = QuantisedBlock(shader, memory.factors[1], 1, units, ragged=ragged)
        stage = Stage(shader, block, columns, depth, self.threads, edge="shift", summed=False)

        def store(raws: list[str]) -> None:
            start = plus(f"stage * {memory.stage_cells}u", memory.starts[1])
            shader.line(f"let at = {start} + line * {memory.pitches[1]}u + unit / {memory.per_cell}u;")
            for half, words in enumerate(weight_halves.split_weights(shader, block, raws[0])):
                for cell in range(units // memory.per_cell):
                    own = vector("u32", words[cell * memory.cell_words :][: memory.cell_words])
                    shader.line(f"cells[{plus('at', half * depth // memory.per_cell + cell)}] = {own};")

        stage.declare(store)
        return stage

    def _multiply(self) -> None:
        shader, shape, memory = self.shader, self.shape, self.memory
        for side, (name, line) in enumerate((("left", "own_row"), ("right", "own_column"))):
            own = f"* {memory.pitches[side]}u" if memory.along_k[side] else f"/ {memory.per_cell}u"
            shader.line(
                f"let {name} = {plus(f'stage * {memory.stage_cells}u', memory.starts[side])} + {line} {own};"
            )
        # For split factors: low·high and high·low first, while the sum is still small.
        if memory.is_split:
            a_starts, b_starts, pairs = [0, shape.k], [0, shape.k], [(1, 0), (0, 1), (0, 0)]
        elif memory.splits_weights:
            a_starts, b_starts, pairs = [0], [0, memory.step], [(0, 1), (0, 0)]
        else:
            a_starts, b_starts, pairs = [0], [0], [(0, 0)]
        for k in range(0, memory.step, len(a_starts) * shape.k):
            with shader.block(""):
                for j in range(self.across):
                    for half, start in enumerate(b_starts):
                        shader.line(f"let b{j}_{half} = {self._load(1, j * shape.n, k + start)};")
                for i in range(self.down):
                    for half, start in enumerate(a_starts):
                        shader.line(f"let a{i}_{half} = {self._load(0, i * shape.m, k + start)};")
                    for a, b in pairs:
                        for j in range(self.across):
                            total = f"sum{i * self.across + j}"
                            shader.line(
                                f"{total} = subgroupMatrixMultiplyAccumulate(a{i}_{a}, b{j}_{b}, {total});"
                            )

    def _load(self, side: int, line: int, k: int) -> str:
        memory = self.memory
        along_k, pitch = memory.along_k[side], memory.pitches[side]
        offset = line * pitch + k // memory.per_cell if along_k else k * pitch + line // memory.per_cell
        kind, major = ("Left", "Right")[side], "row_major" if along_k != bool(side) else "col_major"
        return f"subgroupMatrixLoad<{kind}, {major}>(&cells, {plus(kind.lower(), offset)}, {pitch}u)"

    def _store_results(self, results: range) -> None:
        memory = self.memory
        for place, result in enumerate(results):
            at, pitch = plus("own_cells", place * memory.result_cells), self.shape.n // memory.cell_words
            self.shader.line(f"subgroupMatrixStore<row_major>(&cells, {at}, sum{result}, {pitch}u);")

    def _totals(self, results: range) -> list[tuple[str, str]]:
        """The registers in which a lane keeps its share of these results, and the quads that they mirror."""
        turns = range(ceil_div(len(results) * self.quads, self.shape.lanes))
        return [(f"total{results[0]}_{turn}", plus("lane", turn * self.shape.lanes)) for turn in turns]

    def _transfer(self) -> None:
        shader, step = self.shader, self.memory.step
        steps = max(_K_PER_TRANSFER // self.tiling.depth, 1)
        with shader.block(f"if k / {step}u % {steps}u == {steps - 1}u || k + {step}u >= k_end"):
            for results in self.rounds:
                self._store_results(results)
                shader.line("workgroupBarrier();")
                shader.line(
                    *(f"{name} += quad_at(own_cells, {quad});" for name, quad in self._totals(results))
                )
                shader.line(*(f"sum{result} = Sums();" for result in results), "workgroupBarrier();")

    def _finish(self) -> None:
        shader, shape = self.shader, self.shape
        for results in self.rounds:
            quads = len(results) * self.quads
            if self.memory.is_split:
                for name, quad in self._totals(results):
                    shader.line(
                        f"if {quad} < {quads}u {{ cells[own_cells + {quad}] = bitcast<vec4<u32>>({name}); }}"
                    )
            else:
                self._store_results(results)
            shader.line("workgroupBarrier();")
            with shader.block(f"for (var quad = lane; quad < {quads}u; quad += {shape.lanes}u)"):
                shader.line(
                    f"let result = {plus(f'quad / {self.quads}u', results[0])};",
                    f"let row = own_row + result / {self.across}u * {shape.m}u"
                    f" + quad / {shape.n // 4}u % {shape.m}u;",
                    f"let column = own_column + result % {self.across}u * {shape.n}u"
                    f" + quad % {shape.n // 4}u * 4u;",
                    "let sums = quad_at(own_cells, quad);",
                )
                values = [self._true_sum(total, i) for i, total in enumerate(components("sums", 4))]
                shader.line(*(f"let value{i} = {value};" for i, value in enumerate(values)))
                shader.line(
                    "put(first_row + row, first_column + column, vec4(value0, value1, value2, value3));"
                )
            if results is not self.rounds[-1]:
                shader.line("workgroupBarrier();")

    def _true_sum(self, total: str, offset: int) -> str:
        shader, column = self.shader, plus("column", offset)
        if self.memory.is_split:
            halves.declare_unscaled(shader, self.product)
            return f"unscaled({total}, batch, first_row + row, first_column + {column}, k_start, k_end)"
        if self.memory.splits_weights:
            return f"repaired({total}, first_row + row, first_column + {column}, k_start, k_end)"
        factors: tuple[Factor, Factor] = factors_of(self.product)
        zeros = (
            zero_point(shader, factors[0], "first_row + row"),
            zero_point(shader, factors[1], f"first_column + {column}"),
        )
        sums = ("atomicLoad(&a_sums[row])", f"atomicLoad(&b_sums[{column}])")
        return corrected(factors, total, zeros, sums, "i32(k_end - k_start)")
