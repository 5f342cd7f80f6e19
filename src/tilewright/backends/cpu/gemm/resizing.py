"""A product's kernel for fewer rows. It keeps the buffers and the number of blocks, which shrink evenly."""

from dataclasses import replace

from tilewright.backends.cpu.codegen.isa import Isa
from tilewright.backends.cpu.gemm.blocking import cut, program_for
from tilewright.backends.cpu.gemm.oriented import oriented
from tilewright.backends.cpu.gemm.parameters import Blocking, Method
from tilewright.backends.cpu.gemm.routines import tiles_for
from tilewright.backends.cpu.runtime.binding import Bound
from tilewright.backends.cpu.runtime.program import Program
from tilewright.backends.cpu.runtime.row_table import Growth, reduced_rows
from tilewright.kernel.calling import Kernel
from tilewright.problem.problem import Gemm


class Resizer:
    """It changes a few words of a program, since making one anew takes as long as a small product."""

    def __init__(self, problem: Gemm, isa: Isa, method: Method, config: Blocking) -> None:
        self._method, self._config = method, config
        self._view = oriented(problem, isa, config.swap)
        self._blocks = cut(self._view, config)
        self._whole = program_for(problem, isa, method, config)
        # The product's rows are the nest's columns where the operands have changed places.
        self.tile = config.tile_columns if config.swap else config.tile_rows
        self.growths = self._growths(problem)
        self._by_edge: dict[int, Bound] = {}

    def _growths(self, problem: Gemm) -> list[Growth]:
        whole, words, swap = self._whole, self._whole.words(), self._config.swap

        def growth(place: int, unit: int, factor: int = 1) -> Growth:
            most = words[place]
            assert isinstance(most, int)
            return Growth(place, unit, factor, most)

        names = ("n", "panels", "column_blocks") if swap else ("m", "strips", "row_blocks")
        paces = [(self.tile, self._blocks.tasks // getattr(self._blocks, names[2]))]
        if self._blocks.slices > 1 and not swap:
            band_rows = whole.params["band_rows"]
            assert isinstance(band_rows, int)
            paces.append((band_rows, self._view.batches))
        return [
            *map(growth, map(whole.place_of_param, names), (1, self.tile, self.tile)),
            *(
                growth(whole.place_in_stage(stage, field), *pace)
                for stage, pace in enumerate(paces)
                for field in ("tasks", "threads")
            ),
            *(
                growth(whole.place_of_stride(role, axis), 1, stride // problem.m)
                for role in problem.by_row
                for axis, stride in enumerate(whole.operands[role])
            ),
        ]

    def kernel(self, rows: int) -> Kernel:
        if (edge := self.edge_of(rows)) not in self._by_edge:
            self._by_edge[edge] = Bound(self.program(edge), ("alpha", "beta"))
        return self._by_edge[edge].kernel({growth.place: growth.at(rows) for growth in self.growths})

    def edge_of(self, rows: int) -> int:
        """The count whose program serves this one."""
        edge, lanes = reduced_rows(rows, self.tile), self._view.lanes
        if self._config.swap and self._method != "dot" and edge % lanes:
            edge |= lanes - 1  # A mask serves any part of the last vector.
        return edge

    def program(self, edge: int) -> Program:
        view = replace(self._view, n=edge) if self._config.swap else replace(self._view, m=edge)
        tiles = tiles_for(view, self._method, self._config, self._blocks.slices)
        return replace(self._whole, params=self._whole.params | tiles)
