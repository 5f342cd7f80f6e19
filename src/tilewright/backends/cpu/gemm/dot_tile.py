"""The micro-kernel whose lanes lie along K."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tilewright.backends.cpu.codegen import vectors
from tilewright.backends.cpu.codegen.ir import I64, Function, Type, Value
from tilewright.backends.cpu.codegen.vectors import Count
from tilewright.backends.cpu.gemm.packing import in_steps
from tilewright.backends.cpu.gemm.tile import Grid, Tile, TileArguments


@dataclass(frozen=True)
class DotTile(Tile):
    """Dot products: the lanes lie along K, so a Y that is contiguous along K is read in place."""

    columns: int
    x_dtype: str | None  # None is packed.

    def counts(self, place: TileArguments) -> list[Count]:
        return [self.columns]

    def multiply(self, f: Function, place: TileArguments, start: Grid) -> Grid:
        math, params, stored = self.math, place.params, self.math.stored(self.dtype)
        x_rows = [place.x + params.x_pitch * i for i in range(self.rows)]
        y_columns = [place.y + params.y_column * j for j in range(self.columns)]
        next_tile = params.y_column * self.columns
        [chain] = self.accumulators(f, self.columns, 1, start)

        def step(k: Value, read: Callable[[Value, Type], Value], whole: bool) -> None:
            def read_x(i: int) -> Value:
                if i == self.rows:
                    return math.ones(f)
                if self.x_dtype is None:
                    address = x_rows[i] + k * (math.word.bytes // math.group)
                    return read(address, math.vector) if aligns else address.load(math.vector, "x")
                return math.x_words(read(x_rows[i] + k * stored.element_bytes, stored), self.x_dtype, None)

            def read_y(j: int) -> Value:
                address = y_columns[j] + k * stored.element_bytes
                if self.prefetch and whole:
                    vectors.prefetch(address + next_tile, 2)
                return math.y_words(read(address, stored))

            # The shorter side stays in registers while the longer one streams past.
            xs: dict[int, Value] = {}
            ys: dict[int, Value] = {}
            cells = [(i, j) for i in range(len(chain)) for j in range(self.columns)]
            for i, j in sorted(cells, key=lambda cell: cell if len(chain) > self.columns else cell[::-1]):
                x = xs[i] = xs.get(i) or read_x(i)
                y = ys[j] = ys.get(j) or read_y(j)
                chain[i][j].set(math.multiply_add(chain[i][j].get(), x, y))

        # A load that straddles two cache lines costs two. So the first step starts before Y, on a boundary.
        # That only rotates the lanes, and the result has the same bits wherever Y lies.
        aligns = not math.is_integer and self.isa.masks(stored.element_bytes)
        depth, aligned = place.frame.depth, f.index(0)
        if aligns:
            skipped = place.y.cast("ptrtoint", I64) % stored.bytes // stored.element_bytes
            aligned = (aligned - skipped) & (stored.lanes - 1)
            with f.when(skipped > 0):
                mask = vectors.first_lanes(depth + skipped, stored.lanes)
                mask &= vectors.first_lanes(skipped, stored.lanes) ^ 1
                step(f.index(0) - skipped, partial(vectors.read_masked, mask=mask), whole=False)

        def later_step(k: Value, count: Value | None) -> None:
            step(aligned + k, partial(vectors.read, self.isa, count=count), whole=count is None)

        in_steps((depth - aligned).at_least(0), stored.lanes, "k", later_step)
        return [[vectors.lane_sums([total.get() for total in row])] for row in chain]
