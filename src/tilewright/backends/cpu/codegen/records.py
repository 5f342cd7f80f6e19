"""Structures of 64-bit fields, which Python fills and generated code reads."""

from collections.abc import Mapping
from typing import TypeVar

from tilewright.backends.cpu.codegen.ir import I64, POINTER, Function, Type, Value

WORD = 8
T = TypeVar("T")


class Record:
    def __init__(self, **fields: Type) -> None:
        self.fields = fields
        self.offsets = {name: WORD * index for index, name in enumerate(fields)}
        self.bytes = WORD * len(fields)

    def ordered(self, values: Mapping[str, T]) -> list[T]:
        assert values.keys() == self.fields.keys(), values.keys() ^ self.fields.keys()
        return [values[name] for name in self.fields]

    def at(self, address: Value) -> "View":
        return View(self, address)

    def allocate(self, function: Function, name: str) -> "View":
        return View(self, function.allocate(f"[{len(self.fields)} x i64]", name))


class View:
    """A record in generated code. Naming a field loads it."""

    def __init__(self, record: Record, address: Value) -> None:
        self.record, self.address = record, address

    def __getattr__(self, name: str) -> Value:
        return self.field(name).load(self.record.fields[name], name)

    def field(self, name: str) -> Value:
        return self.address + self.record.offsets[name]

    def set(self, **values: Value | int) -> None:
        for name, value in values.items():
            self.field(name).store(self.address.function.index(value))


def integers(names: str) -> dict[str, Type]:
    return dict.fromkeys(names.split(), I64)


def pointers(names: str) -> dict[str, Type]:
    return dict.fromkeys(names.split(), POINTER)
