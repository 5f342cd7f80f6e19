"""The JSON of the commands."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from tilewright.formats.loaded import Loaded
from tilewright.kernel.device import Device
from tilewright.problem.case import Case
from tilewright.report.summary import summarize
from tilewright.tuning.results import RunResult, describe

FORMAT = 1

_KNOWN_BEFORE_A_RUN = (
    *("name", "op", "dtype", "batch", "m", "n", "k", "flops", "bytes"),
    *("precision", "packed", "status", "reason"),
)


def run_document(command: str, result: RunResult) -> str:
    summary = [asdict(entry) for entry in summarize(result.cases)]
    return _document(command, {**asdict(result), "summary": summary})


def show_document(loaded: Loaded) -> str:
    cases = [_understood(case) for case in loaded.cases]
    return _document("show", {"cases": cases, "notices": loaded.notices, "ignored_keys": loaded.ignored_keys})


def devices_document(devices: Sequence[Device], unavailable: Mapping[str, str]) -> str:
    return _document("devices", {"devices": list(map(asdict, devices)), "unavailable": dict(unavailable)})


def _understood(case: Case) -> dict[str, object]:
    row, signature = describe(case), case.signature
    attributes = {
        "Gemm": {
            "alpha": case.alpha,
            "beta": case.beta,
            "trans_a": signature.trans_a,
            "trans_b": signature.trans_b,
        },
        "Trilu": {"upper": signature.upper},
    }
    return {
        **{name: getattr(row, name) for name in _KNOWN_BEFORE_A_RUN},
        "inputs": {role: {"dtype": t.dtype.name, "shape": t.shape} for role, t in signature.inputs.items()},
        "attributes": attributes.get(signature.op, {}),
        "preset": case.preset,
        "primary": case.primary,
        "tunables": dict(case.tunables),
        "work": [{"type": metric.kind, "amount": metric.amount} for metric in case.metrics],
        "source": case.source,
    }


def _document(command: str, members: dict[str, object]) -> str:
    """One case to a line, so that results grep and diff well."""

    def spelled(value: object) -> str:
        if isinstance(value, (list, tuple)) and value:
            return "[\n" + ",\n".join(f"    {_strict(item)}" for item in value) + "\n  ]"
        return _strict(value)

    members = {"format": FORMAT, "command": command, **members}
    return "{\n" + ",\n".join(f'  "{key}": {spelled(value)}' for key, value in members.items()) + "\n}"


def _strict(value: object) -> str:
    try:
        return json.dumps(value, allow_nan=False)
    except ValueError:
        return json.dumps(_finite(value))


def _finite(value: object) -> object:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(member) for key, member in value.items()}
    if isinstance(value, (list, tuple)):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
