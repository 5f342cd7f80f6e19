"""Products whose X is rounded to int8, piece by piece along K, to meet a quantised Y as integers.

A piece is one of Y's blocks, or as much of one as a vector of Y's bytes holds. For each such vector, a row of
X has a vector of bytes for each field of Y's bytes, then a vector of scales, and then one of sums. For
dot products, as many runs as have one piece for each lane are gathered: the first has the parts of them all.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import add, or_

from tilewright.backends.cpu.codegen import vectors
from tilewright.backends.cpu.codegen.ir import F32, I8, I16, I32, I64, POINTER, Function, Value, Variable
from tilewright.backends.cpu.codegen.isa import Isa
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.codegen.types import ROUNDER, TYPES
from tilewright.backends.cpu.gemm.arithmetic import Arithmetic
from tilewright.backends.cpu.gemm.dequantising import Coding, PackQuantised
from tilewright.backends.cpu.gemm.dot_tile import QuantisedDotTile
from tilewright.backends.cpu.gemm.outer_tile import OuterTile
from tilewright.backends.cpu.gemm.packing import in_steps
from tilewright.backends.cpu.gemm.parameters import PARAMETERS
from tilewright.backends.cpu.gemm.tile import Grid, TileArguments

_HIGH_BITS = -0x7F7F7F80  # Of four bytes.
_SMALLEST_PEAK = 8 << 23  # 127 times its inverse is still finite.
_UNROLLED_WORDS = 8


def can_round(isa: Isa, coding: Coding) -> bool:
    """Y's levels must be small whole numbers, whose pairs of products fit 16 bits."""
    return isa.integer_dot != "plain" and coding.bits <= 4 and coding.has_whole_zeros


def _add_products(isa: Isa, total: Value, unsigned: Value, signed: Value) -> Value:
    """Of four bytes in each lane. Arm takes both as signed."""
    if isa.integer_dot != "pmaddwd":
        return Arithmetic(isa, "int8").multiply_add(total, unsigned, signed)
    f, math = total.function, Arithmetic(isa, "int8")
    name = "llvm.x86.avx512.pmaddubs.w.512" if isa.vector_bytes == 64 else "llvm.x86.avx2.pmadd.ub.sw"
    pairs = f.call(name, I16.times(isa.vector_bytes // 2), unsigned.viewed(I8), signed.viewed(I8))
    return math.multiply_add(total, pairs.viewed(I32), math.ones(f))


def _fields(coding: Coding, words: Value) -> list[Value]:
    return [words >> shift & 0x01010101 * (2**coding.bits - 1) for shift in range(0, 8, coding.bits)]


def _run_bytes(isa: Isa, coding: Coding) -> int:
    """Of a row of X, for one vector of Y's bytes."""
    return (8 // coding.bits + 2) * isa.vector_bytes


def runs_gathered(isa: Isa, coding: Coding) -> int:
    """Only where a run has whole bytes of zero points, since a block of K may start at any run."""
    lanes = isa.vector_bytes // F32.bytes
    pieces = coding.run(lanes) // coding.piece(lanes)
    return lanes // pieces if pieces * coding.bits >= 8 else 1


def _piece_sums(runs: list[Value]) -> Value:
    """Lane i is the sum of piece i, where a piece has as many lanes as there are runs."""
    lanes = runs[0].type.lanes
    pieces = [[(number * lanes + lane) // len(runs) for lane in range(lanes)] for number in range(len(runs))]
    # x86 shuffles fastest within 128 bits. That serves pieces that lie in them, but changes their order.
    block = 4 if len(runs) <= 4 else lanes
    while len(runs) > 1:
        evens = [
            side + at + x for at in range(0, lanes, block) for side in (0, lanes) for x in range(0, block, 2)
        ]
        odds = [lane + 1 for lane in evens]
        runs = [x.shuffle(evens, y) + x.shuffle(odds, y) for x, y in zip(runs[::2], runs[1::2], strict=True)]
        pieces = [[(x + y)[lane] for lane in evens] for x, y in zip(pieces[::2], pieces[1::2], strict=True)]
    return runs[0].shuffle([pieces[0].index(piece) for piece in range(lanes)])


@dataclass(frozen=True)
class RoundX(Routine):
    """Takes the place of `PackX`. A piece with Inf or NaN gets the scale NaN."""

    dtype: str
    is_strided: bool
    coding: Coding
    unsigned: bool  # 128 is added, for an instruction that wants it beside a signed Y.
    gathered: int  # Runs.

    def write(self, f: Function) -> None:
        params_at, source, target, _, rows, depth = f.parameters(
            params=POINTER, source=POINTER, target=POINTER, sums=POINTER, rows=I64, depth=I64
        )
        params, type, coding = PARAMETERS.at(params_at), TYPES[self.dtype], self.coding
        lanes, step = self.isa.vector_bytes // F32.bytes, params.x_depth if self.is_strided else None
        with f.loop("row", 0, rows) as row:
            first, into = source + row * params.x_row, target + row * params.x_pitch

            def round_run(k: Value, count: Value | None) -> None:
                stored = []
                for done in range(0, coding.run(lanes), lanes):
                    address, left = (
                        first + (k + done) * (step or type.stored.bytes),
                        vectors.remaining(count, done),
                    )
                    stored.append(vectors.read(self.isa, address, type.stored.times(lanes), left, step))
                made = self._rounded(vectors.deal([type.widen(self.isa, x) for x in stored]))
                run = into + k // coding.run(lanes) * _run_bytes(self.isa, coding)
                for number, value in enumerate(made):
                    (run + number * self.isa.vector_bytes).store(value)

            in_steps(depth, coding.run(lanes), "k", round_run)
            if self.gathered > 1:
                self._gather(into, depth // (coding.run(lanes) * self.gathered))

    def _gather(self, row: Value, count: Value) -> None:
        size, pitch = self.isa.vector_bytes, _run_bytes(self.isa, self.coding)
        vector = F32.times(size // F32.bytes)
        with row.function.loop("runs", 0, count) as number:
            first = row + (number * (pitch * self.gathered) + (pitch - 2 * size))
            scales, sums = (
                [(first + (run * pitch + offset)).load(vector) for run in range(self.gathered)]
                for offset in (0, size)
            )
            first.store(vectors.deal(scales)[0])
            (first + size).store(_piece_sums(sums))

    def _rounded(self, floats: list[Value]) -> list[Value]:
        """Each lane of `floats` has the neighbours that one lane of Y's bytes meets."""
        lanes, fields = floats[0].type.lanes, 8 // self.coding.bits
        # As integers, sizes keep their order, and NaN is the largest.
        peak = reduce(Value.at_least, (x.viewed(I32) & 2**31 - 1 for x in floats)).at_least(_SMALLEST_PEAK)
        for bit in range((self.coding.piece(lanes) // self.coding.per_lane).bit_length() - 1):
            peak = peak.at_least(peak.shuffle([lane ^ 1 << bit for lane in range(lanes)]))
        peak = peak.viewed(F32)
        inverse = peak.function.constant(peak.type, 127) / peak
        raised = [x.times_plus(inverse, ROUNDER) for x in floats]
        words = [
            reduce(or_, ((x.viewed(I32) & 255) << 8 * place for place, x in enumerate(raised[field::fields])))
            for field in range(fields)
        ]
        sums = reduce(add, (x - ROUNDER for x in raised))
        return [*(x ^ _HIGH_BITS * self.unsigned for x in words), peak * (1 / 127) + (peak - peak), sums]


@dataclass(frozen=True)
class RoundedDotTile(QuantisedDotTile):
    @property
    def shrunk_by(self) -> int:
        return 1

    @property
    def runs_at_once(self) -> int:
        return runs_gathered(self.isa, self.coding)

    def add_runs(
        self,
        x_rows: list[Value],
        k: Value,
        runs: list[Value],
        parts: tuple[Value, Value],
        totals: list[Variable],
    ) -> None:
        isa, vector, size, (scales, zeros) = self.isa, self.math.vector, self.isa.vector_bytes, parts
        fields, pitch = [_fields(self.coding, words) for words in runs], _run_bytes(isa, self.coding)
        for x_row, total in zip(x_rows, totals, strict=True):
            first, wholes = x_row + k // self.coding.run(vector.lanes) * pitch, []
            for run, own in enumerate(fields):
                whole = k.function.constant(own[0].type, 0)
                for number, field in enumerate(own):
                    x = (first + (run * pitch + number * size)).load(field.type, "x")
                    whole = _add_products(isa, whole, field, x)
                wholes.append(whole)
            x_scales, x_sums = ((first + (pitch - back * size)).load(vector) for back in (2, 1))
            sums = (zeros * -1).times_plus(x_sums, _piece_sums(wholes).cast("sitofp", F32))
            total.set(sums.times_plus(scales * x_scales, total.get()))


@dataclass(frozen=True)
class PackLevels(PackQuantised):
    """For each piece, a panel has a row of scales, a row of starting sums, and then its words."""

    def write_piece(self, into: Value, k: Value, words_at: Value, scales: Value, zeros: Value) -> None:
        f, isa, coding, whole = k.function, self.isa, self.coding, I32.times(scales.type.lanes)
        piece, pitch = coding.piece(whole.lanes), isa.vector_bytes * self.vectors
        head = into + k // piece * ((2 + piece // 4) * pitch)
        zero_bytes = (zeros.cast("fptosi", I32) * 0x01010101).viewed(I8)
        excess = Variable("excess", f.constant(whole, 0))
        with f.loop("word", 0, piece // coding.per_lane) as word:
            fields = _fields(coding, (words_at + word * isa.vector_bytes).load(whole))
            for number, field in enumerate(fields):
                levels = (field.viewed(I8) - zero_bytes).viewed(I32)
                (head + (word * len(fields) + (2 + number)) * pitch).store(levels)
                if wants_unsigned_x(isa):
                    excess.set(_add_products(isa, excess.get(), f.constant(whole, _HIGH_BITS), levels))
        head.store(scales)
        (head + pitch).store(excess.get() * -1)


def wants_unsigned_x(isa: Isa) -> bool:
    """Beside the signed levels of `PackLevels`."""
    return isa.integer_dot != "sdot"


@dataclass(frozen=True)
class RoundedOuterTile(OuterTile):
    coding: Coding

    def multiply(self, f: Function, place: TileArguments, start: Grid) -> Grid:
        isa, coding, vector, size = self.isa, self.coding, self.math.vector, self.isa.vector_bytes
        whole, fields, lanes = I32.times(vector.lanes), 8 // coding.bits, vector.lanes
        piece, run, pitch = coding.piece(lanes), coding.run(lanes), size * self.panel_vectors
        [totals] = self.accumulators(f, self.vectors, 1, start)
        x_rows = [place.x + place.params.x_pitch * i for i in range(self.rows)]
        words = min(piece // coding.per_lane, _UNROLLED_WORDS // fields)
        if self.prefetch:
            self.prefetch_sums(place)
        with f.loop("k", 0, place.frame.depth, piece) as k:
            head = place.y + k // piece * ((2 + piece // 4) * pitch)
            first = k // run * _run_bytes(isa, coding) + k % run // coding.per_lane * I32.bytes
            starts = [(head + pitch + j * size).load(whole, "start") for j in range(self.vectors)]
            sums = [[Variable("whole", x) for x in starts] for _ in x_rows]
            with f.loop("word", 0, piece // coding.per_lane, words) as word:
                for offset, field in product(range(words), range(fields)):
                    line = head + word * (fields * pitch) + (2 + offset * fields + field) * pitch
                    ys = [(line + j * size).load(whole, "y") for j in range(self.vectors)]
                    for x_row, row in zip(x_rows, sums, strict=True):
                        x = (x_row + (first + word * I32.bytes) + (offset * I32.bytes + field * size)).load(
                            I32, "x"
                        )
                        for total, y in zip(row, ys, strict=True):
                            total.set(_add_products(isa, total.get(), x.splat(lanes), y))
            scales = [(head + j * size).load(vector, "scale") for j in range(self.vectors)]
            for x_row, row, own in zip(x_rows, sums, totals, strict=True):
                x_scale = (x_row + first + fields * size).load(F32, "x_scale").splat(lanes)
                for part, total, scale in zip(row, own, scales, strict=True):
                    total.set((part.get().cast("sitofp", F32) * scale).times_plus(x_scale, total.get()))
        return [[total.get() for total in row] for row in totals]
