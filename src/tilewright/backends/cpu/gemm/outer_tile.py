"""The micro-kernel whose lanes lie along the columns of the output."""

from dataclasses import dataclass

from tilewright.backends.cpu.codegen import vectors
from tilewright.backends.cpu.codegen.ir import Function, Value, Variable
from tilewright.backends.cpu.codegen.isa import CACHE_LINE
from tilewright.backends.cpu.codegen.vectors import Count
from tilewright.backends.cpu.gemm.packing import read_across
from tilewright.backends.cpu.gemm.prepacking import read_panel
from tilewright.backends.cpu.gemm.tile import Grid, Tile, TileArguments
from tilewright.kernel.sizes import ceil_div

UNROLL = 4


def prefetches_per_turn(rows: int) -> int:
    """A turn of the unrolled loop takes a quarter of a line from each row of X."""
    return ceil_div(rows, 4)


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
    in_order: bool  # Each sum is one chain, whatever the tile's size.

    def counts(self, place: TileArguments) -> list[Count]:
        last = place.columns - (self.vectors - 1) * self.math.lanes if self.masked else None
        return [*[None] * (self.vectors - 1), last]

    def multiply(self, f: Function, place: TileArguments, start: Grid) -> Grid:
        math, params, depth = self.math, place.params, place.frame.depth
        size, group, stored = self.isa.vector_bytes, math.group, math.stored(self.dtype)
        x_step = params.x_depth if self.x_is_strided else math.word.bytes
        x_rows = [place.x + params.x_pitch * i for i in range(self.rows)]
        y_depth, y_vector = params.y_depth, params.y_column * math.lanes
        chains = self.accumulators(f, self.vectors, 1 if self.in_order else UNROLL, start)

        def read_y(word: Value, elements: Value | None) -> list[Value]:
            if self.y_order is None:
                first = place.y + word * (self.panel_vectors * size)
                return [(first + j * size).load(math.vector, "y") for j in range(self.vectors)]
            if self.y_order == "panels":
                first = place.y + word * stored.bytes
                for j in range(self.vectors * self.prefetch):  # What the next tile reads at this depth.
                    vectors.prefetch(first + y_vector * (self.vectors + j), 2)
                return [read_panel(math, place.y + y_vector * j, word) for j in range(self.vectors)]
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
                stride=params.y_column if stride else None,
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
            self.prefetch_sums(place)
        near, far = params.ahead_near, params.ahead_far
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
        fused = "fma" in self.isa.features and (self.math.group != 2 or self.math.in_pairs)
        return fused and (self.summed_rows + 1) * self.vectors + 1 < self.isa.registers

    def prefetch_sums(self, place: TileArguments) -> None:
        """What the tile reads and writes at its end arrives while it multiplies."""
        f, params, frame = place.row.function, place.params, place.frame

        def fetch(first: Value, pitch: Value, size: int) -> None:
            with f.loop("row", 0, self.rows) as i:
                for offset in (*range(0, size, CACHE_LINE), size - 1):
                    vectors.prefetch(first + i * pitch + offset, 2)

        with f.when(params.keeps_sums.differs(0)):
            fetch(place.sums, params.sum_pitch, self.vectors * self.isa.vector_bytes)
        if self.epilogue:
            with f.when(frame.is_last.differs(0)):
                first = frame.out + place.row * params.out_row + place.column * params.out_column
                stored = self.math.stored(self.epilogue.dtype).element_bytes
                fetch(first, params.out_row, self.vectors * self.math.lanes * stored)
