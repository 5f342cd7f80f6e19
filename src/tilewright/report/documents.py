"""The JSON of the commands."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from tilewright.formats.loaded import Census, Key, Loaded
from tilewright.kernel.device import Device
from tilewright.problem.case import Case
from tilewright.problem.matmul_nbits import attributes_of
from tilewright.report.evidence import with_evidence
from tilewright.report.saved import FORMAT
from tilewright.report.summary import summarize, workload_of
from tilewright.tuning.results import CaseResult, RunResult, describe, describe_refused

_KNOWN_BEFORE_A_RUN = (
    *("name", "op", "dtype", "batch", "m", "n", "k", "flops", "bytes"),
    *("precision", "packed", "weights", "block_size", "groups", "column_major", "calls", "status", "reason"),
)


def run_document(
    command: str, result: RunResult, cases: Sequence[Case] = (), library: Path | None = None
) -> str:
    summary = [asdict(entry) for entry in summarize(result.cases)]
    members = {**asdict(result), "summary": summary}
    if (workload := workload_of(result.cases)) is not None:
        members["workload"] = asdict(workload)
    return document(command, with_evidence(members, command, result, cases, library))


def show_document(loaded: Loaded) -> str:
    cases = [_understood(case) for case in loaded.cases]
    cases += [{**_before_a_run(describe_refused(case)), "source": case.source} for case in loaded.refused]
    notices = (*loaded.notices, *loaded.key_notices)
    members: dict[str, object] = {"cases": cases, "notices": notices, "ignored_keys": loaded.ignored_keys}
    if loaded.spaces:
        groups = [{"name": space.label, **_counts(space)} for space in loaded.spaces]
        sizes = len(cases) + loaded.sizes_left_out
        members["space"] = {**_counts(Census.total(loaded.spaces)), "sizes": sizes, "groups": groups}
        members["keys"] = _sorted_keys(loaded.keys)
    return document("show", members)


def devices_document(devices: Sequence[Device], unavailable: Mapping[str, str]) -> str:
    return document("devices", {"devices": list(map(asdict, devices)), "unavailable": dict(unavailable)})


def _counts(space: Census) -> dict[str, object]:
    return {
        name: getattr(space, name) for name in ("permutations", "duplicates", "rejected", "distinct", "exact")
    }


def _sorted_keys(keys: Sequence[Key]) -> dict[str, object]:
    def names(kind: str) -> list[str]:
        return list(dict.fromkeys(key.name for key in keys if key.kind == kind))

    unknown = [
        {"name": k.name, "section": k.section, "nearest": k.nearest} for k in keys if k.kind == "unknown"
    ]
    return {"honoured": names("honoured"), "no_counterpart": names("no_counterpart"), "unknown": unknown}


def _before_a_run(row: CaseResult) -> dict[str, object]:
    return {name: getattr(row, name) for name in _KNOWN_BEFORE_A_RUN}


def _understood(case: Case) -> dict[str, object]:
    signature = case.signature
    trans_a, trans_b = case.origin.transposes if case.origin else (signature.trans_a, signature.trans_b)
    attributes = {
        "Gemm": {"alpha": case.alpha, "beta": case.beta, "trans_a": trans_a, "trans_b": trans_b}
        | ({"activation": signature.activation} if signature.activation else {}),
        "Trilu": {"upper": signature.upper},
    }
    return {
        **_before_a_run(describe(case)),
        "inputs": {
            role: {"dtype": t.dtype.name, "shape": t.shape} | ({} if t.is_dense else {"strides": t.strides})
            for role, t in signature.inputs.items()
        },
        "attributes": attributes_of(signature) if signature.blocks else attributes.get(signature.op, {}),
        "preset": case.preset,
        "primary": case.primary,
        "tunables": dict(case.tunables),
        "work": [{"type": metric.kind, "amount": metric.amount} for metric in case.metrics],
        "source": case.source,
    }


def document(command: str, members: dict[str, object]) -> str:
    """One case to a line, so that results grep and diff well."""

    def spelled(value: object) -> str:
        if isinstance(value, (list, tuple)) and value:
            return "[\n" + ",\n".join(f"    {_strict(item)}" for item in value) + "\n  ]"
        return _strict(value)

    members = {"format": FORMAT, "command": command, **members}
    return "{\n" + ",\n".join(f'  "{key}": {spelled(value)}' for key, value in members.items()) + "\n}"


def _strict(value: object) -> str:
    """JSON has no NaN or infinity, so they become null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None))
