"""Copying blocks of X and Y into the order, and the width, in which the tiles read them."""

from collections.abc import Callable
from dataclasses import dataclass

from tilewright.backends.cpu.codegen import vectors
from tilewright.backends.cpu.codegen.ir import I8, I16, I32, I64, POINTER, Function, Value, Variable
from tilewright.backends.cpu.codegen.isa import CACHE_LINE
from tilewright.backends.cpu.codegen.records import View
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.codegen.vectors import Count, remaining
from tilewright.backends.cpu.gemm.arithmetic import Arithmetic
from tilewright.backends.cpu.gemm.flushing import NO_EXPONENT, LeastExponents
from tilewright.backends.cpu.gemm.parameters import FRAME, PARAMETERS, Order
from tilewright.backends.cpu.gemm.prepacking import read_panel


def read_across(
    math: Arithmetic,
    address: Value,
    depth_stride: Value,
    wanted: int,
    *,
    count: Count = None,
    depth: Value | None = None,
    stride: Value | None = None,
    x_dtype: str | None = None,
) -> list[Value]:
    """Vectors of words at one depth, from an operand whose lanes do not lie along K.

    `count` limits the lanes, and `depth` the elements of each word. With `x_dtype`, the operand is X.
    """
    stored, group, lanes = math.stored(x_dtype or math.dtype), math.group, math.lanes
    words: list[Value] = []
    while len(words) < wanted:
        done, width = len(words) * lanes, min(group, wanted - len(words)) * lanes
        first = address + (done * stored.element_bytes if stride is None else stride * done)
        limit = remaining(count, done)
        if limit is None or (isinstance(limit, int) and limit > width):
            limit = width
        rows = []
        for element in range(group):
            present = depth > element if depth is not None and element else None
            offset = depth_stride * element if element else 0
            at = first + offset if present is None else present.choose(first + offset, first)
            row = vectors.read(math.isa, at, stored, limit, stride)
            row = math.x_words(row, x_dtype, None) if x_dtype else math.y_words(row)
            rows.append(row if present is None else present.choose(row, 0))
        if group > 1:
            element_type = I8 if group == 4 else I16
            rows = [
                x.viewed(math.word) for x in vectors.interleave([row.viewed(element_type) for row in rows])
            ]
        words += rows
    return words[:wanted]


def in_steps(total: Value, step: int, name: str, body: Callable[[Value, Value | None], None]) -> None:
    """Run `body(start, None)` for every whole step, and `body(start, count)` for what is left."""
    f, whole = total.function, total - total % step
    with f.loop(name, 0, whole, step) as start:
        body(start, None)
    with f.when(whole < total):
        body(whole, total - whole)


def y_packer_parameters(f: Function) -> tuple[View, View, Value, Value, Value, Value]:
    params, frame, source, target, sums, columns = f.parameters(
        **dict.fromkeys(("params", "frame", "source", "target", "sums"), POINTER), columns=I64
    )
    return PARAMETERS.at(params), FRAME.at(frame), source, target, sums, columns


@dataclass(frozen=True)
class PackY(Routine):
    """Panels of `vectors` vectors, one depth after another. Lanes past the last column hold anything."""

    dtype: str
    order: Order
    vectors: int
    sums: bool  # Also sum each column, for X's zero point.

    def write(self, f: Function) -> None:
        params, frame, source, target, sums, columns = y_packer_parameters(f)
        depth, math = frame.depth, Arithmetic(self.isa, self.dtype)
        lanes, group, stored, size = math.lanes, math.group, math.stored(self.dtype), self.isa.vector_bytes
        width, pitch = lanes * self.vectors, size * self.vectors
        y_column, y_depth, panel_bytes = params.y_column, params.y_depth, params.panel_bytes
        words = (depth + (group - 1)) // group

        def slot(column: Value) -> Value:
            return target + column // width * panel_bytes + column % width * math.word.bytes

        if self.order == "depth":
            with f.loop("column", 0, columns, lanes) as column:
                first, into = source + column * y_column, slot(column)
                lines = [first + (columns - column - 1).at_most(lane) * y_column for lane in range(lanes)]
                next_lines = y_column * lanes

                def turn_square(k: Value, count: Value | None) -> None:
                    square = []
                    for line in lines:
                        address = line + k * stored.element_bytes
                        vectors.prefetch(address + next_lines, 2)
                        square.append(math.y_words(vectors.read(self.isa, address, stored, count)))
                    for step, value in enumerate(vectors.transpose(square)):
                        (into + k // group * pitch + step * pitch).store(value)

                in_steps(depth, stored.lanes, "k", turn_square)
        elif self.order == "panels":
            with f.loop("column", 0, columns, lanes) as column:
                first, into = source + column * y_column, slot(column)
                with f.loop("word", 0, words) as word:
                    (into + word * pitch).store(read_panel(math, first, word))
        else:
            stride = y_column if self.order == "strided" else None
            with f.loop("word", 0, words) as word:
                first, left = source + word * group * y_depth, depth - word * group

                def copy_panel(column: Value, count: Value | None) -> None:
                    address = first + column * y_column
                    for offset in range(0, 0 if stride else width * stored.element_bytes, CACHE_LINE):
                        for element in range(group):
                            vectors.prefetch(address + y_depth * (2 * group + 1 + element) + offset, 1)
                    into = target + column // width * panel_bytes + word * pitch
                    read = read_across(
                        math, address, y_depth, self.vectors, count=count, depth=left, stride=stride
                    )
                    for number, value in enumerate(read):
                        (into + number * size).store(value)

                in_steps(columns, width, "column", copy_panel)

        if math.in_pairs:
            with f.loop("column", 0, columns, width) as column:
                self._finish_pairs(slot(column), words, sums + column * I32.bytes)
        if self.sums:
            with f.loop("column", 0, columns, width) as column:
                panel = slot(column)
                totals = [Variable("sum", f.constant(math.vector, 0)) for _ in range(self.vectors)]
                with f.loop("word", 0, words) as word:
                    for number, total in enumerate(totals):
                        y = (panel + word * pitch + number * size).load(math.vector)
                        total.set(math.multiply_add(total.get(), math.ones(f), y))
                for number, total in enumerate(totals):
                    (sums + column * I32.bytes + number * size).store(total.get())

    def _finish_pairs(self, panel: Value, words: Value, exponents: Value) -> None:
        """An instruction may read past the last word, where a NaN would outweigh the zeros of X."""
        f, size, at_once = panel.function, self.isa.vector_bytes, self.isa.words_at_once
        zero, pitch = f.constant(I8.times(size), 0), size * self.vectors
        with f.loop("offset", words * pitch, ((words + (at_once - 1)) & -at_once) * pitch, size) as offset:
            (panel + offset).store(zero)
        least = [LeastExponents(zero) for _ in range(self.vectors)]
        with f.loop("word", 0, words) as word:
            for number, own in enumerate(least):
                own.note((panel + word * pitch + number * size).load(zero.type))
        for number, own in enumerate(least):
            (exponents + number * size).store(own.by_lane())


@dataclass(frozen=True)
class PackX(Routine):
    """Rows of words, padded with zeros to a whole vector."""

    dtype: str
    y_dtype: str
    order: Order
    sums: bool  # Also sum each row, for Y's zero point.
    # Above 1, each run of this many vectors is dealt out: its first vector gets every so many-th element.
    dealt: int = 1

    def write(self, f: Function) -> None:
        params_at, source, target, sums, rows, depth = f.parameters(
            params=POINTER, source=POINTER, target=POINTER, sums=POINTER, rows=I64, depth=I64
        )
        params, math = PARAMETERS.at(params_at), Arithmetic(self.isa, self.y_dtype)
        lanes, group, stored, size = math.lanes, math.group, math.stored(self.dtype), self.isa.vector_bytes
        x_row, x_depth, pitch = params.x_row, params.x_depth, params.x_pitch

        if self.order == "across":
            square = f.allocate(f"[{lanes} x {math.vector}]", "square")
            with f.loop("k", 0, depth, stored.lanes) as k, f.loop("row", 0, rows, lanes) as row:
                with f.loop("step", 0, lanes) as step:
                    (square + step * size).store(f.constant(math.vector, 0))
                    at = k + step * group
                    with f.when(at < depth):
                        address = source + row * stored.element_bytes + at * x_depth
                        vectors.prefetch(address + x_depth * stored.lanes, 2)
                        [value] = read_across(
                            math, address, x_depth, 1, count=rows - row, depth=depth - at, x_dtype=self.dtype
                        )
                        (square + step * size).store(value)
                loaded = [(square + lane * size).load(math.vector) for lane in range(lanes)]
                for lane, value in enumerate(vectors.transpose(loaded)):
                    (target + (row + lane) * pitch + k // group * math.word.bytes).store(value)
        else:
            stride = x_depth if self.order == "strided" else None
            with f.loop("row", 0, rows) as row:
                first, into = source + row * x_row, target + row * pitch

                def copy(k: Value, count: Value | None) -> None:
                    address = first + k * (stride or stored.element_bytes)
                    elements = vectors.read(self.isa, address, stored, count, stride)
                    (into + k * (math.word.bytes // group)).store(math.x_words(elements, self.dtype, count))

                in_steps(depth, stored.lanes, "k", copy)

        if self.dealt > 1:
            with f.loop("row", 0, rows) as row, f.loop("k", 0, depth, self.dealt * lanes) as k:
                run = target + row * pitch + k * math.word.bytes
                present = [(depth - k > i * lanes) for i in range(self.dealt)]
                loaded = [x.choose((run + i * size).load(math.vector), 0) for i, x in enumerate(present)]
                for number, value in enumerate(vectors.deal(loaded)):
                    (run + number * size).store(value)

        if math.in_pairs:
            with f.loop("row", 0, rows) as row:
                least = LeastExponents(f.constant(math.vector, 0))
                with f.loop("offset", 0, depth * I16.bytes, size) as offset:
                    least.note((target + row * pitch + offset).load(math.vector))
                (sums + row * I32.bytes).store(least.overall())
            # A group's last tile reaches past its rows, and what an earlier one left must not steer it.
            with f.loop("row", rows, params.packed_rows) as row:
                (sums + row * I32.bytes).store(f.constant(I32, NO_EXPONENT))

        if self.sums:
            with f.loop("row", 0, rows) as row:
                total = Variable("sum", f.constant(math.vector, 0))
                with f.loop("offset", 0, depth * (I32.bytes // group), size) as offset:
                    x = (target + row * pitch + offset).load(math.vector)
                    total.set(total.get() + math.multiply_add(f.constant(math.vector, 0), x, math.ones(f)))
                reduced = f.call(f"llvm.vector.reduce.add.{math.vector.suffix}", I32, total.get())
                (sums + row * I32.bytes).store(reduced)
