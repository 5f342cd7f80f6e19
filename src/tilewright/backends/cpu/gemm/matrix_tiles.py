"""The micro-kernels of the matrix units. They read the panels that any packed tile does, or a constant's."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product

from tilewright.backends.cpu.codegen import vectors
from tilewright.backends.cpu.codegen.ir import BF16, I8, I16, I32, I64, VOID, Function, Value, Variable
from tilewright.backends.cpu.codegen.isa import Isa, MatrixUnit
from tilewright.backends.cpu.gemm.flushing import add_unflushed, could_flush
from tilewright.backends.cpu.gemm.outer_tile import OuterTile
from tilewright.backends.cpu.gemm.tile import Grid, TileArguments
from tilewright.kernel.sizes import ceil_div

AMX_SIDE = 16  # A register has so many rows, of so many words.
_AMX_REGISTERS = 8
_AMX_WORDS_AHEAD = 2 * AMX_SIDE
# By Y's type. X has the sign that Y lacks, as for vpdpbusd.
AMX_PRODUCTS = {"int8": "tdpbusd", "uint8": "tdpbsud", "bfloat16": "tdpbf16ps"}


@dataclass(frozen=True)
class MatrixTile(OuterTile):
    """As it stands, that of AVX512-BF16, whose instruction fits the loop of outer products."""

    def products(self, f: Function, place: TileArguments) -> Grid:
        return super().multiply(f, place, [])

    def multiply(self, f: Function, place: TileArguments, start: Grid) -> Grid:
        if self.math.is_integer:
            pairs = zip(self.products(f, place), start, strict=True)
            return [[x + y for x, y in zip(*pair, strict=True)] for pair in pairs]
        [totals] = self.accumulators(f, self.vectors, 1, start)
        rows = (place.frame.x_sums + place.row * I32.bytes).load(I32.times(self.rows))
        columns = [self.y_notes(place, j).load(I32.times(self.math.lanes)) for j in range(self.vectors)]
        is_tiny = could_flush(rows, columns)
        for condition, way in ((is_tiny ^ 1, self.products), (is_tiny, self._unflushed)):
            with f.when(condition):
                for row, values in zip(totals, way(f, place), strict=True):
                    for total, value in zip(row, values, strict=True):
                        total.set(value)
        return [[total.get() for total in row] for row in totals]

    def _unflushed(self, f: Function, place: TileArguments) -> Grid:
        sums, size = self.sum_buffer(f, self.rows), self.isa.vector_bytes
        with f.loop("row", 0, self.rows) as i:
            totals = [Variable("sum", f.constant(self.math.vector, 0)) for _ in range(self.vectors)]
            x_row, ys = place.x + place.params.x_pitch * i, self.y_vectors(place, place.y)
            add_unflushed(totals, x_row, ys, self.y_pitch, self.words(place))
            for j, total in enumerate(totals):
                (sums + (i * self.vectors + j) * size).store(total.get())
        return self.grid_in(sums)

    @property
    def y_pitch(self) -> int:
        return (self.panel_vectors or 1) * self.isa.vector_bytes

    def y_vectors(self, place: TileArguments, first: Value) -> list[Value]:
        """Where each vector of columns lies, at the depth of the first."""
        step = place.params.y_column * self.math.lanes if self.y_order else self.isa.vector_bytes
        return [first + step * j for j in range(self.vectors)]

    def words(self, place: TileArguments) -> Value:
        """Packing has put zeros after them, as far as an instruction reads."""
        return (place.frame.depth + (self.math.group - 1)) // self.math.group

    def sum_buffer(self, f: Function, rows: int) -> Value:
        return f.allocate(f"[{rows * self.vectors} x {self.math.vector}]", "sums")

    def grid_in(self, sums: Value) -> Grid:
        vector = self.math.vector
        return [
            [(sums + (i * self.vectors + j) * vector.bytes).load(vector) for j in range(self.vectors)]
            for i in range(self.rows)
        ]


@dataclass(frozen=True)
class MmlaTile(MatrixTile):
    """An instruction of Arm's multiplies two words of two rows by those of two columns."""

    def products(self, f: Function, place: TileArguments) -> Grid:
        vector, size = self.math.vector, self.isa.vector_bytes
        x_rows = [place.x + place.params.x_pitch * i for i in range(self.rows)]
        twins = [(x_rows[i], x_rows[min(i + 1, self.rows - 1)]) for i in range(0, self.rows, 2)]
        squares = [
            [Variable("square", f.constant(vector, 0)) for _ in range(2 * self.vectors)] for _ in twins
        ]
        if self.prefetch:
            self.prefetch_sums(place)
        with f.loop("word", 0, self.words(place), 2) as word:
            lines, ys = [place.y + (word + step) * self.y_pitch for step in range(2)], list[Value]()
            for j in range(self.vectors):
                first, second = ((line + j * size).load(vector, "y") for line in lines)
                ys += vectors.zip_in_blocks(first, second, 1, vector.lanes)
            for twin, row in zip(twins, squares, strict=True):
                x = vectors.of_scalars([(line + word * I32.bytes).load(I64, "x") for line in twin])
                for total, y in zip(row, ys, strict=True):
                    total.set(mmla(self.dtype, total.get(), x, y))
        return [
            [row[2 * j].get().shuffle(lanes, row[2 * j + 1].get()) for j in range(self.vectors)]
            for row in squares
            for lanes in ((0, 1, 4, 5), (2, 3, 6, 7))
        ][: self.rows]


def mmla(dtype: str, total: Value, x: Value, y: Value) -> Value:
    name = {"int8": "smmla.v4i32.v16i8", "uint8": "ummla.v4i32.v16i8", "bfloat16": "bfmmla"}[dtype]
    factors = (factor.viewed(BF16 if total.type.is_float else I8) for factor in (x, y))
    return total.function.call(f"llvm.aarch64.neon.{name}", total.type, total, *factors)


@dataclass(frozen=True)
class AmxTile(MatrixTile):
    """Up to two registers of X against up to two of Y. Rows past the last multiply whatever lies there."""

    def products(self, f: Function, place: TileArguments) -> Grid:
        size, x_pitch = self.isa.vector_bytes, place.params.x_pitch
        downs, across = range(ceil_div(self.rows, AMX_SIDE)), range(self.vectors)
        sum_of = {cell: f.constant(I8, number) for number, cell in enumerate(product(downs, across))}
        xs, ys = ([f.constant(I8, first + number) for number in range(2)] for first in (4, 6))

        def emit(name: str, *arguments: Value) -> None:
            f.call(f"llvm.x86.{name}", VOID, *arguments)

        for total in sum_of.values():
            emit("tilezero", total)
        with f.loop("word", 0, self.words(place), AMX_SIDE) as word:
            starts = self.y_vectors(place, place.y + word * self.y_pitch)
            for (i, j), total in sum_of.items():
                if j == 0:  # With a hint that leaves the level 1 cache to Y.
                    first = place.x + x_pitch * (i * AMX_SIDE) + word * I32.bytes
                    emit("tileloaddt164", xs[i], first, x_pitch)
                if i == 0:
                    emit("tileloadd64", ys[j], starts[j], f.index(self.y_pitch))
                emit(AMX_PRODUCTS[self.dtype], total, xs[i], ys[j])
                # A register's next load cannot start while it is in use, so nothing else hides the wait.
                for line in range(AMX_SIDE * (self.prefetch and i == downs[-1])):
                    vectors.prefetch(starts[j] + (_AMX_WORDS_AHEAD + line) * self.y_pitch, 1)
        sums, pitch = self.sum_buffer(f, len(downs) * AMX_SIDE), self.vectors * size
        for (i, j), total in sum_of.items():
            emit("tilestored64", total, sums + (i * AMX_SIDE * pitch + j * size), f.index(pitch))
        return self.grid_in(sums)


@contextmanager
def unit_in_use(f: Function, isa: Isa) -> Iterator[None]:
    """AMX's shapes belong to the thread, which oneDNN may use between two of our tasks."""
    if isa.matrix_unit != "amx":
        yield
        return
    shapes = f.allocate(str(I8.times(64)), "shapes")
    shapes.store(f.constant(I8.times(64), 0))
    shapes.store(f.constant(I8, 1))  # The palette.
    (shapes + 16).store(f.constant(I16.times(_AMX_REGISTERS), isa.vector_bytes))
    (shapes + 48).store(f.constant(I8.times(_AMX_REGISTERS), AMX_SIDE))
    f.call("llvm.x86.ldtilecfg", VOID, shapes)
    yield
    f.call("llvm.x86.tilerelease", VOID)


MATRIX_TILES: dict[MatrixUnit | None, type[OuterTile]] = {
    None: OuterTile,
    "vdpbf16ps": MatrixTile,
    "mmla": MmlaTile,
    "amx": AmxTile,
}
