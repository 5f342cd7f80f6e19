"""A program is a kernel as plain data: stages of independent tasks, and the parameters that they read."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.backends.cpu.codegen.ir import F64, I64, POINTER, Function, Value, Variable
from tilewright.backends.cpu.codegen.records import WORD, Record, View, integers, pointers
from tilewright.backends.cpu.codegen.routine import Routine, module_text
from tilewright.problem.signature import ARGUMENTS

OPERANDS = (*ARGUMENTS, "out")

# The arguments of one call. `shared` is the workspace that all of its tasks see.
CALL = Record(
    **pointers(" ".join(OPERANDS)),
    alpha=F64,
    beta=F64,
    diagonal=I64,
    shared=POINTER,
    alpha_imag=F64,
    beta_imag=F64,
)
# A program in memory is a JOB, its STAGEs, its params, and an AXIS for each batch axis, innermost first.
JOB = Record(**integers("stages threads scratch_bytes shared_bytes"))
STAGE = Record(task=POINTER, **integers("tasks threads grain"))
AXIS = Record(**integers(" ".join(("extent", *OPERANDS))))

Word = int | Routine  # A routine stands for its address.


@dataclass(frozen=True)
class Stage:
    """Tasks may run in any order on any thread, and give the same bits however they do."""

    task: Routine
    tasks: int
    threads: int
    grain: int = 1  # Tasks that a thread claims at a time.


@dataclass(frozen=True)
class Program:
    stages: tuple[Stage, ...]
    record: Record
    params: dict[str, Word]
    operands: dict[str, Sequence[int]]  # Each operand's batch strides in bytes.
    batch: tuple[int, ...]
    # For each thread. The first word is zero when a thread starts on a stage.
    scratch_bytes: int = 64
    shared_bytes: int = 0

    @property
    def threads(self) -> int:
        return max(stage.threads for stage in self.stages)

    @property
    def workspace_bytes(self) -> int:
        return self.shared_bytes + self.threads * self.scratch_bytes

    @property
    def routines(self) -> list[Routine]:
        return list(dict.fromkeys(word for word in self.words() if isinstance(word, Routine)))

    def words(self) -> list[Word]:
        words: list[Word] = [len(self.stages), self.threads, self.scratch_bytes, self.shared_bytes]
        for stage in self.stages:
            words += STAGE.ordered(vars(stage))
        words += self.record.ordered(self.params)
        for axis in reversed(range(len(self.batch))):
            strides = (self.operands[name][axis] if name in self.operands else 0 for name in OPERANDS)
            words += [self.batch[axis], *strides]
        return words

    def place_of_param(self, name: str) -> int:
        """Among the words."""
        return (JOB.bytes + len(self.stages) * STAGE.bytes + self.record.offsets[name]) // WORD

    def place_of_stride(self, operand: str, axis: int) -> int:
        axes = JOB.bytes + len(self.stages) * STAGE.bytes + self.record.bytes
        return (axes + (len(self.batch) - 1 - axis) * AXIS.bytes + AXIS.offsets[operand]) // WORD

    def place_in_stage(self, stage: int, field: str) -> int:
        return (JOB.bytes + stage * STAGE.bytes + STAGE.offsets[field]) // WORD

    def source(self, title: str) -> str:
        def shown(values: dict[str, Word]) -> list[str]:
            return [f"{name} = {v.symbol if isinstance(v, Routine) else v}" for name, v in values.items()]

        heading = [
            title,
            *(f"Stage: {', '.join(shown(vars(stage)))}" for stage in self.stages),
            f"Batch: {self.batch}, with strides {self.operands}",
            "Parameters:",
            *(f"  {line}" for line in shown(self.params)),
        ]
        return "".join(f"; {line}\n" for line in heading) + "\n" + module_text(self.routines)


def task_parameters(f: Function, record: Record) -> tuple[View, View, Value, Value]:
    """Every task takes its params, the call, its own number and the scratch memory of its thread."""
    params, call, task, scratch = f.parameters(params=POINTER, call=POINTER, task=I64, scratch=POINTER)
    return record.at(params), CALL.at(call), task, scratch


def batch_operands(params: View, call: View, batch: Value, names: Sequence[str]) -> list[Value]:
    """Where each operand's matrix number `batch` starts. The parameters have a field `axes`."""
    f = batch.function
    starts = [Variable(name, getattr(call, name)) for name in names]
    outer = Variable("outer", batch)
    with f.loop("axis", 0, params.axes) as number:
        axis = AXIS.at(params.address + params.record.bytes + number * AXIS.bytes)
        extent, index = axis.extent, outer.get()
        position = index % extent
        outer.set(index // extent)
        for name, start in zip(names, starts, strict=True):
            start.set(start.get() + position * getattr(axis, name))
    return [start.get() for start in starts]
