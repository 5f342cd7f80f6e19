"""A product's program for fewer rows. It keeps the buffers and the number of blocks, which shrink evenly."""

from dataclasses import replace

from tilewright.backends.cpu.codegen.isa import Isa
from tilewright.backends.cpu.gemm.blocking import Blocking, Method, cut, program_for, tiles_for
from tilewright.backends.cpu.gemm.oriented import oriented
from tilewright.backends.cpu.runtime.program import Program, Stage, Word
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.problem import Gemm


class Resizer:
    def __init__(self, problem: Gemm, isa: Isa, method: Method, config: Blocking) -> None:
        self._method, self._config, self._most = method, config, problem.m
        self._view = oriented(problem, isa, config.swap)
        self._blocks = cut(self._view, config)
        self._whole = program_for(problem, isa, method, config)
        self._growing = list(problem.by_row) if problem.batch else []
        # The product's rows are the nest's columns where the operands have changed places.
        self._names = ("n", "panels", "column_blocks") if config.swap else ("m", "strips", "row_blocks")
        self._tile = config.tile_columns if config.swap else config.tile_rows
        self._edges: dict[int, dict[str, Word]] = {}

    def program(self, rows: int) -> Program:
        whole, tiles, most_blocks = (
            self._whole,
            ceil_div(rows, self._tile),
            getattr(self._blocks, self._names[2]),
        )
        blocks = min(most_blocks, tiles)
        params = whole.params | self._tiles(rows) | dict(zip(self._names, (rows, tiles, blocks), strict=True))
        tasks = [self._blocks.tasks // most_blocks * blocks]
        if self._blocks.slices > 1:
            tasks.append(self._view.batches * ceil_div(params["m"], params["band_rows"]))  # type: ignore[arg-type]
        stages = [
            Stage(x.task, n, min(x.threads, n), x.grain) for x, n in zip(whole.stages, tasks, strict=True)
        ]
        strides = {role: [s // self._most * rows for s in whole.operands[role]] for role in self._growing}
        sizes = whole.batch, whole.scratch_bytes, whole.shared_bytes
        return Program(tuple(stages), whole.record, params, whole.operands | strides, *sizes)

    def _tiles(self, rows: int) -> dict[str, Word]:
        like = min(rows, self._tile + rows % self._tile)
        if like not in self._edges:
            view = replace(self._view, n=like) if self._config.swap else replace(self._view, m=like)
            self._edges[like] = tiles_for(view, self._method, self._config, self._blocks)
        return self._edges[like]
