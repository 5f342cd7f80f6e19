"""Timings on disk: gzipped JSON, with one table of settings and times for each family."""

import gzip
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.problem.keys import problem_from_key, problem_key
from tilewright.problem.problem import Problem

FORMAT = 1

Times = dict[Candidate, float | None]  # In microseconds. None for a kernel that failed.


@dataclass(frozen=True)
class Recording:
    device: Device
    times: dict[Problem, Times]
    exhaustive: bool = True  # Otherwise it has the trials of a search, which serve only for fitting.

    def halves(self) -> tuple[list[Problem], list[Problem]]:
        """The problems that constants may be fitted on, and those that are held back."""
        problems = list(self.times)
        return (problems[0::2], problems[1::2]) if self.exhaustive else (problems, [])

    def save(self, path: Path) -> None:
        problems = {problem_key(problem): _tables(times) for problem, times in self.times.items()}
        heading = {"format": FORMAT, "device": asdict(self.device), "exhaustive": self.exhaustive}
        text = json.dumps(heading | {"problems": problems})
        path.write_bytes(gzip.compress(text.encode(), mtime=0))

    @classmethod
    def load(cls, path: Path) -> "Recording":
        document = json.loads(gzip.decompress(path.read_bytes()))
        if document["format"] != FORMAT:
            raise SystemExit(f"{path} has format {document['format']}, and this script reads {FORMAT}")
        fields = {name: tuple(x) if isinstance(x, list) else x for name, x in document["device"].items()}
        times = {problem_from_key(key): _times(tables) for key, tables in document["problems"].items()}
        return cls(Device(**fields), times, document.get("exhaustive", True))


def _tables(times: Times) -> dict[str, dict[str, list]]:
    tables = {}
    for candidate, time_us in times.items():
        name, settings = candidate.family, list(candidate.config)
        # A setting may be left out at its default, and such kernels get a table of their own.
        while tables.get(name, {}).get("settings", settings) != settings:
            name += "+"
        table = tables.setdefault(name, {"settings": settings, "rows": []})
        table["rows"].append([*candidate.config.values(), time_us and float(f"{time_us:.4g}")])
    return tables


def _times(tables: dict[str, dict[str, list]]) -> Times:
    return {
        Candidate.of(family.rstrip("+"), dict(zip(table["settings"], settings, strict=True))): time_us
        for family, table in tables.items()
        for *settings, time_us in table["rows"]
    }
