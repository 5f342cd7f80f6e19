"""The passes around a complex product's real one."""

from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import add

from tilewright.backends.cpu.codegen.ir import Function, Value
from tilewright.backends.cpu.codegen.isa import Isa
from tilewright.backends.cpu.codegen.records import Record, integers
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.codegen.types import TYPES
from tilewright.backends.cpu.runtime.program import Program, Stage, Word, batch_operands, task_parameters
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.as_real import Cell, Pass

SCALARS = ("alpha", "alpha_imag", "beta", "beta_imag")
_ROLES, _STEPS = ("a", "out", "bias"), ("row", "column", "down", "across")
_PARAMETERS = Record(
    **integers("axes rows columns band_rows bands"),
    **integers(" ".join(f"{role}_{step}" for role in _ROLES for step in _STEPS)),
)
_ELEMENTS_PER_TASK = 8192

Number = tuple[Value, Value]


def pass_program(own: Pass, isa: Isa, threads: int) -> Program:
    (*batch, rows, columns), size = own.extents, own.dtype.size
    band_rows = min(ceil_div(_ELEMENTS_PER_TASK, columns), rows)
    bands = ceil_div(rows, band_rows)
    params: dict[str, Word] = dict.fromkeys(_PARAMETERS.fields, 0)
    params |= {"axes": len(batch), "rows": rows, "columns": columns, "band_rows": band_rows, "bands": bands}
    for role, cells in own.cells.items():
        steps = (*cells.strides[-2:], cells.down, cells.across)
        params |= {f"{role}_{name}": step * size for name, step in zip(_STEPS, steps, strict=True)}
    task, tasks = (
        Band(isa, own.dtype.name, own.reads, own.writes, own.scales, bool(own.bias)),
        prod(batch) * bands,
    )
    threads = min(threads, tasks, ceil_div(own.elements, _ELEMENTS_PER_TASK))
    stage = Stage(task, tasks, threads, grain=max(_ELEMENTS_PER_TASK // (band_rows * columns), 1))
    strides = {role: [step * size for step in cells.strides[:-2]] for role, cells in own.cells.items()}
    return Program((stage,), _PARAMETERS, params, dict(strides), tuple(batch))


@dataclass(frozen=True)
class Band(Routine):
    """Some rows of one matrix."""

    dtype: str
    reads: tuple[tuple[Cell, ...], ...]
    writes: tuple[tuple[Cell, int], ...]
    scales: bool
    has_bias: bool

    def write(self, f: Function) -> None:
        params, call, task, _ = task_parameters(f, _PARAMETERS)
        word = TYPES[self.dtype].stored
        starts = dict(zip(_ROLES, batch_operands(params, call, task // params.bands, _ROLES), strict=True))
        steps: dict[str, list[Value]] = {
            role: [getattr(params, f"{role}_{step}") for step in _STEPS] for role in _ROLES
        }
        scalars = [getattr(call, name).cast("fptrunc", word) for name in SCALARS]
        top, columns = task % params.bands * params.band_rows, params.columns
        with f.loop("row", top, (top + params.band_rows).at_most(params.rows)) as row:
            lines = {role: start + row * steps[role][0] for role, start in starts.items()}
            with f.loop("column", 0, columns) as column:

                def at(role: str, cell: Cell) -> Value:
                    along, down, across = steps[role][1:]
                    return lines[role] + column * along + (cell.down and down) + (cell.across and across)

                def read(role: str, cells: tuple[Cell, ...]) -> Value:
                    return reduce(add, (at(role, cell).load(word) * cell.sign for cell in cells))

                x = read("a", self.reads[0]), read("a", self.reads[1])
                if self.scales:
                    x = _scaled((scalars[0], scalars[1]), x)
                if self.has_bias:
                    bias = read("bias", (Cell(0, 0),)), read("bias", (Cell(0, 1),))
                    bias = _scaled((scalars[2], scalars[3]), bias)
                    x = x[0] + bias[0], x[1] + bias[1]
                for cell, part in self.writes:
                    at("out", cell).store(x[part] * cell.sign)


def _scaled(factor: Number, x: Number) -> Number:
    """A part of the factor that is 0 gives 0, even with an Inf or a NaN."""

    def times(part: Value, value: Value) -> Value:
        return part.differs(0).choose(part * value, 0)

    (p, q), (real, imaginary) = factor, x
    return times(p, real) - times(q, imaginary), times(p, imaginary) + times(q, real)
