"""The tasks of a grouped product, whose rows are known only when it runs."""

from dataclasses import dataclass

from tilewright.backends.cpu.codegen.ir import I64, Function, Type, Value, Variable
from tilewright.backends.cpu.codegen.records import View
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.gemm.nest import Block, frame_of, share
from tilewright.backends.cpu.gemm.parameters import PARAMETERS
from tilewright.backends.cpu.runtime.program import task_parameters


def _end_of(params: View, call: View, groups: Value, bits: int) -> Value:
    """Of so many groups. No offset takes it backwards, or past the last row."""
    f = groups.function
    end = Variable("end", f.index(0))
    with f.loop("group", 0, groups) as group:
        offset = (call.offsets + group * params.offsets_step).load(Type(f"i{bits}")).cast("sext", I64)
        end.set(end.get().at_least(offset.at_most(params.m)))
    return end.get()


@dataclass(frozen=True)
class GroupBlocks(Block):
    """A task takes every so many-th block of its group's rows, for one block of columns."""

    offset_bits: int

    def write(self, f: Function) -> None:
        params, call, task, scratch = task_parameters(f, PARAMETERS)
        row_block, rest = task % params.row_blocks, task // params.row_blocks
        column_block, group = rest % params.column_blocks, rest // params.column_blocks
        operands = frame_of(params, call, group, self.has_rare)
        columns = share(column_block, params.column_blocks, params.panels, params.tile_columns, params.n)
        first, end = (_end_of(params, call, count, self.offset_bits) for count in (group, group + 1))
        height, depths, sums = params.block_rows, (f.index(0), params.k), scratch + params.sum_buffer
        with f.loop("top", first + row_block * height, end, params.row_blocks * height) as top:
            self.compute(params, operands, scratch, sums, (top, (top + height).at_most(end)), columns, depths)


@dataclass(frozen=True)
class ClearRest(Routine):
    """The rows after the last group are zero."""

    offset_bits: int
    out_bits: int

    def write(self, f: Function) -> None:
        params, call, _, _ = task_parameters(f, PARAMETERS)
        first, zero = _end_of(params, call, params.groups, self.offset_bits), Type(f"i{self.out_bits}")
        with f.loop("row", first, params.m) as row, f.loop("column", 0, params.n) as column:
            (call.out + row * params.out_row + column * params.out_column).store(f.constant(zero, 0))
