"""A `CallReader` as generated code. In Python, reading three arrays takes longer than a small product."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tilewright.backends.cpu.codegen.ir import I32, I64, POINTER, VOID, Function, Value, Variable
from tilewright.backends.cpu.codegen.records import WORD, Record, integers, pointers
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.kernel.calling import FARTHEST_DIAGONAL
from tilewright.problem.signature import ALIGNMENT

PYTHON = (
    "PyBytes_FromStringAndSize PyDict_Next PyDict_SetItem PyLong_AsLongLongAndOverflow PyLong_FromLongLong "
    "PyObject_Hash Py_DecRef Py_IncRef"
)
OBJECTS = {"none": None, "ndarray": np.ndarray, "float": float, "int": int}
OWNER = Record(**pointers(" ".join([PYTHON, *OBJECTS])))
_ARGUMENTS = Record(**pointers("arrays numbers out bindings"))

# NumPy 2's ABI, after the object's header. `rank` and `flags` are C ints, each with padding after it.
_ARRAY = Record(data=I64, rank=I32, **pointers("shape strides base dtype"), flags=I32)
_DTYPE = Record(**integers("scalar_type code flags size"))  # The code holds the byte order.
_HEADER = object.__basicsize__
_MOST_WORDS = 256


@dataclass(frozen=True)
class ReadCall(Routine):
    """A METH_FASTCALL function. Its `self` is a NumPy array that holds an OWNER."""

    def write(self, f: Function) -> None:
        f.result = POINTER
        owner, arguments, _ = f.parameters(owner=POINTER, arguments=POINTER, count=I64)
        _Reading(f, owner, arguments).write()


class _Reading:
    def __init__(self, f: Function, owner: Value, arguments: Value) -> None:
        self.f, self.given = f, _ARGUMENTS.at(arguments)
        self.python = OWNER.at((owner + _HEADER).load(POINTER))
        self.key, self.length = f.allocate(f"[{_MOST_WORDS} x i64]", "key"), Variable("length", f.index(0))

    def write(self) -> None:
        f, python, out = self.f, self.python, self.given.out
        first, end, sharing = (Variable(name, f.index(0)) for name in ("first", "end", "sharing"))
        with f.when(out.differs(python.none)):
            self._decline_if(_type_of(out).differs(python.ndarray))
            for variable, value in zip((first, end), self._extent(out), strict=True):
                variable.set(value)
        with self._each(self.given.arrays) as (role, array), f.when(array.differs(python.none)):
            self._decline_if(_type_of(array).differs(python.ndarray))
            start, stop = self._extent(array)
            sharing.set(sharing.get() + ((start < end.get()) & (first.get() < stop)).cast("zext", I64))
            self._describe(role, array)
            self._require((address := f.call(python.PyLong_FromLongLong, POINTER, start)).differs(0))
            status = f.call(python.PyDict_SetItem, I32, self.given.bindings, role, address)
            f.call(python.Py_DecRef, VOID, address)
            self._require(status.equals(0))
        self._decline_if(sharing.get() > 1)  # One of them is `out` itself.
        with self._each(self.given.numbers) as (name, number):
            self._decline_unless_plain(number)
            self._append(f.call(python.PyObject_Hash, I64, name), _type_of(number))
            self._require(f.call(python.PyDict_SetItem, I32, self.given.bindings, name, number).equals(0))
        f.leave(f.call(python.PyBytes_FromStringAndSize, POINTER, self.key, self.length.get() * WORD))

    @contextmanager
    def _each(self, mapping: Value) -> Iterator[tuple[Value, Value]]:
        f, place = self.f, Variable("place", self.f.index(0))
        name, value = f.allocate("ptr", "name"), f.allocate("ptr", "value")
        with f.repeat("items") as done:
            f.exit_if(f.call(self.python.PyDict_Next, I32, mapping, place.slot, name, value).equals(0), done)
            yield name.load(POINTER), value.load(POINTER)

    def _extent(self, array: Value) -> tuple[Value, Value]:
        """From its first byte to past its last, if no stride is negative."""
        fields = _ARRAY.at(array + _HEADER)
        end = Variable("reach", fields.data + _DTYPE.at(fields.dtype + _HEADER).size)
        with self.f.loop("axis", 0, fields.rank.cast("sext", I64)) as axis:
            size, stride = _axis(array, axis)
            end.set(end.get() + (size - 1) * stride)
        return fields.data, end.get()

    def _describe(self, role: Value, array: Value) -> None:
        fields = _ARRAY.at(array + _HEADER)
        dtype, rank = _DTYPE.at(fields.dtype + _HEADER), fields.rank.cast("sext", I64)
        self._append(self.f.call(self.python.PyObject_Hash, I64, role), dtype.scalar_type, dtype.code)
        self._append(fields.flags.cast("zext", I64), fields.data % ALIGNMENT, rank)
        with self.f.loop("axis", 0, rank) as axis:
            self._append(*_axis(array, axis))

    def _decline_unless_plain(self, number: Value) -> None:
        f, python = self.f, self.python
        with f.when(_type_of(number).differs(python.float)):
            self._decline_if(_type_of(number).differs(python.int))
            overflow = f.allocate("i32", "overflow")
            value = f.call(python.PyLong_AsLongLongAndOverflow, I64, number, overflow)
            is_far = (value > FARTHEST_DIAGONAL) | (value < -FARTHEST_DIAGONAL)
            self._decline_if(is_far | overflow.load(I32).differs(0))

    def _append(self, *words: Value) -> None:
        length = self.length.get()
        self._decline_if(length > _MOST_WORDS - len(words))
        for place, word in enumerate(words):
            (self.key + (length + place) * WORD).store(word)
        self.length.set(length + len(words))

    def _decline_if(self, condition: Value) -> None:
        with self.f.when(condition):
            self.f.call(self.python.Py_IncRef, VOID, self.python.none)
            self.f.leave(self.python.none)

    def _require(self, success: Value) -> None:
        """Python has set the exception."""
        with self.f.when(success ^ 1):
            self.f.leave(self.f.constant(POINTER, 0))


def _type_of(value: Value) -> Value:
    return (value + (_HEADER - WORD)).load(POINTER)


def _axis(array: Value, axis: Value) -> tuple[Value, Value]:
    fields = _ARRAY.at(array + _HEADER)
    return (fields.shape + axis * WORD).load(I64), (fields.strides + axis * WORD).load(I64)
