"""The way in from Python, as generated code: a built-in function, far cheaper to call than ctypes."""

from dataclasses import dataclass

from tilewright.backends.cpu.codegen.ir import F64, I32, I64, POINTER, VOID, Function, Value
from tilewright.backends.cpu.codegen.records import WORD, Record, View, pointers
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.runtime.program import CALL, JOB, OPERANDS

PYTHON_FUNCTIONS = (
    "PyErr_BadArgument PyErr_NoMemory PyErr_Occurred PyEval_RestoreThread PyEval_SaveThread PyFloat_AsDouble "
    "PyLong_AsLongLongAndOverflow Py_IncRef"
)
SERVICES = Record(**pointers(f"{PYTHON_FUNCTIONS} none run run_services"))

# An array's first field is the address of its data.
DATA_OFFSET = object.__basicsize__
_FAR_DIAGONAL = 1 << 61  # Beyond every matrix, with room to add a row.


@dataclass(frozen=True)
class Entry(Routine):
    """A METH_FASTCALL function. Its `self` is an array: the address of the SERVICES, then a program."""

    is_trilu: bool

    @property
    def parameters(self) -> tuple[str, ...]:
        return ("a", "out", "diagonal") if self.is_trilu else (*OPERANDS, "alpha", "beta")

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
                call.set(**{name: (_whole if self.is_trilu else _scale)(argument, services)})

        thread_state = f.call(services.PyEval_SaveThread, POINTER)
        error = f.call(services.run, I32, services.run_services, job.address, call.address)
        f.call(services.PyEval_RestoreThread, VOID, thread_state)
        with f.when(error.differs(0)):
            f.leave(f.call(services.PyErr_NoMemory, POINTER))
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
