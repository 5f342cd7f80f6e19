"""The micro-kernel whose lanes lie along K."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from tilewright.backends.cpu.codegen import vectors
from tilewright.backends.cpu.codegen.ir import I64, Function, Type, Value, Variable
from tilewright.backends.cpu.codegen.isa import CACHE_LINE
from tilewright.backends.cpu.codegen.vectors import Count
from tilewright.backends.cpu.gemm.dequantising import Coding, Parts, read_words
from tilewright.backends.cpu.gemm.packing import in_steps
from tilewright.backends.cpu.gemm.tile import Grid, Tile, TileArguments

_BYTES_AHEAD = 8192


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


@dataclass(frozen=True)
class QuantisedDotTile(DotTile):
    """The weights are expanded in registers. X was dealt out to meet them in the lanes where they lie."""

    coding: Coding

    def multiply(self, f: Function, place: TileArguments, start: Grid) -> Grid:
        """One column after another, since they lie so: memory then sees three straight runs."""
        params, coding, vector, depth = place.params, self.coding, self.math.vector, place.frame.depth
        parts, y_column = Parts(self.isa, coding, params, place.frame), params.y_column
        x_rows = [place.x + params.x_pitch * i for i in range(self.rows)]
        sums = [f.allocate(f"[{self.columns} x {vector}]", "sums") for _ in x_rows]
        run = coding.run(vector.lanes)
        whole = depth - depth % (run * self.runs_at_once)

        @contextmanager
        def each_column(resumes: bool) -> Iterator[tuple[Value, Value, list[Variable]]]:
            with f.loop("column", 0, self.columns) as j:
                own = [row + j * vector.bytes for row in sums]
                totals = [Variable("sum", x.load(vector) if resumes else f.constant(vector, 0)) for x in own]
                yield place.column + j, place.y + y_column * j, totals
                for address, total in zip(own, totals, strict=True):
                    address.store(total.get())

        def step(
            column: Value, line: Value, totals: list[Variable], firsts: list[Value], count: Value | None
        ) -> None:
            if self.prefetch:
                per_byte = 8 // coding.bits
                parts.prefetch(column, firsts[0] + _BYTES_AHEAD * per_byte)
                for first in firsts[:: CACHE_LINE // vector.bytes]:
                    vectors.prefetch(line + first // per_byte + _BYTES_AHEAD, 2)
            runs = [read_words(self.isa, coding, line, first, count) for first in firsts]
            self.add_runs(x_rows, firsts[0], runs, parts.of_run(column, firsts[0], count, len(runs)), totals)

        with each_column(False) as own, f.loop("k", 0, whole, run * self.runs_at_once) as k:
            step(*own, [k, *(k + number * run for number in range(1, self.runs_at_once))], None)

        def add_rest(done: Value, count: Value | None) -> None:
            """The columns are the inner loop here, so that they share the work on the masks."""
            with each_column(True) as own:
                step(*own, [whole + done], count)

        in_steps(depth - whole, run, "k", add_rest)
        columns = ([(row + j * vector.bytes).load(vector) for j in range(self.columns)] for row in sums)
        return [[vectors.lane_sums(row) * self.shrunk_by] for row in columns]

    @property
    def runs_at_once(self) -> int:
        return 1

    @property
    def shrunk_by(self) -> int:
        """Sums are this much too small until the end, so that none overflows before its scale is applied."""
        return self.coding.per_lane << self.coding.bits

    def add_runs(
        self,
        x_rows: list[Value],
        k: Value,
        runs: list[Value],
        parts: tuple[Value, Value],
        totals: list[Variable],
    ) -> None:
        """Vectors of a column's bytes, with their scales and zero points, times each row. Here it is one."""
        vector, (scales, zeros), [words] = self.math.vector, parts, runs
        starts, sums = [row + k * vector.element_bytes for row in x_rows], list[Value]()
        for number, y in enumerate(self.coding.levels(words, zeros, 1 / self.shrunk_by)):
            xs = [(start + number * vector.bytes).load(vector, "x") for start in starts]
            sums = [x.times_plus(y, sums[i]) if number else x * y for i, x in enumerate(xs)]
        for total, part in zip(totals, sums, strict=True):
            total.set(part.times_plus(scales, total.get()))
