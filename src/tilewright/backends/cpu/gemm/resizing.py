"""A product's kernel for fewer rows. It keeps the buffers and the number of blocks, which shrink evenly."""

from dataclasses import replace

from tilewright.backends.cpu.codegen.isa import Isa
from tilewright.backends.cpu.gemm.blocking import cut, program_for
from tilewright.backends.cpu.gemm.oriented import oriented
from tilewright.backends.cpu.gemm.parameters import Blocking, Method
from tilewright.backends.cpu.gemm.routines import tiles_for
from tilewright.backends.cpu.runtime.binding import Bound
from tilewright.kernel.calling import Kernel
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.problem import Gemm


class Resizer:
    """It changes a few words of a bound program, since making one anew takes as long as a small product."""

    def __init__(self, problem: Gemm, isa: Isa, method: Method, config: Blocking) -> None:
        self._method, self._config = method, config
        self._view = oriented(problem, isa, config.swap)
        self._blocks = cut(self._view, config)
        self._whole = whole = program_for(problem, isa, method, config)
        # The product's rows are the nest's columns where the operands have changed places.
        names = ("n", "panels", "column_blocks") if config.swap else ("m", "strips", "row_blocks")
        self._size_places = [whole.place_of_param(name) for name in names]
        self._most_blocks: int = getattr(self._blocks, names[2])
        self._tile = config.tile_columns if config.swap else config.tile_rows
        self._strides_per_row = {
            whole.place_of_stride(role, axis): stride // problem.m
            for role in problem.by_row
            for axis, stride in enumerate(whole.operands[role])
        }
        self._by_edge: dict[int, Bound] = {}

    def kernel(self, rows: int) -> Kernel:
        whole, tiles = self._whole, ceil_div(rows, self._tile)
        blocks = min(self._most_blocks, tiles)
        tasks = [self._blocks.tasks // self._most_blocks * blocks]
        if self._blocks.slices > 1:
            band_rows, m = whole.params["band_rows"], self._view.m if self._config.swap else rows
            assert isinstance(band_rows, int)
            tasks.append(self._view.batches * ceil_div(m, band_rows))
        changes = whole.changes_for(tasks)
        changes.update(zip(self._size_places, (rows, tiles, blocks), strict=True))
        for place, stride in self._strides_per_row.items():
            changes[place] = stride * rows
        return self._with_edge_of(rows).kernel(changes)

    def _with_edge_of(self, rows: int) -> Bound:
        view, swap = self._view, self._config.swap
        like = min(rows, self._tile + rows % self._tile)
        if swap and self._method != "dot" and like % view.lanes:
            like |= view.lanes - 1  # A mask serves any part of the last vector.
        if like not in self._by_edge:
            view = replace(view, n=like) if swap else replace(view, m=like)
            params = self._whole.params | tiles_for(view, self._method, self._config, self._blocks.slices)
            self._by_edge[like] = Bound(replace(self._whole, params=params), ("alpha", "beta"))
        return self._by_edge[like]
