"""The loop nest of every product, on every ISA.

A task is one block of the output, or one slice of K for that block, and shares nothing with the others:

    for each block of K:          pack Y, to stay in the level 2 cache
      for each band of rows:
        for each strip of rows:   pack X, to stay in the level 1 cache
          for each panel:         one tile, in registers
        finish the band, if the tiles could not
"""

from dataclasses import dataclass
from functools import reduce
from operator import or_

from tilewright.backends.cpu.codegen.ir import I32, VOID, Function, Value, Variable
from tilewright.backends.cpu.codegen.records import Record, View, integers, pointers
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.gemm.epilogue import sum_vector
from tilewright.backends.cpu.gemm.matrix_tiles import unit_in_use
from tilewright.backends.cpu.gemm.parameters import FRAME, OUTPUT_ROLES, PARAMETERS
from tilewright.backends.cpu.runtime.program import OPERANDS, batch_operands, task_parameters
from tilewright.problem.signature import BLOCK_SCALES, FREELY_TYPED

RARE_ROLES = (*FREELY_TYPED, *BLOCK_SCALES, "offsets")
Span = tuple[Value, Value]

# The start of a thread's scratch memory says which block of Y it has packed.
_PACKED = Record(**pointers("source scale zero"), **integers("first_k columns depth"))


def frame_of(params: View, call: View, batch: Value, has_rare: bool) -> tuple[View, Value, Value]:
    # Finding an operand's matrix shows in a batch of tiny products, so the rare ones are left out if unused.
    roles = [role for role in OPERANDS if has_rare or role not in RARE_ROLES]
    at = dict(zip(roles, batch_operands(params, call, batch, roles), strict=True))
    frame, swapped = FRAME.allocate(batch.function, "frame"), params.swapped.differs(0)
    frame.set(**{role: at[role] for role in OUTPUT_ROLES if role in at}, alpha=call.alpha, beta=call.beta)
    a, b, a_zero, b_zero = at["a"], at["b"], at["a_zero"], at["b_zero"]
    frame.set(x_zero=swapped.choose(b_zero, a_zero), y_zero=swapped.choose(a_zero, b_zero))
    frame.set(y_scale=at["b_scale"])
    if has_rare:
        a_block, b_block = (at[role] for role in BLOCK_SCALES)
        frame.set(x_block=swapped.choose(b_block, a_block), y_block=swapped.choose(a_block, b_block))
    return frame, swapped.choose(b, a), swapped.choose(a, b)


def share(part: Value, parts: Value, units: Value, unit: Value, total: Value) -> tuple[Value, Value]:
    """One of several nearly equal runs of whole units."""
    return part * units // parts * unit, ((part + 1) * units // parts * unit).at_most(total)


@dataclass(frozen=True)
class Block(Routine):
    has_rare: bool  # Whether the product reads any of RARE_ROLES.

    def write(self, f: Function) -> None:
        params, call, task, scratch = task_parameters(f, PARAMETERS)
        # Neighbouring tasks differ in their rows alone, so they can use the same packed Y.
        row_block, rest = task % params.row_blocks, task // params.row_blocks
        column_block, part = rest % params.column_blocks, rest // params.column_blocks
        operands = frame_of(params, call, part // params.slices, self.has_rare)
        top, bottom = share(row_block, params.row_blocks, params.strips, params.tile_rows, params.m)
        left, right = share(column_block, params.column_blocks, params.panels, params.tile_columns, params.n)
        start, stop = share(part % params.slices, params.slices, params.depth_blocks, params.depth, params.k)

        sliced = params.slices > 1
        in_slice = call.shared + part * params.slice_bytes + top * params.sum_pitch + left * params.word_bytes
        block_sums = sliced.choose(in_slice, scratch + params.sum_buffer)
        self.compute(params, operands, scratch, block_sums, (top, bottom), (left, right), (start, stop))

    def compute(
        self,
        params: View,
        operands: tuple[View, Value, Value],
        scratch: Value,
        block_sums: Value,
        *spans: Span,
    ) -> None:
        """The spans are those of the block's rows, its columns and its depth."""
        (frame, x, y), ((top, bottom), (left, right), (start, stop)) = operands, spans
        f, sliced = scratch.function, params.slices > 1
        frame.set(y_sums=scratch + (params.y_sum_buffer - left * I32.bytes), first_column=left)

        # With K = 0 there is still one block, which writes the output.
        with unit_in_use(f, self.isa), f.loop("k", start, stop.at_least(1), params.depth) as k:
            depth = (stop - k).at_most(params.depth)
            is_last = (k + depth).equals(stop) & (sliced ^ 1)
            frame.set(first_k=k, depth=depth, resumes=k - start, is_last=is_last.choose(f.index(1), 0))
            y_block = y + left * params.y_column + (k * params.y_depth >> params.y_depth_shift)
            panels = self._pack_y(params, frame, scratch, y_block, right - left)
            with f.loop("band", top, bottom, params.band_rows) as band:
                band_end = (band + params.band_rows).at_most(bottom)
                sums = block_sums + (band - top) * params.keeps_sums * params.sum_pitch
                self._band(
                    params, frame, scratch, x + k * params.x_depth, panels, sums, band, band_end, left, right
                )
                with f.when(is_last & params.finish.differs(0)):
                    block = (band, band_end - band, left, right - left)
                    f.call(params.finish, VOID, params.address, frame.address, sums, *block)

    def _pack_y(self, params: View, frame: View, scratch: Value, source: Value, columns: Value) -> Value:
        f, packed, packs = source.function, _PACKED.at(scratch), params.pack_y.differs(0)
        target = scratch + params.y_buffer
        with f.when(packs):
            block = {"source": source, "first_k": frame.first_k, "columns": columns, "depth": frame.depth}
            # Values that are broadcast share an address, and may still differ in these.
            block["scale"] = frame.y_scale + frame.first_column * params.y_scale_column
            block["zero"] = frame.y_zero + frame.first_column * params.y_zero_column
            with f.when(reduce(or_, (getattr(packed, name).differs(x) for name, x in block.items()))):
                sums = scratch + params.y_sum_buffer
                f.call(params.pack_y, VOID, params.address, frame.address, source, target, sums, columns)
                packed.set(**block)
        return packs.choose(target, source)

    def _band(
        self, params: View, frame: View, scratch: Value, x: Value, panels: Value, sums: Value, *edges: Value
    ) -> None:
        f, (top, bottom, left, right) = x.function, edges
        tile_rows, tile_columns, packs = params.tile_rows, params.tile_columns, params.pack_x.differs(0)
        with f.loop("group", top, bottom, params.packed_rows) as group:
            rows, source = (bottom - group).at_most(params.packed_rows), x + group * params.x_row
            target = scratch + params.x_buffer
            with f.when(packs):
                x_sums = scratch + params.x_sum_buffer
                f.call(params.pack_x, VOID, params.address, source, target, x_sums, rows, frame.depth)
                frame.set(x_sums=scratch + (params.x_sum_buffer - group * I32.bytes))
            tiles_done, next_group = Variable("tiles", f.index(0)), group + params.packed_rows
            with f.loop("row", group, group + rows, tile_rows) as row:
                strip = packs.choose(target, source) + (row - group) * params.x_pitch
                next_rows = x + params.x_row * params.ahead_is_band.differs(0).choose(
                    next_group, row + tile_rows
                )
                short = row + tile_rows > bottom
                inner = short.choose(params.tile_bottom, params.tile)
                edge = short.choose(params.tile_corner, params.tile_right)
                panel, row_sums = Variable("panel", panels), sums + (row - top) * params.sum_pitch
                with f.loop("column", left, right, tile_columns) as column:
                    columns = right - column
                    tile_sums = row_sums + (column - left) * params.word_bytes
                    part = tiles_done.get() & (params.ahead_parts - 1)
                    ahead = next_rows + (part * params.ahead_skip - params.ahead_lag)
                    tiles_done.set(tiles_done.get() + 1)
                    place = (strip, panel.get(), tile_sums, row, column, columns, ahead)
                    tile = (columns < tile_columns).choose(edge, inner)
                    f.call(tile, VOID, params.address, frame.address, *place)
                    panel.set(panel.get() + params.panel_bytes)


@dataclass(frozen=True)
class JoinSlices(Routine):
    """Adds the slices of K in a fixed order, for one band of rows, and finishes it."""

    summed: str
    has_rare: bool

    def write(self, f: Function) -> None:
        params, call, task, _ = task_parameters(f, PARAMETERS)
        vector, bands = (
            sum_vector(self.isa, self.summed),
            (params.m + params.band_rows - 1) // params.band_rows,
        )
        batch, top = task // bands, task % bands * params.band_rows
        rows, slice_bytes = (params.m - top).at_most(params.band_rows), params.slice_bytes
        sums = call.shared + batch * params.slices * slice_bytes + top * params.sum_pitch
        size = rows * params.sum_pitch
        with f.loop("slice", 1, params.slices) as number, f.loop("offset", 0, size, vector.bytes) as offset:
            total = sums + offset
            total.store(total.load(vector) + (total + number * slice_bytes).load(vector))
        frame, _, _ = frame_of(params, call, batch, self.has_rare)
        f.call(params.finish, VOID, params.address, frame.address, sums, top, rows, f.index(0), params.n)
