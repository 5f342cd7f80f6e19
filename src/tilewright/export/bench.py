"""`--format bench`: each suite written back as bench.json, with the winners pinned in `tunables`."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilewright.export.request import Request
from tilewright.formats.lenient_json import parse_json
from tilewright.formats.loading import load_cases
from tilewright.formats.selection import Selection
from tilewright.formats.suites import SUITES
from tilewright.formats.text import read_text
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.pins import pin_name
from tilewright.problem import matmul_nbits
from tilewright.problem.case import Case, Cycle, Fill, Linspace, Normal, Pin, Uniform
from tilewright.problem.errors import InputError, UnsupportedError
from tilewright.problem.signature import ARGUMENTS
from tilewright.search.strategy import fastest_first

_INPUT_NAMES = {role: argument.spoken for role, argument in ARGUMENTS.items() if argument.part}
_NBITS_NAMES = {"a": "aT", "b": "bT", "b_scale": "scalesT", "b_zero": "zeroPointsT", "bias": "biasT"}
Document = dict[str, Any]


def bench_files(request: Request) -> dict[str, str]:
    """A case that the options leave out, or that is not tuned, is written back as it was."""
    if not request.loaded.cases:
        raise request.nothing_to_export()
    for refused in request.loaded.refused:
        if refused.calls is not None:
            request.leave_out(refused.name, refused.reason)
    files: dict[str, str] = {}
    chosen, untuned = {case.name: case for case in request.loaded.cases}, []
    everything, given = request.loaded.cases, request.selection
    of_gemm = {name: getattr(given, name) for name in ("weights", "block_size", "out_dtype", "groups")}
    unfiltered = Selection(given.gemm, given.dtypes, **of_gemm)
    if any(case.calls is None for case in everything):  # A log is not written back, and may be a pipe.
        everything = load_cases(request.inputs, unfiltered).cases
    for source in dict.fromkeys(case.source for case in chosen.values()):
        cases = [case for case in everything if case.source == source]
        is_listed = cases[0].calls is not None
        is_ours = source not in request.inputs or source in SUITES
        if is_listed or (is_ours and any(case.signature.extended for case in cases)):
            cases = _expressible(request, [case for case in cases if case.name in chosen])
        document = _document(source, cases) if source in request.inputs and not is_listed else _written(cases)
        for index, case in enumerate(cases):
            # A file may hold unsupported entries, which are no cases.
            entry, name = document["cases"][index if case.entry is None else case.entry], case.name
            if name in chosen and not chosen[name].problem.is_empty:
                choice = request.choice(chosen[name])
                if choice is not None and choice[1]:
                    entry["tunables"] = _pinned(request, chosen[name], choice[0], entry.get("tunables") or {})
                elif choice is not None:
                    untuned.append(name)
        # JSON has no NaN or infinity, and the format spells them as strings.
        document = json.loads(json.dumps(document), parse_constant=str)
        files[_file_name(source, files)] = json.dumps(document, indent=2) + "\n"
    request.notice_untuned(untuned, len(chosen), "nothing is pinned for them")
    return files


def _expressible(request: Request, cases: list[Case]) -> list[Case]:
    """Those that ONNX's operators on dense tensors can say."""
    kept = []
    for case in cases:
        signature = case.signature
        is_dense = signature.out is None and all(layout.is_dense for layout in signature.inputs.values())
        if signature.b_scale and not matmul_nbits.can_say(signature, case.alpha, case.beta):
            request.leave_out(case.name, "a bench.json has quantised weights only as MatMulNBits takes them")
        elif is_dense and not signature.extended:
            kept.append(case)
        else:
            request.leave_out(
                case.name,
                "a bench.json Gemm has no strides, batch, activation, scales, groups or wider result",
            )
    if not kept:
        raise request.nothing_to_export()
    return kept


def _pinned(request: Request, case: Case, winner: Candidate, earlier: Mapping[str, object]) -> Document:
    """The file's own tunables get the values of the fastest kernel that they name."""
    own = pin_name(request.device)
    if own in case.pins:
        return {**earlier, own: str(winner)}
    space = request.backend.input_space(case, request.device)
    times = fastest_first({t.candidate: t for t in request.library.trials(case.problem, request.device)})
    best = next((c for c in (winner, *(c for c, _ in times)) if c in space.swept), None)
    values = {} if best is None else dict(_values_naming(request, case, best))
    return {**earlier, **values, **({} if values and best == winner else {own: str(winner)})}


def _values_naming(request: Request, case: Case, candidate: Candidate) -> Iterator[tuple[str, object]]:
    def with_pin(case: Case, key: str) -> Case | None:
        for value in case.tunables[key]:
            pinned = replace(case, tunables={**case.tunables, key: Pin([value])})
            try:
                if candidate in request.backend.input_space(pinned, request.device).swept:
                    return pinned
            except UnsupportedError:
                continue
        return None

    # Pinned alone, a key of another family rules the candidate out.
    used = request.backend.tunables_used(case, request.device) - case.pins
    for key in [key for key in case.tunables if key in used and with_pin(case, key)]:
        case = with_pin(case, key) or case
        yield key, case.tunables[key][0]


def _document(source: str, cases: list[Case]) -> Document:
    if source in SUITES and not Path(source).is_file():
        return _written(cases)
    try:
        document, _ = parse_json(read_text(Path(source)))
    except InputError:
        document = None
    if not isinstance(document, dict) or "format" in document or "cases" not in document:
        raise InputError(f"{source}: --format bench takes bench.json files; use this file's own format")
    return document


def _written(cases: list[Case]) -> Document:
    return {"cases": list(map(_entry, cases))}


def _entry(case: Case) -> Document:
    signature = case.signature
    names = _NBITS_NAMES if signature.blocks else _INPUT_NAMES
    inputs = {
        "input" if signature.op == "Trilu" else names.get(role, role): {
            "shape": layout.shape,
            "dtype": layout.dtype.name,
            **_data(case.fills.get(role)),
        }
        for role, layout in signature.inputs.items()
    }
    attributes: Document = {}
    if signature.blocks:
        attributes |= matmul_nbits.attributes_of(signature)
    elif signature.op == "Gemm":
        attributes = {"transA": int(signature.trans_a), "transB": int(signature.trans_b)}
        attributes |= {"alpha": case.alpha, "beta": case.beta}
    elif signature.op == "Trilu":
        attributes = {"upper": int(signature.upper)}
        inputs["k"] = {"shape": [], "dtype": "int64", **_data(Cycle((case.diagonal,)))}
    metrics = [{"type": metric.kind, "value": metric.amount} for metric in case.metrics]
    entry = {
        "name": case.name,
        "op": signature.operator,
        "preset": case.preset,
        "attrs": attributes,
        "inputs": inputs,
        "bench": {key: value for key, value in (("primary", case.primary), ("metrics", metrics)) if value},
        "tunableSpace": dict(case.tunables),
    }
    return {key: value for key, value in entry.items() if value}


def _data(fill: Fill | None) -> Document:
    match fill:
        case Cycle(values):
            return {"data": {"kind": "cycle", "values": values}}
        case Linspace(start, stop):
            return {"data": {"kind": "linspace", "start": start, "end": stop}}
        case Normal(scale, mean, seed):
            return {"dist": "normal", "scale": scale, "mean": mean, "seed": seed}
        case Uniform(low, high, seed, whole):
            return {"dist": "randint" if whole else "uniform", "min": low, "max": high, "seed": seed}
    return {"seed": fill.seed} if fill and fill.seed else {}


def _file_name(source: str, taken: Mapping[str, str]) -> str:
    stem = re.sub(r"[^\w.-]+", "_", Path(source).stem).strip("._-") or "suite"
    names = (f"{stem}{f'-{number}' * (number > 1)}.json" for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)
