"""The saved plan: a model's operators in order, each with its call and the kernel that won."""

import re
from dataclasses import dataclass, replace
from functools import partial

from tilewright.formats.fields import Fields, as_integer, as_is, as_list, as_text
from tilewright.formats.lenient_json import parse_json
from tilewright.formats.loaded import Loaded
from tilewright.formats.saved_call import read_call, read_device
from tilewright.kernel.device import Device
from tilewright.kernel.row_counts import counts_between, covering
from tilewright.problem.asked import AskedKernel
from tilewright.problem.case import Case, Ranged
from tilewright.problem.errors import InputError
from tilewright.problem.problem import Gemm

VERSION = 1

_MARK = re.compile(r'"command"\s*+:\s*+"plan"')


@dataclass(frozen=True, slots=True)
class SavedPlan:
    model: str
    device: Device
    operators: tuple[Case, ...]  # Each asks for its kernel, unless it has none.

    @property
    def loaded(self) -> Loaded:
        """Operators that are alike make one case, named after the first."""
        distinct: dict[object, Case] = {}
        for case in self.operators:
            rows = case.ranged and case.ranged.rows
            distinct.setdefault(
                (case.signature, case.alpha, case.beta, case.diagonal, case.asked, rows), case
            )
        return Loaded(tuple(part for case in distinct.values() for part in covering(case)))


def is_plan(text: str) -> bool:
    return bool(_MARK.search(text))


def read_plan(text: str, source: str) -> SavedPlan:
    # Later releases may add keys, so unknown ones pass in silence.
    fields = Fields(parse_json(text)[0], "", lambda path, known: None)
    if (version := fields.need("format", as_integer)) > VERSION:
        raise InputError(
            f"is a plan of format {version}, and this release reads {VERSION}; upgrade tilewright"
        )
    device = read_device(fields.child("device", required=True))
    operators = tuple(_operator(entry, device.backend, source) for entry in fields.children("cases"))
    if not operators:
        raise fields.error("cases", "lists no operator")
    return SavedPlan(fields.need("model", as_text), device, operators)


def _operator(entry: Fields, backend: str, source: str) -> Case:
    case = read_call(entry, source)
    if entry.has("rows"):
        case = replace(case, ranged=Ranged(case.name, entry.need("rows", partial(_as_rows, case))))
    if entry.get("status", as_is, None) != "ok" or not entry.has("kernel"):
        return case
    kernel = AskedKernel(backend, entry.need("kernel", as_text), entry.need("config", _as_settings))
    return replace(case, asked=kernel)


def _as_rows(case: Case, value: object) -> range:
    if len(ends := as_list(value)) != 2 or not isinstance(case.problem, Gemm):
        raise InputError("expected the fewest and the most rows of a product")
    counts = counts_between(*map(as_integer, ends))
    if case.with_rows(counts[-1]).problem != case.problem:
        raise InputError(f"the call does not have {counts[-1]} rows that can vary")
    return counts


def _as_settings(value: object) -> tuple[tuple[str, int | bool | str], ...]:
    if not isinstance(value, dict) or not all(isinstance(setting, int | str) for setting in value.values()):
        raise InputError("expected an object of whole numbers, booleans and texts")
    return tuple(sorted(value.items()))
