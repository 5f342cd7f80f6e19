"""The scales of blocks of 8-bit floats. A tile's depth lies inside one block, so they multiply its sums."""

from typing import NamedTuple

from tilewright.backends.cpu.codegen import vectors
from tilewright.backends.cpu.codegen.ir import Value
from tilewright.backends.cpu.codegen.isa import Isa
from tilewright.backends.cpu.codegen.records import View
from tilewright.backends.cpu.codegen.types import TYPES


class BlockScales(NamedTuple):
    """The type of each factor's, if it has any."""

    x: str | None
    y: str | None

    def applied(
        self, isa: Isa, params: View, frame: View, row: Value, column: Value, grid: list[list[Value]]
    ) -> list[list[Value]]:
        lanes, block = grid[0][0].type.lanes, frame.first_k >> params.block_depth_shift

        def scales(side: str, dtype: str, lines: list[Value]) -> Value:
            line, depth, shift = (getattr(params, f"{side}_block_{x}") for x in ("line", "depth", "shift"))
            first, type = getattr(frame, f"{side}_block") + block * depth, TYPES[dtype]
            stored = [(first + (x >> shift) * line).load(type.stored) for x in lines]
            return type.widen(isa, vectors.of_scalars(stored) if stored[1:] else stored[0].splat(lanes))

        if self.x:
            by_row = (scales("x", self.x, [(row + i).at_most(params.m - 1)]) for i in range(len(grid)))
            grid = [[total * scale for total in own] for own, scale in zip(grid, by_row, strict=True)]
        if self.y:
            columns = [(column + i).at_most(params.n - 1) for i in range(len(grid[0]) * lanes)]
            by_vector = [scales("y", self.y, columns[i : i + lanes]) for i in range(0, len(columns), lanes)]
            grid = [[total * scale for total, scale in zip(own, by_vector, strict=True)] for own in grid]
        return grid
