"""From finished sums to the output: the epilogue's tree, on vectors."""

from collections.abc import Callable
from dataclasses import dataclass

from tilewright.backends.cpu.codegen import vectors
from tilewright.backends.cpu.codegen.activations import ACTIVATIONS
from tilewright.backends.cpu.codegen.ir import F32, I64, POINTER, Function, Type, Value
from tilewright.backends.cpu.codegen.isa import Isa
from tilewright.backends.cpu.codegen.records import View
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.codegen.types import TYPES
from tilewright.backends.cpu.codegen.vectors import Count
from tilewright.backends.cpu.gemm.packing import in_steps
from tilewright.backends.cpu.gemm.parameters import FRAME, PARAMETERS, Access, Epilogue
from tilewright.problem.epilogue import (
    Add,
    Expr,
    Scaled,
    Sums,
    Tensor,
    Visitor,
    is_floated,
    nodes,
    scalars_in,
)

_SQUARES = 3


def sum_vector(isa: Isa, dtype: str) -> Type:
    word = TYPES[dtype].summed
    return word.times(isa.vector_bytes // word.bytes)


def read_lanes(isa: Isa, address: Value, type: Type, access: Access, stride: Value, count: Count) -> Value:
    if access == "constant":
        return address.load(type.times(0)).splat(type.lanes)
    return vectors.read(isa, address, type, count, stride if access == "strided" else None)


class Output(Visitor[Value]):
    """Writes vectors of sums, placed relative to one row and column."""

    activations = ACTIVATIONS

    def __init__(
        self, isa: Isa, epilogue: Epilogue, params: View, frame: View, at: tuple[Value, Value], turned: bool
    ) -> None:
        """If `turned`, the rows and columns of the parameters change places."""
        self.isa, self.epilogue, self.type = isa, epilogue, TYPES[epilogue.dtype]
        self.vector = sum_vector(isa, "float32" if is_floated(epilogue.tree) else epilogue.summed)
        self.addends = {addend.role: addend for addend in epilogue.addends}
        self.corners: dict[str, tuple[Value, Value, Value]] = {}
        for role in ("out", *self.addends):
            row, column = getattr(params, f"{role}_row"), getattr(params, f"{role}_column")
            down, along = (column, row) if turned else (row, column)
            self.corners[role] = (getattr(frame, role) + at[0] * down + at[1] * along, down, along)
        conversion, word = "fptrunc" if self.vector.is_float else "fptosi", self.vector.times(0)
        self.factors: dict[str, Value] = {
            name: getattr(frame, name).cast(conversion, word).splat(self.vector.lanes)
            for name in scalars_in(epilogue.tree)
        }
        self.is_zero = {name: factor.equals(0) for name, factor in self.factors.items()}
        self._same_in_each_row: dict[tuple[Expr, int], Value] = {}

    def write(self, row: int, column: int, sums: Value, count: Count) -> None:
        self.row, self.column, self._sums, self.count = row, column, sums, count
        result = self.type.narrow(self.isa, self.visit(self.epilogue.tree))
        address, stride = self._address("out", self.epilogue.out, self.type.stored)
        vectors.write(self.isa, address, result, count, stride if self.epilogue.out == "strided" else None)

    def _address(self, role: str, access: Access, stored: Type) -> tuple[Value, Value]:
        corner, down, along = self.corners[role]
        offset = self.column * stored.element_bytes if access == "contiguous" else along * self.column
        return corner + down * self.row + offset, along

    def visit(self, node: Expr) -> Value:
        if not any(self._differs_by_row(part) for part in nodes(node)):
            if (node, self.column) not in self._same_in_each_row:
                self._same_in_each_row[node, self.column] = super().visit(node)
            return self._same_in_each_row[node, self.column]
        match node:
            case Add(Scaled(scalar, x), addend):
                return self._kept(scalar, self.visit(x)).times_plus(self.factors[scalar], self.visit(addend))
        return super().visit(node)

    def _differs_by_row(self, node: Expr) -> bool:
        return self.addends[node.role].differs_by_row if isinstance(node, Tensor) else isinstance(node, Sums)

    def _kept(self, scalar: str, x: Value) -> Value:
        return self.is_zero[scalar].choose(x.function.constant(x.type, 0), x) if x.type.is_float else x

    def sums(self) -> Value:
        return self._sums

    def tensor(self, role: str) -> Value:
        access, type = self.addends[role].access, TYPES[self.addends[role].dtype]
        address, stride = self._address(role, access, type.stored)
        stored = read_lanes(
            self.isa, address, type.stored.times(self.vector.lanes), access, stride, self.count
        )
        value = type.widen(self.isa, stored)
        return value.cast("fpext" if value.type.is_float else "sitofp", self.vector)

    def scaled(self, scalar: str, x: Value) -> Value:
        return self._kept(scalar, x) * self.factors[scalar]

    def add(self, left: Value, right: Value) -> Value:
        return left + right

    def multiply(self, left: Value, right: Value) -> Value:
        return left * right

    def floated(self, x: Value) -> Value:
        return x.cast("sitofp", F32)

    def activated(self, activation: Callable[..., Value], x: Value, *arguments: float) -> Value:
        return activation(x, *arguments)


@dataclass(frozen=True)
class Finish(Routine):
    """The epilogue for a block of sums in memory, where the tiles cannot write the output themselves."""

    epilogue: Epilogue
    transposes: bool

    def write(self, f: Function) -> None:
        params_at, frame_at, sums, row, rows, column, columns = f.parameters(
            params=POINTER, frame=POINTER, sums=POINTER, row=I64, rows=I64, column=I64, columns=I64
        )
        params, frame, vector = (
            PARAMETERS.at(params_at),
            FRAME.at(frame_at),
            sum_vector(self.isa, self.epilogue.summed),
        )
        lanes, pitch = vector.lanes, params.sum_pitch

        def put_line(down: Value, along: Value, source: Value, length: Value) -> None:
            def put(at: Value, count: Value | None) -> None:
                output = Output(self.isa, self.epilogue, params, frame, (down, along + at), self.transposes)
                output.write(0, 0, (source + at * vector.element_bytes).load(vector), count)

            in_steps(length, lanes, "along", put)

        if not self.transposes:
            with f.loop("row", 0, rows) as i:
                put_line(row + i, column, sums + i * pitch, columns)
            return
        # Several squares are turned at once, so that the output is written in runs of several cache lines.
        run, run_bytes = _SQUARES * lanes, _SQUARES * vector.bytes
        turned = f.allocate(f"[{_SQUARES * lanes} x {vector}]", "turned")
        with f.loop("column", 0, columns, lanes) as j, f.loop("run", 0, rows, run) as top:
            first, length = sums + j * vector.element_bytes, (rows - top).at_most(run)
            with f.loop("row", 0, length, lanes) as i:
                lines = ((top + i + lane).at_most(rows - 1) for lane in range(lanes))
                square = vectors.transpose([(first + line * pitch).load(vector) for line in lines])
                for lane, value in enumerate(square):
                    (turned + i * vector.element_bytes + lane * run_bytes).store(value)
            with f.loop("line", 0, (columns - j).at_most(lanes)) as line:
                put_line(column + j + line, row + top, turned + line * run_bytes, length)
