"""A ProblemType: the types and the transposes of D = alpha·op(A)·op(B) + beta·C."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tilewright.formats.fields import as_flag, as_list, as_text, shown
from tilewright.formats.spelling import hint
from tilewright.formats.tensile.keys import EPILOGUES, PROBLEM_TYPE, Remarks
from tilewright.formats.tensile.values import as_mapping, as_wholes
from tilewright.problem.dtypes import dtype_named
from tilewright.problem.errors import InputError, at

# In the order of Tensile's own numbers for them, which library logic uses.
ELEMENTS = {
    **{"s": "float32", "d": "float64", "c": "complex64", "z": "complex128", "h": "float16", "4xi8": "int8"},
    **{"i": "int32", "b": "bfloat16", "i8": "int8", "i64": "int64", "x": "xfloat32"},
    **{
        "f8": "float8_e4m3fnuz",
        "b8": "float8_e5m2fnuz",
        "f8b8": "float8_e4m3fnuz",
        "b8f8": "float8_e5m2fnuz",
    },
    **{"f8n": "float8_e4m3fnuz", "b8n": "float8_e5m2fnuz"},
    **{"f8b8n": "float8_e4m3fnuz", "b8f8n": "float8_e5m2fnuz"},
}
_LONG_NAMES = {
    **{"single": "s", "double": "d", "complexsingle": "c", "complexdouble": "z", "half": "h"},
    **{"int8x4": "4xi8", "int32": "i", "bfloat16": "b", "int8": "i8", "float8": "f8", "bfloat8": "b8"},
}
_BY_DTYPE = {ELEMENTS[name]: name for name in ("s", "d", "c", "z", "h", "i", "b", "i8", "i64")}
_DESTINATIONS = {"s": ("s",), "d": ("d",), "h": ("h", "s"), "b": ("b", "s"), "i8": ("i",), "4xi8": ("i",)}


@dataclass(frozen=True, slots=True)
class ProblemType:
    operation: str
    data: str  # A key of ELEMENTS.
    destination: str
    transpose_a: bool
    transpose_b: bool
    batched: bool
    use_beta: bool
    # Pairs of an index of the sizes and the stride along it.
    fixed_strides_a: tuple[tuple[int, ...], ...] = ()
    fixed_strides_b: tuple[tuple[int, ...], ...] = ()
    unsupported: str | None = None  # The reason.

    @property
    def is_gemm(self) -> bool:
        return self.operation == "GEMM"

    @property
    def is_integer(self) -> bool:
        return self.data in ("i8", "4xi8")

    @property
    def pack(self) -> int:
        """Elements in each step of the file's K."""
        return 4 if self.data == "4xi8" else 1

    @property
    def name(self) -> str:
        if not self.is_gemm:
            return f"{self.data}_{self.operation}"
        widened = self.destination if self.destination not in (self.data, "i") else ""
        return f"{self.data}{widened}gemm_{'NT'[self.transpose_a]}{'NT'[self.transpose_b]}"


def read_problem_type(value: object, remarks: Remarks) -> ProblemType:
    given = {key: member for key, member in as_mapping(value).items() if member is not None}
    if "DataType" not in given:
        raise InputError("DataType is missing")
    with at("OperationType"):
        operation = as_text(given.get("OperationType", "GEMM"))
    operation = "GEMM" if operation.upper() == "GEMM" else operation
    remarks.sort(PROBLEM_TYPE, *as_mapping(value))

    def flag(key: str, default: bool) -> bool:
        with at(key):
            return as_flag(given.get(key, default))

    def pairs(key: str) -> tuple[tuple[int, ...], ...]:
        with at(key):
            return tuple(as_wholes(pair, 2) for pair in as_list(given.get(key, [])))

    data = _element(given, "DataType", "s")
    destination = _element(given, "DestDataType", data)
    if _DESTINATIONS.get(data) == ("i",) and "DestDataType" not in given:
        destination = "i"
        remarks.notice(f"DataType {data} has no DestDataType; its results are int32")
    if data == "4xi8":
        remarks.notice("4xi8 runs as int8 with four times the file's K, in the layout of an int8 matrix")
    return ProblemType(
        *(operation, data, destination),
        *(flag("TransposeA", False), flag("TransposeB", True), flag("Batched", False), flag("UseBeta", True)),
        *(pairs("SetConstStrideA"), pairs("SetConstStrideB")),
        _why_unsupported(given, operation, data, destination),
    )


def _element(given: dict[str, Any], key: str, default: str) -> str:
    value = given.get(key, default)
    if type(value) is int and 0 <= value < len(ELEMENTS):
        return list(ELEMENTS)[value]
    name = str(value).strip().lower()
    if (name := _LONG_NAMES.get(name, name)) in ELEMENTS:
        return name
    with suppress(InputError, KeyError):
        return _BY_DTYPE[dtype_named(name).name]
    raise InputError(f"{key}: unknown type {shown(value)}{hint(name, _DESTINATIONS)}")


def _why_unsupported(given: dict[str, Any], operation: str, data: str, destination: str) -> str | None:
    if operation != "GEMM":
        return f"OperationType {operation} is not supported; only GEMM is"
    if data not in _DESTINATIONS:
        kind = "complex" if data in "cz" else "8-bit float" if "float8" in ELEMENTS[data] else ELEMENTS[data]
        return f"DataType {data} ({kind}) is not supported; the types are {', '.join(_DESTINATIONS)}"
    if destination not in _DESTINATIONS[data]:
        return (
            f"DestDataType {destination} ({ELEMENTS[destination]}) is not supported for DataType {data}, "
            f"which gives {' or '.join(_DESTINATIONS[data])}"
        )
    for key in ("DataTypeA", "DataTypeB"):
        if (own := _element(given, key, data)) != data:
            return f"{key} {own} is not supported: A and B must both have the DataType, {data}"
    compute = _element(given, "ComputeDataType", destination)
    if compute not in (data, destination, "s") or (data, compute) == ("d", "s"):
        return f"ComputeDataType {compute} is not supported for DataType {data}"
    extra = next((key for key in EPILOGUES if given.get(key)), None)
    return extra and f"{extra} is not supported; only D = alpha·op(A)·op(B) + beta·C is"
