"""The way in from Python, as generated code: a built-in function costs a fifth of a call through ctypes."""

from dataclasses import dataclass

from tilewright.backends.cpu.codegen.ir import F64, I32, I64, POINTER, VOID, Function
from tilewright.backends.cpu.codegen.records import WORD, Record, pointers
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.runtime.program import CALL

PYTHON = (
    "PyDict_GetItem PyErr_NoMemory PyErr_Occurred PyEval_RestoreThread PyEval_SaveThread PyFloat_AsDouble "
    "PyLong_AsLongLong PyLong_FromLongLong"
)
# Each field of a CALL has its key in the bindings here, or 0 if the job does not read it. The job follows.
OWNER = Record(**pointers(" ".join([PYTHON, "run services", *CALL.fields])))


@dataclass(frozen=True)
class Entry(Routine):
    """A METH_O function of the bindings. Its `self` is a NumPy array that starts with an OWNER."""

    def write(self, f: Function) -> None:
        f.result = POINTER
        array, bindings = f.parameters(array=POINTER, bindings=POINTER)
        owner, call = OWNER.at((array + object.__basicsize__).load(POINTER)), CALL.allocate(f, "call")
        for name, kind in CALL.fields.items():
            call.set(**{name: 0})
            with f.when((key := getattr(owner, name)).differs(0)):
                read = (owner.PyFloat_AsDouble, F64) if kind.is_float else (owner.PyLong_AsLongLong, I64)
                call.set(**{name: f.call(*read, f.call(owner.PyDict_GetItem, POINTER, bindings, key))})
        with f.when(f.call(owner.PyErr_Occurred, POINTER).differs(0)):
            f.leave(f.constant(POINTER, 0))
        thread_state = f.call(owner.PyEval_SaveThread, POINTER)
        error = f.call(owner.run, I32, owner.services, owner.address + len(OWNER.fields) * WORD, call.address)
        f.call(owner.PyEval_RestoreThread, VOID, thread_state)
        with f.when(error.differs(0)):
            f.leave(f.call(owner.PyErr_NoMemory, POINTER))
        f.leave(f.call(owner.PyLong_FromLongLong, POINTER, f.index(0)))
