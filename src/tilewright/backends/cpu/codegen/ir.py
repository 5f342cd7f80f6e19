"""A small writer of LLVM IR text, with Python's operators for arithmetic and `with` for control flow."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

_FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}


class Type(NamedTuple):
    element: str
    lanes: int = 0  # 0 is a scalar.

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    def times(self, lanes: int) -> Type:
        return Type(self.element, lanes)

    @property
    def is_float(self) -> bool:
        return self.element in _FLOAT_BITS

    @property
    def element_bytes(self) -> int:
        return (_FLOAT_BITS.get(self.element) or int(self.element[1:])) // 8

    @property
    def bytes(self) -> int:
        return self.element_bytes * max(self.lanes, 1)

    @property
    def suffix(self) -> str:
        """As it is spelled in the name of an intrinsic."""
        element = f"f{_FLOAT_BITS[self.element]}" if self.is_float else self.element
        return f"v{self.lanes}{element}" if self.lanes else element


I1, I8, I16, I32, I64 = (Type(f"i{bits}") for bits in (1, 8, 16, 32, 64))
F16, BF16, F32, F64, POINTER, VOID = map(Type, ("half", "bfloat", "float", "double", "ptr", "void"))


class Value:
    """Pointers step in bytes. Comparisons are signed; `//`, `%` and `>>` are unsigned."""

    def __init__(self, function: Function, type: Type, text: str) -> None:
        self.function, self.type, self.text = function, type, text

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def _like(self, other: Term) -> Value:
        return other if isinstance(other, Value) else self.function.constant(self.type, other)

    def _combine(self, operation: str, other: Term) -> Value:
        operation = f"f{operation}" if self.type.is_float else operation
        return self.function.assign(self.type, f"{operation} {self}, {self._like(other).text}", operation)

    def _compare(self, predicate: str, other: Term) -> Value:
        operation = f"fcmp o{predicate[-2:]}" if self.type.is_float else f"icmp {predicate}"
        instruction = f"{operation} {self}, {self._like(other).text}"
        return self.function.assign(I1.times(self.type.lanes), instruction, "test")

    def __add__(self, other: Term) -> Value:
        if self.type != POINTER:
            return self._combine("add", other)
        if other == 0:
            return self
        return self.function.assign(POINTER, f"getelementptr i8, {self}, {self.function.index(other)}", "at")

    def __sub__(self, other: Term) -> Value:
        return self._combine("sub", other)

    def __mul__(self, other: Term) -> Value:
        return self if other == 1 else self._combine("mul", other)

    def __truediv__(self, other: Term) -> Value:
        return self._combine("div", other)

    def times_plus(self, factor: Term, addend: Term) -> Value:
        """With one rounding, where the processor can."""
        if not self.type.is_float:
            return self * factor + addend
        name = f"llvm.fmuladd.{self.type.suffix}"
        return self.function.call(name, self.type, self, self._like(factor), self._like(addend))

    def __floordiv__(self, other: Term) -> Value:
        return self if other == 1 else self._combine("udiv", other)

    def __mod__(self, other: Term) -> Value:
        return self._combine("urem", other)

    def __and__(self, other: Term) -> Value:
        return self._combine("and", other)

    def __or__(self, other: Term) -> Value:
        return self._combine("or", other)

    def __xor__(self, other: Term) -> Value:
        return self._combine("xor", other)

    def __lshift__(self, other: Term) -> Value:
        return self._combine("shl", other)

    def __rshift__(self, other: Term) -> Value:
        return self._combine("lshr", other)

    def __lt__(self, other: Term) -> Value:
        return self._compare("slt", other)

    def __le__(self, other: Term) -> Value:
        return self._compare("sle", other)

    def __gt__(self, other: Term) -> Value:
        return self._compare("sgt", other)

    def __ge__(self, other: Term) -> Value:
        return self._compare("sge", other)

    def equals(self, other: Term) -> Value:
        return self._compare("eq", other)

    def differs(self, other: Term) -> Value:
        return self.equals(other) ^ 1

    def at_most(self, other: Term) -> Value:
        return (self < other).choose(self, other)

    def at_least(self, other: Term) -> Value:
        return (self > other).choose(self, other)

    def choose(self, then: Value, otherwise: Term) -> Value:
        return self.function.assign(then.type, f"select {self}, {then}, {then._like(otherwise)}", "chosen")

    def cast(self, operation: str, type: Type) -> Value:
        """A scalar `type` keeps the number of lanes."""
        type = type if type.lanes else type.times(self.type.lanes)
        if type == self.type:
            return self
        return self.function.assign(type, f"{operation} {self} to {type}", operation)

    def viewed(self, element: Type) -> Value:
        """The same bits, as a vector of other elements."""
        return self.cast("bitcast", element.times(self.type.bytes // element.element_bytes))

    def shuffle(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        instruction = f"shufflevector {self}, {other or self._like(0)}, {mask}"
        return self.function.assign(self.type.times(len(lanes)), instruction, "shuffled")

    def splat(self, lanes: int) -> Value:
        vector = self.type.times(lanes)
        first = self.function.assign(vector, f"insertelement {vector} poison, {self}, i32 0", "lane")
        instruction = f"shufflevector {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return self.function.assign(vector, instruction, "splat")

    def load(self, type: Type, name: str = "loaded") -> Value:
        return self.function.assign(type, f"load {type}, {self}, align 1", name)

    def store(self, value: Value) -> None:
        self.function.emit(f"store {value}, {self}, align 1")


Term: TypeAlias = Value | int | float


class Variable:
    """A stack slot, which LLVM turns into a register."""

    def __init__(self, name: str, initial: Value) -> None:
        self.name, self.type = name, initial.type
        self.slot = initial.function.allocate(str(self.type), f"{name}.slot")
        self.set(initial)

    def get(self) -> Value:
        return self.slot.load(self.type, self.name)

    def set(self, value: Value) -> None:
        self.slot.store(value)


class Function:
    def __init__(self, name: str) -> None:
        self.name = name
        self.result = VOID
        self.needs: dict[str, None] = {}  # Declarations and helpers, in order.
        self._parameters: list[Value] = []
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self._depth = 1

    def text(self, linkage: str = "", attributes: str = "nounwind") -> str:
        parameters = ", ".join(map(str, self._parameters))
        head = f"define {linkage}{self.result} @{self.name}({parameters}) {attributes} {{"
        ending = "  ret void" if self.result == VOID else "  unreachable"
        return "\n".join([head, *self._slots, *self._lines, ending, "}"])

    def parameters(self, **types: Type) -> list[Value]:
        self._parameters = [Value(self, type, f"%{name}") for name, type in types.items()]
        return self._parameters

    def _fresh(self, name: str) -> str:
        self._count += 1
        return f"{name}.{self._count}"

    def emit(self, instruction: str) -> None:
        self._lines.append("  " * self._depth + instruction)

    def assign(self, type: Type, instruction: str, name: str) -> Value:
        value = Value(self, type, f"%{self._fresh(name)}")
        self.emit(f"{value.text} = {instruction}")
        return value

    def allocate(self, type: str, name: str) -> Value:
        slot = Value(self, POINTER, f"%{self._fresh(name)}")
        self._slots.append(f"  {slot.text} = alloca {type}")
        return slot

    def constant(self, type: Type, number: float) -> Value:
        if number == 0:
            return Value(self, type, "zeroinitializer" if type.lanes or type.element[0] != "i" else "0")
        if type.element == "float":  # LLVM takes only what the type holds exactly.
            (number,) = struct.unpack("f", struct.pack("f", number))
        text = f"0x{struct.pack('>d', number).hex()}" if type.is_float else str(number)
        return Value(self, type, f"splat ({type.element} {text})" if type.lanes else text)

    def index(self, term: Term) -> Value:
        return term if isinstance(term, Value) else self.constant(I64, term)

    def lane_numbers(self, type: Type) -> Value:
        return Value(self, type, f"<{', '.join(f'{type.element} {lane}' for lane in range(type.lanes))}>")

    def call(self, callee: Value | str, result: Type, *arguments: Value) -> Value:
        """Call a function pointer, an intrinsic or a helper."""
        if isinstance(callee, str) and callee.startswith("llvm."):
            self.needs[f"declare {result} @{callee}({', '.join(str(a.type) for a in arguments)})"] = None
        target = f"@{callee}" if isinstance(callee, str) else callee.text
        instruction = f"call {result} {target}({', '.join(map(str, arguments))})"
        if result != VOID:
            return self.assign(result, instruction, "result")
        self.emit(instruction)
        return Value(self, VOID, "")

    def leave(self, value: Value | None = None) -> None:
        self.emit(f"ret {value or 'void'}")
        self._label(self._fresh("unreached"))

    def _label(self, label: str) -> None:
        self._lines.append(f"{'  ' * (self._depth - 1)}{label}:")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, end = self._fresh("then"), self._fresh("then.end")
        self.emit(f"br {condition}, label %{body}, label %{end}")
        self._depth += 1
        self._label(body)
        yield
        self.emit(f"br label %{end}")
        self._depth -= 1
        self._label(end)

    @contextmanager
    def repeat(self, name: str) -> Iterator[str]:
        """Loop until `exit_if` is given the label that this yields."""
        top, end = self._fresh(name), self._fresh(f"{name}.end")
        self.emit(f"br label %{top}")
        self._depth += 1
        self._label(top)
        yield end
        self.emit(f"br label %{top}")
        self._depth -= 1
        self._label(end)

    def exit_if(self, condition: Value, label: str) -> None:
        onward = self._fresh("onward")
        self.emit(f"br {condition}, label %{label}, label %{onward}")
        self._label(onward)

    @contextmanager
    def loop(self, name: str, start: Term, stop: Term, step: Term = 1) -> Iterator[Value]:
        counter = Variable(name, self.index(start))
        with self.when(self.index(start) < stop), self.repeat(f"each.{name}") as end:
            current = counter.get()
            yield current
            following = current + step
            counter.set(following)
            self.exit_if(following >= stop, end)
