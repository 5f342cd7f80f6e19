"""From finished sums to the output: alpha, beta, the bias, the activation and the output's type."""

from dataclasses import dataclass

from tilewright.backends.cpu.codegen import vectors
from tilewright.backends.cpu.codegen.activations import activated
from tilewright.backends.cpu.codegen.conversions import STORED, narrow, widen
from tilewright.backends.cpu.codegen.ir import F32, F64, I32, I64, POINTER, Function, Type, Value
from tilewright.backends.cpu.codegen.records import View
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.codegen.vectors import Count
from tilewright.backends.cpu.forms import Form
from tilewright.backends.cpu.product.packing import in_steps
from tilewright.backends.cpu.product.plan import FRAME, PLAN, Access, Epilogue

_SQUARES = 3


def sum_vector(form: Form, out_dtype: str) -> Type:
    word = {"int32": I32, "float64": F64}.get(out_dtype, F32)
    return word.times(form.vector_bytes // word.bytes)


def read_lanes(form: Form, address: Value, type: Type, access: Access, stride: Value, count: Count) -> Value:
    if access == "constant":
        return address.load(type.times(0)).splat(type.lanes)
    return vectors.read(form, address, type, count, stride if access == "strided" else None)


class Output:
    """Writes vectors of sums, placed relative to one row and column."""

    def __init__(
        self, form: Form, epilogue: Epilogue, plan: View, frame: View, at: tuple[Value, Value], turned: bool
    ) -> None:
        """If `turned`, the plan's rows and columns change places."""
        self.form, self.epilogue = form, epilogue
        self.vector = sum_vector(form, epilogue.dtype)
        self.stored = STORED[epilogue.dtype].times(self.vector.lanes)
        down, along = ("column", "row") if turned else ("row", "column")
        self.out_down, self.out_along = getattr(plan, f"out_{down}"), getattr(plan, f"out_{along}")
        self.out = frame.out + at[0] * self.out_down + at[1] * self.out_along
        if epilogue.scaled:
            self.alpha = self._factor(frame.alpha)
            self.ignores_sums = self.alpha.equals(0)
        if epilogue.bias:
            self.bias_down, self.bias_along = getattr(plan, f"bias_{down}"), getattr(plan, f"bias_{along}")
            self.bias = frame.bias + at[0] * self.bias_down + at[1] * self.bias_along
            self.beta = self._factor(frame.beta)
            self.ignores_bias = self.beta.equals(0)
        self._biases: dict[tuple[int, int], Value] = {}

    def _factor(self, given: Value) -> Value:
        conversion = "fptrunc" if self.vector.is_float else "fptosi"
        return given.cast(conversion, self.vector.times(0)).splat(self.vector.lanes)

    def write(self, row: int, column: int, sums: Value, count: Count) -> None:
        form, epilogue = self.form, self.epilogue
        zeros = sums.function.constant(self.vector, 0)
        if epilogue.scaled and self.vector.is_float:
            sums = self.ignores_sums.choose(zeros, sums)
        if epilogue.bias:
            place = (row if epilogue.bias_differs_by_row else 0, column)
            if place not in self._biases:
                address = self.bias + self.bias_down * place[0] + self.bias_along * column
                bias = read_lanes(form, address, self.stored, epilogue.bias, self.bias_along, count)
                scaled = widen(form, bias, epilogue.dtype) * self.beta
                self._biases[place] = self.ignores_bias.choose(zeros, scaled)
            sums = sums.times_plus(self.alpha, self._biases[place])
        elif epilogue.scaled:
            sums = sums * self.alpha
        if epilogue.activation:
            sums = activated(epilogue.activation, sums)
        stride = self.out_along if epilogue.out == "strided" else None
        offset = column * self.stored.element_bytes if stride is None else stride * column
        address = self.out + self.out_down * row + offset
        vectors.write(form, address, narrow(form, sums, epilogue.dtype), count, stride)


@dataclass(frozen=True)
class Finish(Routine):
    """The epilogue for a block of sums in memory, where the tiles cannot write the output themselves."""

    epilogue: Epilogue
    transposes: bool

    def write(self, f: Function) -> None:
        plan_at, frame_at, sums, row, rows, column, columns = f.parameters(
            plan=POINTER, frame=POINTER, sums=POINTER, row=I64, rows=I64, column=I64, columns=I64
        )
        plan, frame, vector = PLAN.at(plan_at), FRAME.at(frame_at), sum_vector(self.form, self.epilogue.dtype)
        lanes, pitch = vector.lanes, plan.sum_pitch

        def put_line(down: Value, along: Value, source: Value, length: Value) -> None:
            def put(at: Value, count: Value | None) -> None:
                output = Output(self.form, self.epilogue, plan, frame, (down, along + at), self.transposes)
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
