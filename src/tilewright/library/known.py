"""Every winner that is known for a device: the user's own, and those that ship with the package."""

from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.library.rows import DEVICE_ID, DeviceModel, checked_rows, device_columns, stored_candidate
from tilewright.library.store import Library
from tilewright.library.text import read_winners
from tilewright.library.trials import DISQUALIFYING
from tilewright.problem.keys import problem_from_key
from tilewright.problem.problem import Problem

SHIPPED = Path(__file__).parent / "shipped"
MOST_CACHED = 1 << 15  # Each new shape that a program calls is compared with every winner.


@dataclass(frozen=True, slots=True, eq=False)
class Known:
    problem: Problem
    winner: Candidate
    device: DeviceModel


def own_winners(library: Library, device: Device) -> list[Known]:
    with library.reading() as connection:
        tables = "winners JOIN problems ON problems.id = problem"
        query = f"SELECT key, family, config FROM {tables} WHERE device = {DEVICE_ID} ORDER BY key"
        rows = [] if connection is None else checked_rows(connection.execute(query, device_columns(device)))
    model = DeviceModel.of(device)
    return [known for row in rows if (known := _parsed(model, *row, library.path))]


def faulted_problems(library: Library, device: Device) -> list[Problem]:
    """Those on which some kernel was wrong, crashed or hung."""
    with library.reading() as connection:
        faults = f"SELECT problem FROM trials WHERE device = {DEVICE_ID} AND outcome IN {DISQUALIFYING}"
        query = f"SELECT key FROM problems WHERE id IN ({faults})"
        rows = [] if connection is None else checked_rows(connection.execute(query, device_columns(device)))
    return [problem for (key,) in rows if (problem := problem_from_key(key))]


def shipped_winners(device: Device) -> tuple[Known, ...]:
    """Those of any card with the device's architecture."""
    return _shipped(SHIPPED / f"{device.backend}-{device.architecture}.jsonl")


@lru_cache(maxsize=MOST_CACHED)
def _parsed(model: DeviceModel, key: str, family: str, config: str, path: Path) -> Known | None:
    problem = problem_from_key(key)
    return None if problem is None else Known(problem, stored_candidate(family, config, path), model)


@cache
def _shipped(path: Path) -> tuple[Known, ...]:
    if not path.is_file():
        return ()
    winners = read_winners(path.read_text("ascii"), str(path))
    problems = [problem_from_key(winner.key) for winner in winners]
    return tuple(Known(p, w.candidate, w.device) for p, w in zip(problems, winners, strict=True) if p)
