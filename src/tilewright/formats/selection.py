"""The options that choose cases and shape their problems."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from numbers import Integral

from tilewright.formats.loaded import Refused
from tilewright.formats.spelling import hint
from tilewright.problem.case import Case
from tilewright.problem.dtypes import FLOAT32
from tilewright.problem.errors import InputError
from tilewright.problem.type_rules import check_precision

_USUAL_MOST_SIZES = 2000


@dataclass(frozen=True, slots=True)
class Selection:
    gemm: tuple[str, ...] = ()  # Each MxNxK is one more case, which needs no file.
    dtypes: tuple[str, ...] = ()  # One for all of those cases, or one for each.
    case: tuple[str, ...] = ()
    preset: tuple[str, ...] = ()
    primary: bool = False
    precision: str = "full"
    packed: bool = False
    max_sizes: int | None = None  # Of one Tensile config, or of all shape lists together.
    weights: str | None = None  # The type of B in the cases of `gemm`, if it is quantised.
    block_size: int | None = None
    out_dtype: str | None = None  # Of the cases of `gemm`.
    batch_invariant: bool = False
    groups: int | None = None  # Of the cases of `gemm`.

    def __post_init__(self) -> None:
        if self.max_sizes is not None and not (isinstance(self.max_sizes, Integral) and self.max_sizes > 0):
            raise InputError(f"--max-sizes must be a whole number of at least 1, not {self.max_sizes!r}")
        if self.weights is not None and not self.gemm:
            raise InputError("--weights is the type of B in the --gemm problem, and needs --gemm MxNxK")
        if self.groups is not None and not (
            self.gemm and isinstance(self.groups, Integral) and self.groups > 0
        ):
            raise InputError("--groups is a whole number of at least 1, and needs --gemm MxNxK")
        if self.out_dtype is not None and not self.gemm:
            raise InputError("--out-dtype is the type of the --gemm problem's result, and needs --gemm MxNxK")
        if self.block_size is not None and not (self.gemm and isinstance(self.block_size, Integral)):
            raise InputError(
                "--block-size is a whole number, and needs --weights or 8-bit floats in a --gemm"
            )
        if 1 < len(self.gemm) != len(self.dtypes) > 1:
            counts = f"{len(self.dtypes)} times for {len(self.gemm)} shapes"
            raise InputError(f"--dtype is given {counts}; give it once, or once for each --gemm")

    @property
    def dtype(self) -> str | None:
        return self.dtypes[-1] if self.dtypes else None

    @property
    def typed_sizes(self) -> list[tuple[str, str | None]]:
        each = self.dtypes if len(self.dtypes) == len(self.gemm) else (self.dtype,) * len(self.gemm)
        return list(zip(self.gemm, each, strict=True))

    @property
    def most_sizes(self) -> int:
        return self.max_sizes or _USUAL_MOST_SIZES


def select(cases: Sequence[Case | Refused], selection: Selection) -> tuple[Case | Refused, ...]:
    """The cases that pass every kind of filter. Several values of one filter are alternatives."""
    try:
        check_precision(selection.precision, any(isinstance(x, Case) and x.signature.blocks for x in cases))
    except InputError as error:
        raise InputError(f"--{error}") from None
    for pattern in selection.case:
        if not any(matches(case.name, pattern) for case in cases):
            raise InputError(f"--case {pattern!r} matches no case{_case_hint(pattern, cases)}")
    presets = sorted({case.preset.lower() for case in cases if case.preset})
    for preset in selection.preset:
        if preset.lower() not in presets:
            advice = hint(preset, presets) if presets else "; no case has a preset"
            raise InputError(f"--preset {preset!r} matches no case{advice}")
    if selection.primary and not any(case.primary for case in cases):
        raise InputError("--primary matches no case: none is marked as primary")
    chosen = tuple(_shaped(case, selection) for case in cases if _is_chosen(case, selection))
    if cases and not chosen:
        given = [f"--{option}" for option in ("case", "preset", "primary") if getattr(selection, option)]
        raise InputError(f"no case matches {' and '.join(given)} together")
    return chosen


def _is_chosen(case: Case | Refused, selection: Selection) -> bool:
    return (
        (not selection.case or any(matches(case.name, pattern) for pattern in selection.case))
        and (not selection.preset or (case.preset or "").lower() in map(str.lower, selection.preset))
        and (not selection.primary or case.primary)
    )


def matches(name: str, pattern: str) -> bool:
    # A name with brackets in it is not a glob that matches itself.
    return name == pattern or fnmatchcase(name, pattern)


def _case_hint(pattern: str, cases: Sequence[Case | Refused]) -> str:
    if any(matches(case.name, f"*{pattern}*") for case in cases):
        return f"; a glob covers the whole name, as in '*{pattern.strip('*')}*'"
    return hint(pattern, [case.name for case in cases]) or "; `tilewright show` lists the names"


def _shaped(case: Case | Refused, selection: Selection) -> Case | Refused:
    if isinstance(case, Refused) or case.signature.op == "Trilu":
        return case
    signature = case.signature
    if selection.precision == "tf32" and signature.a.dtype.part == FLOAT32 and signature.precision == "full":
        signature = replace(signature, precision="tf32")
    if selection.precision == "int8" and signature.blocks:
        signature = replace(signature, precision="int8")
    if selection.precision == "fp8" and signature.is_all_float8:
        signature = replace(signature, precision="fp8")
    if selection.batch_invariant and not signature.a.dtype.is_complex:
        signature = replace(signature, precision="invariant")
    has_no_packed_form = signature.b_scale or signature.has_float8 or signature.offsets
    if selection.packed and not (signature.a.dtype.is_complex or has_no_packed_form):
        signature = replace(signature, packed=True)
    return case if signature is case.signature else replace(case, signature=signature)
