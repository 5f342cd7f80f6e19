"""How devices and candidates are spelled in the tables. These spellings are part of the stored format."""

import json
from pathlib import Path

from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.library.database import damaged
from tilewright.problem.problem import Problem, problem_key

PROBLEM_ID = "(SELECT id FROM problems WHERE key = :key)"
DEVICE_ID = """(SELECT id FROM devices WHERE backend = :backend AND name = :name
    AND architecture = :architecture AND units = :units AND features = :features)"""
SAME_PROBLEM = f"problem = {PROBLEM_ID} AND device = {DEVICE_ID}"


def key_columns(problem: Problem, device: Device) -> dict[str, object]:
    return {"key": problem_key(problem)} | device_columns(device)


def device_columns(device: Device) -> dict[str, object]:
    # The index is left out: two cards of one model share their kernels.
    return {
        "backend": device.backend,
        "name": device.name,
        "architecture": device.architecture,
        "units": device.units,
        "features": ",".join(sorted(device.features)),
        "driver": device.driver,
        "compiler": device.compiler,
    }


def candidate_columns(candidate: Candidate) -> dict[str, object]:
    config = json.dumps(candidate.config, sort_keys=True, separators=(",", ":"))
    return {"family": candidate.family, "config": config}


def stored_candidate(family: str, config: str, path: Path) -> Candidate:
    try:
        settings = json.loads(config)
    except (TypeError, ValueError):
        settings = None
    if not isinstance(settings, dict) or not all(isinstance(v, int | str) for v in settings.values()):
        raise damaged(path, f"a config reads {config!r}")
    return Candidate.of(family, settings)
