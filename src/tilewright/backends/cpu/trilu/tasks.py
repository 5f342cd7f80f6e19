"""The routines of Trilu. They move bits, so the element's size is all that they know of its type."""

from dataclasses import dataclass

from tilewright.backends.cpu.codegen import vectors
from tilewright.backends.cpu.codegen.ir import I8, I64, Function, Type, Value, Variable
from tilewright.backends.cpu.codegen.isa import CACHE_LINE
from tilewright.backends.cpu.codegen.records import Record, View, integers
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.runtime.program import batch_operands, task_parameters

# Strides are in bytes. A task takes `span` units, and `parts` tasks cover the `units` of one batch.
PARAMETERS = Record(
    **integers("rows columns size upper axes x_row x_column out_row out_column units span parts")
)
LONGEST_SHORT_ROW = 1024  # In bytes.


def _kept_columns(params: View, call: View, row: Value) -> tuple[Value, Value]:
    upper, columns = params.upper.differs(0), params.columns
    edge = (row + call.diagonal + (params.upper ^ 1)).at_least(0).at_most(columns)
    return upper.choose(edge, 0), upper.choose(columns, edge)


def _task_share(params: View, call: View, task: Value) -> tuple[Value, Value, Value, Value]:
    x, out = batch_operands(params, call, task // params.parts, ("a", "out"))
    first = task % params.parts * params.span
    return x, out, first, (first + params.span).at_most(params.units)


@dataclass(frozen=True)
class Rows(Routine):
    """Contiguous rows, each a run of zeros and a run to copy. The masked part is not read."""

    streams: bool  # Stores pass the cache by, which saves reading the lines that they replace.

    def write(self, f: Function) -> None:
        params, call, task, _ = task_parameters(f, PARAMETERS)
        x, out, first, last = _task_share(params, call, task)
        size, vector = self.isa.vector_bytes, I8.times(self.isa.vector_bytes)
        length, x_row, out_row = params.columns * params.size, params.x_row, params.out_row
        with f.loop("row", first, last) as row:
            source, target = x + row * x_row, out + row * out_row
            start, stop = (column * params.size for column in _kept_columns(params, call, row))

            def mixed(at: Value) -> Value:
                kept = vectors.read(self.isa, source + at, vector, stop - at)
                return vectors.first_lanes(start - at, size).choose(f.constant(vector, 0), kept)

            def put(at: Value, value: Value) -> None:
                hint = ", !nontemporal !{i32 1}" if self.streams else ""
                f.emit(f"store {value.viewed(I64)}, {target + at}, align {size}{hint}")

            # The first and the last vector are partial, so that those between are aligned.
            head = ((f.index(0) - target.cast("ptrtoint", I64)) & (size - 1)).at_most(length)
            tail = length - ((length - head) & (size - 1))
            with f.when(head > 0):
                vectors.write(self.isa, target, mixed(f.index(0)), head)
            cursor = Variable("offset", head)
            with f.repeat("run") as end:
                at = cursor.get()
                f.exit_if(at >= tail, end)
                copies, zeros = (at >= start) & (at + size <= stop), (at + size <= start) | (at >= stop)
                reach = copies.choose(stop, (at >= stop).choose(tail, start)).at_most(tail)
                until = (copies | zeros).choose(at + ((reach - at) & -size), at + size)
                with f.when(copies), f.loop("offset", at, until, size) as offset:
                    if self.streams:
                        vectors.prefetch(source + offset + x_row, 2)
                    put(offset, (source + offset).load(vector))
                with f.when(zeros), f.loop("offset", at, until, size) as offset:
                    put(offset, f.constant(vector, 0))
                with f.when((copies | zeros) ^ 1):
                    put(at, mixed(at))
                cursor.set(until)
            with f.when(tail < length):
                vectors.write(self.isa, target + tail, mixed(tail), length - tail)
        if self.streams:
            f.emit("fence seq_cst")  # Streaming stores are ordered by nothing weaker.


@dataclass(frozen=True)
class ShortRows(Routine):
    """Rows of a few vectors, where finding the runs would cost more than reading the masked part."""

    def write(self, f: Function) -> None:
        params, call, task, scratch = task_parameters(f, PARAMETERS)
        x, out, first, last = _task_share(params, call, task)
        size, vector = self.isa.vector_bytes, I8.times(self.isa.vector_bytes)
        length, upper = params.columns * params.size, params.upper.differs(0)
        x_row, out_row = params.x_row, params.out_row
        # Every row's mask is a window on one step between zeros and ones.
        step = scratch + (2 * CACHE_LINE + LONGEST_SHORT_ROW)
        with f.when(scratch.load(I64, "has_mask").equals(0)):
            scratch.store(f.index(1))
            after = upper.choose(f.constant(vector, -1), 0)
            with f.loop("offset", 0, length, size) as at:
                (step + at).store(after)
                (step + (f.index(-size) - at)).store(after ^ -1)
        with f.loop("row", first, last) as row:
            source, target = x + row * x_row, out + row * out_row
            mask = step + (f.index(0) - upper.choose(*_kept_columns(params, call, row)) * params.size)

            def masked(at: Value) -> None:
                (target + at).store((source + at).load(vector) & (mask + at).load(vector))

            with f.loop("offset", 0, length - size, size) as at:
                masked(at)
            masked(length - size)  # It may overlap the one before.


@dataclass(frozen=True)
class Pattern(Routine):
    """A dense run of small matrices as one row of bytes, under a mask that repeats."""

    def write(self, f: Function) -> None:
        params, call, task, scratch = task_parameters(f, PARAMETERS)
        x, out, first, last = _task_share(params, call, task)
        size, vector = self.isa.vector_bytes, I8.times(self.isa.vector_bytes)
        length = params.columns * params.size
        matrix, mask = params.rows * length, scratch + CACHE_LINE
        with f.when(scratch.load(I64, "has_mask").equals(0)):
            scratch.store(f.index(1))
            with f.loop("row", 0, params.rows) as row:
                start, stop = (column * params.size for column in _kept_columns(params, call, row))
                with f.loop("offset", 0, length, size) as at:
                    kept = vectors.first_lanes(stop - at, size) & (vectors.first_lanes(start - at, size) ^ 1)
                    (mask + row * length + at).store(kept.cast("sext", I8))
            with f.loop("offset", 0, size) as at:  # So that a vector can start anywhere in the mask.
                (mask + matrix + at).store((mask + at).load(I8))

        def masked(at: Value, phase: Value, count: Value | None) -> None:
            kept = vectors.read(self.isa, x + at, vector, count) & (mask + phase).load(vector)
            vectors.write(self.isa, out + at, kept, count)

        head = first + ((f.index(0) - (out + first).cast("ptrtoint", I64)) & (size - 1)).at_most(last - first)
        tail = last - ((last - head) & (size - 1))
        masked(first, first % matrix, head - first)
        phase, advance = Variable("phase", head % matrix), f.index(size) % matrix
        with f.loop("offset", head, tail, size) as at:
            masked(at, phase.get(), None)
            moved = phase.get() + advance
            phase.set((moved < matrix).choose(moved, moved - matrix))
        masked(tail, phase.get(), last - tail)


@dataclass(frozen=True)
class Elements(Routine):
    """Any strides, one element at a time, in columns narrow enough for a transposed array to stay cached."""

    size: int

    def write(self, f: Function) -> None:
        params, call, task, _ = task_parameters(f, PARAMETERS)
        x, out, first, last = _task_share(params, call, task)
        element, width = Type(f"i{8 * self.size}"), 16
        x_column, out_column, columns = params.x_column, params.out_column, params.columns
        with f.loop("left", 0, columns, width) as left, f.loop("row", first, last) as row:
            source, target = x + row * params.x_row, out + row * params.out_row
            right = (left + width).at_most(columns)
            start, stop = (edge.at_least(left).at_most(right) for edge in _kept_columns(params, call, row))
            with f.loop("column", start, stop) as column:
                (target + column * out_column).store((source + column * x_column).load(element))
            for bounds in ((left, start), (stop, right)):
                with f.loop("column", *bounds) as column:
                    (target + column * out_column).store(f.constant(element, 0))
