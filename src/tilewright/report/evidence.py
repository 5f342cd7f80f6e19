"""What a result's JSON carries beyond its figures, so that a report needs nothing else."""

import base64
import re
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

from tilewright.backends import backend_named
from tilewright.kernel.backend import Backend
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.library.store import Library
from tilewright.problem.case import Case
from tilewright.problem.errors import TilewrightError
from tilewright.problem.problem import Problem
from tilewright.report.saved import Attempt, Rejection, Search, Source
from tilewright.tuning.results import RunResult


def with_evidence(
    members: Mapping[str, object],
    command: str,
    result: RunResult,
    cases: Sequence[Case],
    library: Path | None,
) -> dict[str, object]:
    """Adds `searches` and `sources`. Whatever cannot be had is left out, since the figures matter more."""
    rows = {row.name: row for row in result.cases if row.kernel}
    searched: dict[Problem, list[str]] = {}
    winners: dict[tuple[Problem, Candidate], list[str]] = {}
    for case in cases if command != "check" and rows else ():
        if row := rows.get(case.name):
            searched.setdefault(case.problem, []).append(row.name)
            if row.kernel and row.status == "ok":
                winners.setdefault((case.problem, Candidate.of(row.kernel, row.config)), []).append(row.name)

    device, searches, sources = result.device, [], dict[str, list[str]]()
    for problem, names in searched.items():
        with suppress(TilewrightError):
            backend = backend_named(device.backend)
            attempts = _attempts(backend, problem, device, Library(library))
            searches.append(Search(tuple(names), attempts, _rejections(backend, problem, device)))
    for (problem, candidate), names in winners.items():
        if (backend := backend_named(device.backend)).why_illegal(problem, candidate, device) is None:
            sources.setdefault(backend.source(problem, candidate, device), []).extend(names)
    return {
        **members,
        "searches": list(map(asdict, searches)),
        "sources": [asdict(Source(tuple(names), _deflated(text))) for text, names in sources.items()],
    }


def _attempts(backend: Backend, problem: Problem, device: Device, library: Library) -> tuple[Attempt, ...]:
    return tuple(
        Attempt(t.candidate.family, t.candidate.config, t.outcome, t.reason, time_us)
        for t in library.trials(problem, device, partial(backend.todays_hash, problem, device=device))
        for time_us in [t.timing.median_us if t.timing else None]
    )


def _rejections(backend: Backend, problem: Problem, device: Device) -> tuple[Rejection, ...]:
    """Configs that were never built. Reasons that differ only in their numbers count as one."""
    alike: dict[tuple[str, str], list[tuple[object, str]]] = {}
    for family in backend.families:
        if family.takes(problem, device):
            for config in family.configs(problem, device):
                if (reason := family.why_illegal(problem, config, device)) is not None:
                    alike.setdefault((family.name, re.sub(r"\d+", "", reason)), []).append((config, reason))
    return tuple(
        Rejection(name, vars(found[0][0]), found[0][1], len(found)) for (name, _), found in alike.items()
    )


def _deflated(text: str) -> str:
    # The IR of one cpu kernel runs to hundreds of kilobytes.
    return base64.b64encode(zlib.compress(text.encode())).decode()
