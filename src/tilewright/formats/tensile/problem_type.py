"""A ProblemType: the types and the transposes of D = alpha·op(A)·op(B) + beta·C."""

from dataclasses import dataclass, replace
from typing import Any

from tilewright.formats.fields import as_flag, as_list, as_text
from tilewright.formats.tensile.elements import (
    ELEMENTS,
    FLOAT8_ELEMENTS,
    PAIRS,
    element_named,
    why_lacking,
)
from tilewright.formats.tensile.fusion import Fusion, Offer, read_offer
from tilewright.formats.tensile.keys import LACKING, PROBLEM_TYPE, Remarks
from tilewright.formats.tensile.values import as_mapping, as_wholes
from tilewright.problem.errors import InputError, at

_DESTINATIONS = {
    **{"s": ("s",), "d": ("d",), "h": ("h", "s"), "b": ("b", "s", "h")},
    **{"i8": ("i", "i8", "h", "b", "s"), "4xi8": ("i",), "c": ("c",), "z": ("z",)},
    **dict.fromkeys((*FLOAT8_ELEMENTS, *PAIRS), ("s", "h", "b", *FLOAT8_ELEMENTS)),
}
_SUMMED = {"d": "d", "i8": "i", "4xi8": "i", "c": "c", "z": "z"}  # The others are summed in s.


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
    fusion: Fusion = Fusion()  # noqa: RUF009  (it is frozen)
    conjugate_a: bool = False
    conjugate_b: bool = False
    stored: tuple[str, ...] = ()  # The types of A and of B, where they are not both `data`.

    def fused(self, fusion: Fusion) -> "ProblemType":
        return replace(self, fusion=fusion, unsupported=self.unsupported or fusion.why_unsupported(self.data))

    @property
    def summed(self) -> str:
        return _SUMMED.get(self.data, "s")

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
        sides = (self.transpose_a, self.conjugate_a), (self.transpose_b, self.conjugate_b)
        letters = "".join(
            ("NT", "RC")[conjugate][transpose] for transpose, conjugate in sides
        )  # As BLAS has them.
        stored = "" if self.data in PAIRS or not self.stored else f"{''.join(self.stored)}_"
        return f"{stored}{self.data}{widened}gemm_{letters}{self.fusion.suffix}"


def read_problem_type(value: object, remarks: Remarks) -> tuple[ProblemType, Offer]:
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
    if _SUMMED.get(data) == "i" and "DestDataType" not in given:
        destination = "i"
        remarks.notice(f"DataType {data} has no DestDataType; its results are int32")
    if data == "4xi8":
        remarks.notice("4xi8 runs as int8 with four times the file's K, in the layout of an int8 matrix")
    problem = ProblemType(
        *(operation, data, destination),
        *(flag("TransposeA", False), flag("TransposeB", True), flag("Batched", False), flag("UseBeta", True)),
        *(pairs("SetConstStrideA"), pairs("SetConstStrideB")),
        _why_unsupported(given, operation, data, destination),
        conjugate_a=data in ("c", "z") and flag("ComplexConjugateA", False),
        conjugate_b=data in ("c", "z") and flag("ComplexConjugateB", False),
        stored=stored if (stored := _stored(given, data)) != (data, data) else (),
    )
    # Nothing is computed in fewer than 32 bits.
    compute = _element(given, "ComputeDataType", destination)
    compute = "s" if compute in ("s", "h", "b") else problem.summed
    return problem, read_offer(given, compute, problem.batched)


def _element(given: dict[str, Any], key: str, default: str) -> str:
    with at(key):
        return element_named(given.get(key, default))


def _pair(data: str) -> tuple[str, str]:
    return PAIRS.get(data, (data, data))


def _stored(given: dict[str, Any], data: str) -> tuple[str, ...]:
    named = (_element(given, key, data) for key in ("DataTypeA", "DataTypeB"))
    return tuple(usual if own == data else own for own, usual in zip(named, _pair(data), strict=True))


def _why_unsupported(given: dict[str, Any], operation: str, data: str, destination: str) -> str | None:
    if operation != "GEMM":
        return f"OperationType {operation} is not supported; only GEMM is"
    if data not in _DESTINATIONS:
        return why_lacking("DataType", data, _DESTINATIONS)
    if destination not in _DESTINATIONS[data]:
        return (
            f"DestDataType {destination} ({ELEMENTS[destination]}) is not supported for DataType {data}, "
            f"which gives {' or '.join(_DESTINATIONS[data])}"
        )
    for key, own, usual in zip(("DataTypeA", "DataTypeB"), _stored(given, data), _pair(data), strict=True):
        if own != usual and not (own in FLOAT8_ELEMENTS and data in ("s", "h", "b")):
            return f"{key} {own} ({ELEMENTS[own]}) is not supported beside the DataType {data}"
    compute = _element(given, "ComputeDataType", destination)
    if compute not in (data, destination, _SUMMED.get(data), "s") or (
        data in ("d", "c", "z") and compute == "s"
    ):
        return f"ComputeDataType {compute} is not supported for DataType {data}"
    lacking = [f"{key} ({meaning})" for key, meaning in LACKING.items() if given.get(key)]
    return f"{' and '.join(lacking)} {'are' if lacking[1:] else 'is'} not supported" if lacking else None
