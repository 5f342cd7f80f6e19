"""The micro-kernels: one tile of the output, summed in registers over one block of K."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.backends.cpu.codegen import vectors
from tilewright.backends.cpu.codegen.ir import I8, I32, I64, POINTER, Function, Value, Variable
from tilewright.backends.cpu.codegen.records import View
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.codegen.vectors import Count
from tilewright.backends.cpu.forms import CACHE_LINE
from tilewright.backends.cpu.product.arithmetic import Arithmetic, extended
from tilewright.backends.cpu.product.epilogue import Output, read_lanes
from tilewright.backends.cpu.product.packing import in_steps, read_across
from tilewright.backends.cpu.product.plan import FRAME, PLAN, Epilogue, Order, ZeroPoints

UNROLL = 4
# A multiply-add takes 4 cycles, and 2 start in each: with fewer sums than this in flight, the unit waits.
SUMS_IN_FLIGHT = 8

Grid = list[list[Value]]


def prefetches_per_turn(rows: int) -> int:
    """A turn of the unrolled loop takes a quarter of a line from each row of X."""
    return -(-rows // 4)


class Place(NamedTuple):
    plan: View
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

    @property
    def math(self) -> Arithmetic:
        return Arithmetic(self.form, self.dtype)

    @property
    def needs_y_sums(self) -> bool:
        zeros = self.zero_points
        return zeros is not None and (zeros.x is not None or self.math.flips(zeros.x_dtype))

    @property
    def summed_rows(self) -> int:
        """Where no packing has summed Y's columns, one more row of X, all ones, does."""
        return self.rows + (self.needs_y_sums and self.y_order is not None)

    @abstractmethod
    def counts(self, place: Place) -> list[Count]:
        """The columns in each vector of a row."""

    @abstractmethod
    def multiply(self, f: Function, place: Place) -> Grid: ...

    def write(self, f: Function) -> None:
        plan, frame, *rest = f.parameters(
            **dict.fromkeys(("plan", "frame", "x", "y", "sums"), POINTER),
            **dict.fromkeys(("row", "column", "columns"), I64),
            ahead=POINTER,
        )
        place = Place(PLAN.at(plan), FRAME.at(frame), *rest)
        grid = self.multiply(f, place)
        counts = self.counts(place)
        if self.zero_points:
            grid = self._less_zero_points(f, place, grid, self.zero_points)
        totals = [[Variable("total", value) for value in row] for row in grid]
        size, pitch = self.form.vector_bytes, place.plan.sum_pitch
        cells = [(i, j, total) for i, row in enumerate(totals) for j, total in enumerate(row)]
        # Rows of sums are padded to whole vectors, so only a tile of fixed, narrower width needs a mask.
        widths = [count if isinstance(count, int) else None for count in counts]
        with f.when(place.frame.resumes.differs(0)):
            for i, j, total in cells:
                earlier = vectors.read(self.form, place.sums + pitch * i + j * size, total.type, widths[j])
                total.set(total.get() + earlier)
        if self.epilogue:
            with f.when(place.frame.is_last.differs(0)):
                at = (place.row, place.column)
                output = Output(self.form, self.epilogue, place.plan, place.frame, at, turned=False)
                for i, j, total in cells:
                    output.write(i, j * self.math.lanes, total.get(), counts[j])
                f.leave()
        for i, j, total in cells:
            vectors.write(self.form, place.sums + pitch * i + j * size, total.get(), widths[j])

    def _less_zero_points(self, f: Function, place: Place, grid: Grid, zeros: ZeroPoints) -> Grid:
        """Σ(x − p)(y − q) = Σxy − q·Σx − p·(Σy − K·q), which holds when int32 wraps too."""
        math, plan, frame = self.math, place.plan, place.frame
        lanes, counts = math.lanes, self.counts(place)
        qs: list[Value] = []
        if zeros.y:
            for j, count in enumerate(counts[:1] if zeros.y == "constant" else counts):
                stride = plan.y_zero_column
                address = frame.y_zero + (place.column + j * lanes) * stride
                stored = read_lanes(self.form, address, I8.times(lanes), zeros.y, stride, count)
                qs.append(extended(stored, self.dtype, I32))
            qs *= len(counts) // len(qs)
        y_sums: list[Value] = []
        if self.needs_y_sums:
            packed = frame.y_sums + place.column * I32.bytes
            for j in range(len(counts)):
                total = grid[-1][j] if self.y_order else (packed + j * math.vector.bytes).load(math.vector)
                y_sums.append(total - qs[j] * frame.depth.cast("trunc", I32).splat(lanes) if qs else total)

        shift = (128 if zeros.x_dtype == "int8" else -128) if math.flips(zeros.x_dtype) else 0
        by_p: list[Value] = []
        result = grid[: self.rows]
        for i, row in enumerate(result):
            if y_sums and (i == 0 or zeros.x == "each"):
                p = f.constant(I32, shift)
                if zeros.x:
                    stored = (frame.x_zero + (place.row + i) * plan.x_zero_row).load(I8)
                    p += extended(stored, zeros.x_dtype, I32)
                by_p = [p.splat(lanes) * total for total in y_sums]
            for j, term in enumerate(by_p):
                row[j] -= term
            if qs:
                x_sum = (frame.x_sums + (place.row + i) * I32.bytes).load(I32).splat(lanes)
                for j, q in enumerate(qs):
                    row[j] -= q * x_sum
        return result

    def zeros(self, f: Function, columns: int, most_chains: int) -> list[list[list[Variable]]]:
        """Accumulators. A small tile has several chains of them, which take turns along K."""
        chains = min(most_chains, -(-SUMS_IN_FLIGHT // (self.summed_rows * columns)))
        zero = f.constant(self.math.vector, 0)
        return [
            [[Variable(f"sum.{i}.{j}", zero) for j in range(columns)] for i in range(self.summed_rows)]
            for _ in range(chains)
        ]


def _joined(chains: list[list[list[Variable]]]) -> Grid:
    return [
        [sum((other.get() for other in others), first.get()) for first, *others in zip(*rows, strict=True)]
        for rows in zip(*chains, strict=True)
    ]


@dataclass(frozen=True)
class OuterTile(Tile):
    """A sum of outer products: each word of X is broadcast against `vectors` vectors of Y."""

    vectors: int
    panel_vectors: int  # Of a packed panel, which an edge tile may not use in full.
    masked: bool  # The last vector is a partial one.
    x_is_strided: bool

    def counts(self, place: Place) -> list[Count]:
        last = place.columns - (self.vectors - 1) * self.math.lanes if self.masked else None
        return [*[None] * (self.vectors - 1), last]

    def multiply(self, f: Function, place: Place) -> Grid:
        math, plan, depth = self.math, place.plan, place.frame.depth
        size, group, stored = self.form.vector_bytes, math.group, math.stored(self.dtype)
        x_step = plan.x_depth if self.x_is_strided else math.word.bytes
        x_rows = [place.x + plan.x_pitch * i for i in range(self.rows)]
        y_depth, y_vector = plan.y_depth, plan.y_column * math.lanes
        chains = self.zeros(f, self.vectors, UNROLL)

        def read_y(word: Value, elements: Value | None) -> list[Value]:
            if self.y_order is None:
                first = place.y + word * (self.panel_vectors * size)
                return [(first + j * size).load(math.vector, "y") for j in range(self.vectors)]
            if self.y_order == "panels":
                first = place.y + word * stored.bytes
                return [math.y_words((first + y_vector * j).load(stored, "y")) for j in range(self.vectors)]
            first = place.y + word * group * y_depth
            if self.prefetch and self.y_order == "across":
                width = self.vectors * math.lanes * stored.element_bytes
                for element in range(group):
                    for offset in range(0, width, CACHE_LINE):
                        vectors.prefetch(first + y_depth * element + (max(width, 512) + offset), 2)
            count, stride = place.columns if self.masked else None, self.y_order == "strided"
            return read_across(
                math,
                first,
                y_depth,
                self.vectors,
                count=count,
                depth=elements,
                stride=plan.y_column if stride else None,
            )

        def step(word: Value, chain: list[list[Variable]], elements: Value | None = None) -> None:
            ys, offset = read_y(word, elements), word * x_step
            for i, row in enumerate(chain):
                x = (x_rows[i] + offset).load(math.word, "x").splat(math.lanes) if i < self.rows else None
                for total, y in zip(row, ys, strict=True):
                    total.set(math.multiply_add(total.get(), x or math.ones(f), y))

        # Packing pads a last, partial word with zeros; the caller's own array ends inside it.
        padded = self.y_order in (None, "panels")
        words = (depth + (group - 1) if padded else depth) // group
        unrolled = words - words % UNROLL
        looks_ahead = self.prefetch and self.y_order is None
        if looks_ahead:
            self._prefetch_sums(place)
        near, far = plan.ahead_near, plan.ahead_far
        with f.loop("word", 0, unrolled, UNROLL) as word:
            if looks_ahead:
                turn, share = word // UNROLL, prefetches_per_turn(self.rows)
                first = place.ahead + turn % 4 * share * near + turn // 4 * far
                for i in range(share):
                    vectors.prefetch(first + near * i, 2)
            if len(chains) > 1 or self._unrolls():
                for offset in range(UNROLL):
                    step(word + offset, chains[offset % len(chains)])
            else:
                with f.loop("step", word, word + UNROLL) as each:
                    step(each, chains[0])
        with f.loop("word", unrolled, words) as word:
            step(word, chains[0])
        if group > 1 and not padded:
            with f.when((depth % group).differs(0)):
                step(words, chains[0], depth % group)
        return _joined(chains)

    def _unrolls(self) -> bool:
        """LLVM mixes the steps of an unrolled loop, and then spills sums, except in these roomy cases."""
        fused = "fma" in self.form.features and self.math.group != 2
        return fused and (self.summed_rows + 1) * self.vectors + 1 < self.form.registers

    def _prefetch_sums(self, place: Place) -> None:
        """What the tile reads and writes at its end arrives while it multiplies."""
        f, plan, frame = place.row.function, place.plan, place.frame

        def fetch(first: Value, pitch: Value, size: int) -> None:
            with f.loop("row", 0, self.rows) as i:
                for offset in (*range(0, size, CACHE_LINE), size - 1):
                    vectors.prefetch(first + i * pitch + offset, 2)

        with f.when(plan.keeps_sums.differs(0)):
            fetch(place.sums, plan.sum_pitch, self.vectors * self.form.vector_bytes)
        if self.epilogue:
            with f.when(frame.is_last.differs(0)):
                first = frame.out + place.row * plan.out_row + place.column * plan.out_column
                stored = self.math.stored(self.epilogue.dtype).element_bytes
                fetch(first, plan.out_row, self.vectors * self.math.lanes * stored)


@dataclass(frozen=True)
class DotTile(Tile):
    """Dot products: the lanes lie along K, so a Y that is contiguous along K is read in place."""

    columns: int
    x_dtype: str | None  # None is packed.

    def counts(self, place: Place) -> list[Count]:
        return [self.columns]

    def multiply(self, f: Function, place: Place) -> Grid:
        math, plan, stored = self.math, place.plan, self.math.stored(self.dtype)
        x_rows = [place.x + plan.x_pitch * i for i in range(self.rows)]
        y_columns = [place.y + plan.y_column * j for j in range(self.columns)]
        next_tile = plan.y_column * self.columns
        [chain] = self.zeros(f, self.columns, 1)

        def read_x(i: int, k: Value, count: Value | None) -> Value:
            if i == self.rows:
                return math.ones(f)
            if self.x_dtype is None:
                return (x_rows[i] + k * (math.word.bytes // math.group)).load(math.vector, "x")
            elements = vectors.read(self.form, x_rows[i] + k * stored.element_bytes, stored, count)
            return math.x_words(elements, self.x_dtype, count)

        def read_y(j: int, k: Value, count: Value | None) -> Value:
            address = y_columns[j] + k * stored.element_bytes
            if self.prefetch and count is None:
                vectors.prefetch(address + next_tile, 2)
            return math.y_words(vectors.read(self.form, address, stored, count))

        def step(k: Value, count: Value | None) -> None:
            # The shorter side stays in registers while the longer one streams past.
            xs: dict[int, Value] = {}
            ys: dict[int, Value] = {}
            cells = [(i, j) for i in range(len(chain)) for j in range(self.columns)]
            for i, j in sorted(cells, key=lambda cell: cell if len(chain) > self.columns else cell[::-1]):
                x = xs[i] = xs.get(i) or read_x(i, k, count)
                y = ys[j] = ys.get(j) or read_y(j, k, count)
                chain[i][j].set(math.multiply_add(chain[i][j].get(), x, y))

        in_steps(place.frame.depth, stored.lanes, "k", step)
        return [[vectors.lane_sums([total.get() for total in row])] for row in chain]
