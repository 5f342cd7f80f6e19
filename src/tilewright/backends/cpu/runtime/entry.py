"""The way in from Python, as generated code: a built-in function, far cheaper to call than ctypes."""

import mmap
from dataclasses import dataclass

from tilewright.backends.cpu.codegen.ir import F64, I32, I64, POINTER, VOID, Function, Value, Variable
from tilewright.backends.cpu.codegen.records import WORD, Record, View, pointers
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.runtime.pool import peek, replace_if, update
from tilewright.backends.cpu.runtime.program import CALL, JOB, OPERANDS

PYTHON_FUNCTIONS = (
    "PyErr_BadArgument PyErr_NoMemory PyErr_Occurred PyEval_RestoreThread PyEval_SaveThread PyFloat_AsDouble "
    "PyLong_AsLongLongAndOverflow PyMem_RawFree PyMem_RawMalloc Py_IncRef"
)
# `spares` has SPARE_WORKSPACES slots, each empty or holding a workspace that no call is using.
SERVICES = Record(**pointers(f"{PYTHON_FUNCTIONS} none madvise pool run_job spares"))
SPARE_WORKSPACES = 32
HUGE_PAGE = 2 << 20

# An array's first field is the address of its data.
DATA_OFFSET = object.__basicsize__
_FAR_DIAGONAL = 1 << 61  # Beyond every matrix, with room to add a row.


@dataclass(frozen=True)
class Entry(Routine):
    """A METH_FASTCALL function. Its `self` is an array: the address of the SERVICES, then a program."""

    triangle: bool

    @property
    def parameters(self) -> tuple[str, ...]:
        return ("a", "out", "diagonal") if self.triangle else (*OPERANDS, "alpha", "beta")

    def write(self, f: Function) -> None:
        f.result = POINTER
        owner, arguments, count = f.parameters(owner=POINTER, arguments=POINTER, count=I64)
        words = (owner + DATA_OFFSET).load(POINTER, "words")
        services, job = SERVICES.at(words.load(POINTER, "services")), JOB.at(words + WORD)
        names = self.parameters
        _refuse_if(count.differs(len(names)), services)
        call = CALL.allocate(f, "call")
        for position, name in enumerate(names):
            argument = (arguments + position * WORD).load(POINTER, name)
            if name in OPERANDS:
                call.set(**{name: 0})
                with f.when((job.operands & (1 << OPERANDS.index(name))).differs(0)):
                    call.set(**{name: _whole(argument, services)})
            else:
                call.set(**{name: (_whole if self.triangle else _scale)(argument, services)})

        needed = job.shared_bytes + job.threads * job.scratch_bytes
        block = _take_workspace(services, needed)
        thread_state = f.call(services.PyEval_SaveThread, POINTER)
        f.call(services.run_job, VOID, services.pool, job.address, call.address, _workspace_in(block))
        _keep_workspace(services, block)
        f.call(services.PyEval_RestoreThread, VOID, thread_state)
        f.call(services.Py_IncRef, VOID, services.none)
        f.leave(services.none)


def _refuse_if(condition: Value, services: View) -> None:
    f = condition.function
    with f.when(condition):
        f.call(services.PyErr_BadArgument, I32)
        f.leave(f.constant(POINTER, 0))


def _checked(number: Value, services: View) -> Value:
    f = number.function
    with f.when(number.equals(-1)), f.when(f.call(services.PyErr_Occurred, POINTER).differs(0)):
        f.leave(f.constant(POINTER, 0))
    return number


def _scale(argument: Value, services: View) -> Value:
    return _checked(argument.function.call(services.PyFloat_AsDouble, F64, argument), services)


def _whole(argument: Value, services: View) -> Value:
    """An address or a diagonal."""
    f = argument.function
    flag = f.allocate("i32", "overflow")
    number = _checked(f.call(services.PyLong_AsLongLongAndOverflow, I64, argument, flag), services)
    overflow = flag.load(I32).cast("sext", I64)
    return overflow.equals(0).choose(
        number.at_most(_FAR_DIAGONAL).at_least(-_FAR_DIAGONAL), overflow * _FAR_DIAGONAL
    )


def _workspace_in(block: Value) -> Value:
    """A block starts with its capacity. The workspace is aligned, so that it can have huge pages."""
    return ((block.cast("ptrtoint", I64) + (WORD + HUGE_PAGE - 1)) & -HUGE_PAGE).cast("inttoptr", POINTER)


def _take_workspace(services: View, needed: Value) -> Value:
    f = needed.function
    block = Variable("block", f.constant(POINTER, 0))
    with f.loop("slot", 0, SPARE_WORKSPACES * WORD, WORD) as offset:
        slot = services.spares + offset
        with f.when(block.get().equals(0)), f.when(peek(slot).differs(0)):
            block.set(update("xchg", slot, 0).cast("inttoptr", POINTER))
    with f.when(block.get().differs(0)), f.when(block.get().load(I64, "capacity") < needed):
        f.call(services.PyMem_RawFree, VOID, block.get())
        block.set(f.constant(POINTER, 0))
    with f.when(block.get().equals(0)):
        capacity = (needed + (HUGE_PAGE - 1)) & -HUGE_PAGE
        block.set(f.call(services.PyMem_RawMalloc, POINTER, capacity + (WORD + HUGE_PAGE)))
        with f.when(block.get().equals(0)):
            f.leave(f.call(services.PyErr_NoMemory, POINTER))
        block.get().store(capacity)
        # On small pages a packed block lands unevenly on the sets of the level 2 cache.
        with f.when(services.madvise.differs(0)):
            advice = f.constant(I32, getattr(mmap, "MADV_HUGEPAGE", 0))
            f.call(services.madvise, I32, _workspace_in(block.get()), capacity, advice)
    return block.get()


def _keep_workspace(services: View, block: Value) -> None:
    f = block.function
    offset = Variable("offset", f.index(0))
    with f.repeat("keep") as end:
        f.exit_if(replace_if(services.spares + offset.get(), 0, block.cast("ptrtoint", I64)), end)
        offset.set(offset.get() + WORD)
        full = offset.get().equals(SPARE_WORKSPACES * WORD)
        with f.when(full):
            f.call(services.PyMem_RawFree, VOID, block)
        f.exit_if(full, end)
