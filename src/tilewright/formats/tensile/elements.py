"""Tensile's names for the types of elements."""

from collections.abc import Iterable
from contextlib import suppress

from tilewright.formats.fields import shown
from tilewright.formats.spelling import hint
from tilewright.problem.dtypes import dtype_named
from tilewright.problem.errors import InputError

# In the order of Tensile's own numbers for them, which library logic uses.
ELEMENTS = {
    **{"s": "float32", "d": "float64", "c": "complex64", "z": "complex128", "h": "float16", "4xi8": "int8"},
    **{"i": "int32", "b": "bfloat16", "i8": "int8", "i64": "int64", "x": "xfloat32"},
    **{"f8": "float8_e4m3fn", "b8": "float8_e5m2", "f8b8": "float8_e4m3fn", "b8f8": "float8_e5m2"},
    **{"f8n": "float8_e4m3fnuz", "b8n": "float8_e5m2fnuz"},
    **{"f8b8n": "float8_e4m3fnuz", "b8f8n": "float8_e5m2fnuz"},
}
# The types of A and of B.
PAIRS = {"f8b8": ("f8", "b8"), "b8f8": ("b8", "f8"), "f8b8n": ("f8n", "b8n"), "b8f8n": ("b8n", "f8n")}
FLOAT8_ELEMENTS = ("f8", "b8", "f8n", "b8n")
_LONG_NAMES = {
    **{"single": "s", "double": "d", "complexsingle": "c", "complexdouble": "z", "half": "h"},
    **{"int8x4": "4xi8", "int32": "i", "bfloat16": "b", "int8": "i8", "float8": "f8", "bfloat8": "b8"},
}
_BY_DTYPE = {ELEMENTS[name]: name for name in ("s", "d", "c", "z", "h", "i", "b", "i8", "i64")}


def element_named(value: object) -> str:
    """A key of ELEMENTS."""
    if type(value) is int and 0 <= value < len(ELEMENTS):
        return list(ELEMENTS)[value]
    name = str(value).strip().lower()
    if (name := _LONG_NAMES.get(name, name)) in ELEMENTS:
        return name
    with suppress(InputError, KeyError):
        return _BY_DTYPE[dtype_named(name).name]
    raise InputError(f"unknown type {shown(value)}{hint(name, ('s', 'd', 'h', 'b', 'i8', '4xi8'))}")


def why_lacking(subject: str, element: str, types: Iterable[str]) -> str:
    name = ELEMENTS[element]
    kind = "8-bit float" if "float8" in name else name
    return f"{subject} {element} ({kind}) is not supported; the types are {', '.join(types)}"
