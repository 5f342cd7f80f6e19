"""The loop nest of every product, on every form.

A task is one block of the output, or one slice of K for that block, and shares nothing with the others:

    for each block of K:          pack Y, to stay in the level 2 cache
      for each band of rows:
        for each strip of rows:   pack X, to stay in the level 1 cache
          for each panel:         one tile, in registers
        finish the band, if the tiles could not
"""

from dataclasses import dataclass

from tilewright.backends.cpu.codegen.ir import I32, POINTER, VOID, Function, Value, Variable
from tilewright.backends.cpu.codegen.records import Record, View, integers
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.product.epilogue import sum_vector
from tilewright.backends.cpu.product.plan import FRAME, PLAN
from tilewright.backends.cpu.runtime.program import OPERANDS, batch_operands, task_parameters

# The start of a thread's scratch memory says which block of Y it has packed.
_PACKED = Record(source=POINTER, **integers("columns depth"))


def _frame(plan: View, call: View, batch: Value) -> tuple[View, Value, Value]:
    a, b, out, bias, a_zero, b_zero = batch_operands(plan, call, batch, OPERANDS)
    frame, swapped = FRAME.allocate(batch.function, "frame"), plan.swapped.differs(0)
    frame.set(out=out, bias=bias, alpha=call.alpha, beta=call.beta)
    frame.set(x_zero=swapped.choose(b_zero, a_zero), y_zero=swapped.choose(a_zero, b_zero))
    return frame, swapped.choose(b, a), swapped.choose(a, b)


def _share(part: Value, parts: Value, units: Value, unit: Value, total: Value) -> tuple[Value, Value]:
    """One of several nearly equal runs of whole units."""
    return part * units // parts * unit, ((part + 1) * units // parts * unit).at_most(total)


@dataclass(frozen=True)
class Block(Routine):
    def write(self, f: Function) -> None:
        plan, call, task, scratch = task_parameters(f, PLAN)
        # Neighbouring tasks differ in their rows alone, so they can use the same packed Y.
        row_block, rest = task % plan.row_blocks, task // plan.row_blocks
        column_block, part = rest % plan.column_blocks, rest // plan.column_blocks
        frame, x, y = _frame(plan, call, part // plan.slices)
        top, bottom = _share(row_block, plan.row_blocks, plan.strips, plan.tile_rows, plan.m)
        left, right = _share(column_block, plan.column_blocks, plan.panels, plan.tile_columns, plan.n)
        start, stop = _share(part % plan.slices, plan.slices, plan.depth_blocks, plan.depth, plan.k)

        sliced = plan.slices > 1
        in_slice = call.shared + part * plan.slice_bytes + top * plan.sum_pitch + left * plan.word_bytes
        block_sums = sliced.choose(in_slice, scratch + plan.sum_buffer)
        frame.set(y_sums=scratch + (plan.y_sum_buffer - left * I32.bytes))

        # With K = 0 there is still one block, which writes the output.
        with f.loop("k", start, stop.at_least(1), plan.depth) as k:
            depth = (stop - k).at_most(plan.depth)
            is_last = (k + depth).equals(stop) & (sliced ^ 1)
            frame.set(depth=depth, resumes=k - start, is_last=is_last.choose(f.index(1), 0))
            y_block = y + left * plan.y_column + k * plan.y_depth
            panels = self._pack_y(plan, scratch, y_block, right - left, depth)
            with f.loop("band", top, bottom, plan.band_rows) as band:
                band_end = (band + plan.band_rows).at_most(bottom)
                sums = block_sums + (band - top) * plan.keeps_sums * plan.sum_pitch
                self._band(
                    plan, frame, scratch, x + k * plan.x_depth, panels, sums, band, band_end, left, right
                )
                with f.when(is_last & plan.finish.differs(0)):
                    block = (band, band_end - band, left, right - left)
                    f.call(plan.finish, VOID, plan.address, frame.address, sums, *block)

    def _pack_y(self, plan: View, scratch: Value, source: Value, columns: Value, depth: Value) -> Value:
        f, packed, packs = source.function, _PACKED.at(scratch), plan.pack_y.differs(0)
        target = scratch + plan.y_buffer
        with f.when(packs):
            stale = packed.source.differs(source) | packed.columns.differs(columns)
            with f.when(stale | packed.depth.differs(depth)):
                sums = scratch + plan.y_sum_buffer
                f.call(plan.pack_y, VOID, plan.address, source, target, sums, columns, depth)
                packed.set(source=source, columns=columns, depth=depth)
        return packs.choose(target, source)

    def _band(
        self, plan: View, frame: View, scratch: Value, x: Value, panels: Value, sums: Value, *edges: Value
    ) -> None:
        f, (top, bottom, left, right) = x.function, edges
        tile_rows, tile_columns, packs = plan.tile_rows, plan.tile_columns, plan.pack_x.differs(0)
        with f.loop("group", top, bottom, plan.packed_rows) as group:
            rows, source = (bottom - group).at_most(plan.packed_rows), x + group * plan.x_row
            target = scratch + plan.x_buffer
            with f.when(packs):
                x_sums = scratch + plan.x_sum_buffer
                f.call(plan.pack_x, VOID, plan.address, source, target, x_sums, rows, frame.depth)
                frame.set(x_sums=scratch + (plan.x_sum_buffer - group * I32.bytes))
            tiles_done, next_group = Variable("tiles", f.index(0)), group + plan.packed_rows
            with f.loop("row", group, group + rows, tile_rows) as row:
                strip = packs.choose(target, source) + (row - group) * plan.x_pitch
                next_rows = x + plan.x_row * plan.ahead_is_band.differs(0).choose(next_group, row + tile_rows)
                short = row + tile_rows > bottom
                inner = short.choose(plan.tile_bottom, plan.tile)
                edge = short.choose(plan.tile_corner, plan.tile_right)
                panel, row_sums = Variable("panel", panels), sums + (row - top) * plan.sum_pitch
                with f.loop("column", left, right, tile_columns) as column:
                    columns = right - column
                    tile_sums = row_sums + (column - left) * plan.word_bytes
                    part = tiles_done.get() & (plan.ahead_parts - 1)
                    ahead = next_rows + (part * plan.ahead_skip - plan.ahead_lag)
                    tiles_done.set(tiles_done.get() + 1)
                    place = (strip, panel.get(), tile_sums, row, column, columns, ahead)
                    tile = (columns < tile_columns).choose(edge, inner)
                    f.call(tile, VOID, plan.address, frame.address, *place)
                    panel.set(panel.get() + plan.panel_bytes)


@dataclass(frozen=True)
class JoinSlices(Routine):
    """Adds the slices of K in a fixed order, for one band of rows, and finishes it."""

    out_dtype: str

    def write(self, f: Function) -> None:
        plan, call, task, _ = task_parameters(f, PLAN)
        vector, bands = sum_vector(self.form, self.out_dtype), (plan.m + plan.band_rows - 1) // plan.band_rows
        batch, top = task // bands, task % bands * plan.band_rows
        rows, slice_bytes = (plan.m - top).at_most(plan.band_rows), plan.slice_bytes
        sums = call.shared + batch * plan.slices * slice_bytes + top * plan.sum_pitch
        size = rows * plan.sum_pitch
        with f.loop("slice", 1, plan.slices) as number, f.loop("offset", 0, size, vector.bytes) as offset:
            total = sums + offset
            total.store(total.load(vector) + (total + number * slice_bytes).load(vector))
        frame, _, _ = _frame(plan, call, batch)
        f.call(plan.finish, VOID, plan.address, frame.address, sums, top, rows, f.index(0), plan.n)
