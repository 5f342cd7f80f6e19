"""What micro-kernels share. Each sums one tile of the output in registers, over one block of K."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.backends.cpu.codegen import vectors
from tilewright.backends.cpu.codegen.ir import I8, I32, I64, POINTER, Function, Value, Variable
from tilewright.backends.cpu.codegen.records import View
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.codegen.vectors import Count
from tilewright.backends.cpu.gemm.arithmetic import Arithmetic, extended
from tilewright.backends.cpu.gemm.block_scales import BlockScales
from tilewright.backends.cpu.gemm.epilogue import Output, read_lanes
from tilewright.backends.cpu.gemm.parameters import FRAME, PARAMETERS, Epilogue, Order, ZeroPoints
from tilewright.kernel.sizes import ceil_div

# A multiply-add takes 4 cycles, and 2 start in each: with fewer sums than this in flight, the unit waits.
SUMS_IN_FLIGHT = 8

Grid = list[list[Value]]


class TileArguments(NamedTuple):
    params: View
    frame: View
    x: Value
    y: Value
    sums: Value
    row: Value
    column: Value
    columns: Value
    ahead: Value  # Where to prefetch X.


@dataclass(frozen=True)
class Tile(Routine):
    dtype: str  # Y's.
    rows: int
    y_order: Order | None  # None is packed.
    zero_points: ZeroPoints | None
    epilogue: Epilogue | None  # None leaves the sums in memory.
    prefetch: bool
    block_scales: BlockScales | None

    @property
    def math(self) -> Arithmetic:
        return Arithmetic(self.isa, self.dtype)

    @property
    def needs_y_sums(self) -> bool:
        zeros = self.zero_points
        return zeros is not None and (zeros.x is not None or self.math.flips(zeros.x_dtype))

    @property
    def summed_rows(self) -> int:
        """Where no packing has summed Y's columns, one more row of X, all ones, does."""
        return self.rows + (self.needs_y_sums and not self.has_y_notes)

    @property
    def has_y_notes(self) -> bool:
        return self.y_order in (None, "panels")

    def y_notes(self, place: TileArguments, number: int) -> Value:
        """The address of those for one vector of columns. A constant's are of all K, and end its panel."""
        params, frame, lanes = place.params, place.frame, self.math.lanes
        if self.y_order is None:
            return frame.y_sums + (place.column + number * lanes) * I32.bytes
        end = params.y_column * (lanes * (number + 1)) - frame.first_k * params.y_depth
        return place.y + (end - self.isa.vector_bytes)

    @abstractmethod
    def counts(self, place: TileArguments) -> list[Count]:
        """The columns in each vector of a row."""

    @abstractmethod
    def multiply(self, f: Function, place: TileArguments, start: Grid) -> Grid:
        """The products, added to `start` unless that is empty."""

    def write(self, f: Function) -> None:
        params, frame, *rest = f.parameters(
            **dict.fromkeys(("params", "frame", "x", "y", "sums"), POINTER),
            **dict.fromkeys(("row", "column", "columns"), I64),
            ahead=POINTER,
        )
        place = TileArguments(PARAMETERS.at(params), FRAME.at(frame), *rest)
        counts, zeros = self.counts(place), self.zero_points
        start: Grid = []
        if zeros and self.has_y_notes:
            # Packing has made every sum that the correction needs, and starting from it saves an addition.
            nothing = [[f.constant(self.math.vector, 0)] * len(counts) for _ in range(self.rows)]
            start = self._less_zero_points(f, place, nothing, zeros)
        grid = self.multiply(f, place, start)
        if zeros and not start:
            grid = self._less_zero_points(f, place, grid, zeros)
        if scales := self.block_scales:
            grid = scales.applied(self.isa, place.params, place.frame, place.row, place.column, grid)
        totals = [[Variable("total", value) for value in row] for row in grid]
        size, pitch = self.isa.vector_bytes, place.params.sum_pitch
        cells = [(i, j, total) for i, row in enumerate(totals) for j, total in enumerate(row)]
        # Rows of sums are padded to whole vectors, so only a tile of fixed, narrower width needs a mask.
        widths = [count if isinstance(count, int) else None for count in counts]
        with f.when(place.frame.resumes.differs(0)):
            for i, j, total in cells:
                earlier = vectors.read(self.isa, place.sums + pitch * i + j * size, total.type, widths[j])
                total.set(total.get() + earlier)
        if self.epilogue:
            with f.when(place.frame.is_last.differs(0)):
                at = (place.row, place.column)
                output = Output(self.isa, self.epilogue, place.params, place.frame, at, turned=False)
                for i, j, total in cells:
                    output.write(i, j * self.math.lanes, total.get(), counts[j])
                f.leave()
        for i, j, total in cells:
            vectors.write(self.isa, place.sums + pitch * i + j * size, total.get(), widths[j])

    def _less_zero_points(self, f: Function, place: TileArguments, grid: Grid, zeros: ZeroPoints) -> Grid:
        """Σ(x − p)(y − q) = Σxy − q·Σx − p·(Σy − K·q), which holds when int32 wraps too."""
        math, params, frame = self.math, place.params, place.frame
        lanes, counts = math.lanes, self.counts(place)
        qs: list[Value] = []
        if zeros.y:
            for j, count in enumerate(counts[:1] if zeros.y == "constant" else counts):
                stride = params.y_zero_column
                address = frame.y_zero + (place.column + j * lanes) * stride
                stored = read_lanes(self.isa, address, I8.times(lanes), zeros.y, stride, count)
                qs.append(extended(stored, self.dtype, I32))
            qs *= len(counts) // len(qs)
        y_sums: list[Value] = []
        if self.needs_y_sums:
            for j in range(len(counts)):
                total = self.y_notes(place, j).load(math.vector) if self.has_y_notes else grid[-1][j]
                total = frame.first_k.equals(0).choose(total, 0) if self.y_order == "panels" else total
                y_sums.append(total - qs[j] * frame.depth.cast("trunc", I32).splat(lanes) if qs else total)

        shift = (128 if zeros.x_dtype == "int8" else -128) if math.flips(zeros.x_dtype) else 0
        by_p: list[Value] = []
        result = grid[: self.rows]
        for i, row in enumerate(result):
            if y_sums and (i == 0 or zeros.x == "each"):
                p = f.constant(I32, shift)
                if zeros.x:
                    stored = (frame.x_zero + (place.row + i) * params.x_zero_row).load(I8)
                    p += extended(stored, zeros.x_dtype, I32)
                by_p = [p.splat(lanes) * total for total in y_sums]
            for j, term in enumerate(by_p):
                row[j] -= term
            if qs:
                x_sum = (frame.x_sums + (place.row + i) * I32.bytes).load(I32).splat(lanes)
                for j, q in enumerate(qs):
                    row[j] -= q * x_sum
        return result

    def accumulators(
        self, f: Function, columns: int, most_chains: int, start: Grid
    ) -> list[list[list[Variable]]]:
        """A small tile has several chains of them, which take turns along K."""
        chains = min(most_chains, ceil_div(SUMS_IN_FLIGHT, self.summed_rows * columns))
        zero = f.constant(self.math.vector, 0)
        nothing = [[zero] * columns] * self.summed_rows
        return [
            [[Variable(f"sum.{i}.{j}", value) for j, value in enumerate(row)] for i, row in enumerate(grid)]
            for grid in (start or nothing, *[nothing] * (chains - 1))
        ]
