"""A back end and a workbench with scripted times and faults, for testing runs with real processes."""

import ctypes
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from tilewright.kernel.backend import Backend
from tilewright.kernel.device import Device
from tilewright.kernel.family import Family
from tilewright.kernel.trial import Timing, Trial
from tilewright.measure.comparison import Comparison, PeerResult
from tilewright.measure.worker_timeouts import Timeouts
from tilewright.problem.case import Case
from tilewright.problem.dtypes import FLOAT32
from tilewright.problem.problem import Gemm
from tilewright.problem.signature import Layout, Signature
from tilewright.tuning.options import RunOptions

DEVICE = Device("planted", 0, "Planted", "none", "driver 1", "compiler 1", units=2, memory_bytes=2**34)
PEER_US = 500.0


def gemm_case(name="small", m=8, dtype=FLOAT32, bias=False, **fields):
    a, b = Layout.dense(dtype, (m, 8)), Layout.dense(dtype, (8, 8))
    return Case(name, Signature("Gemm", a, b, bias=Layout.dense(dtype, (8,)) if bias else None), **fields)


@dataclass(frozen=True)
class Plant:
    """Tiles rank in rising order, so tile 1 is the default. A tile takes 100 − tile microseconds.

    `faults` maps (stage, subject) to a fault. The stages `source`, `compile`, `random`, `own` (the case's
    data) and `timing` take a tile; `setup` and `peer` take a case's name; `start` takes None; `own` also
    takes (case's name, tile).
    """

    folder: Path
    tiles: int = 8
    faults: dict = field(default_factory=dict)
    final_us: dict = field(default_factory=dict)  # Where a tile's time in the comparison differs.
    peer_us: tuple = ()  # In the first comparisons, where it differs.
    device: Device = DEVICE
    source: str = "source 1"
    runs_on_host: bool = False
    trial_s: float = 0.0
    compile_s: float = 0.0
    rendezvous: tuple = ()  # A (dtype, tile) whose compilation and the first trial wait for each other.
    timeouts: Timeouts = field(default_factory=Timeouts)

    @property
    def library(self):
        return self.folder / "library.sqlite"

    def run(self, mode, cases, progress=None, on_efforts=lambda _: None, **options):
        # Imported here, as the compilers import this module too, and start sooner without NumPy.
        from tilewright.measure.worker_service import Equipment
        from tilewright.tuning.run import run_cases

        equipment = Equipment(
            partial(_the_device, self.device),
            partial(PlantedBackend, self),
            partial(PlantedBench, self),
            bytes_needed,
            self.timeouts,
        )
        return run_cases(
            mode, cases, RunOptions(library=self.library, **options), progress, equipment, on_efforts
        )

    def await_event(self, event):
        deadline = time.monotonic() + 20
        while not self.subjects(event):
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def log(self, event, subject):
        with (self.folder / "events").open("a") as events:
            events.write(f"{event} {subject} {os.getpid()}\n")

    def events(self):
        path = self.folder / "events"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def subjects(self, event):
        return [subject for name, subject, _ in self.events() if name == event]

    def misbehave(self, stage, subject):
        """Whether the result is wrong, if it comes to a result."""
        fault = self.faults.get((stage, subject))
        if fault == "crash":
            print("last words")
            ctypes.string_at(0)
        elif fault == "hang":
            subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
            self.log("hanging", stage)
            ctypes.PyDLL(None).sleep(600)  # Native code that keeps the interpreter's lock.
        elif fault == "lose":
            from tilewright.measure.workbench import DeviceLost

            raise DeviceLost("illegal address")
        elif fault == "raise":
            raise RuntimeError("planted error")
        return fault == "wrong"


def _the_device(device, *_):
    return device


def bytes_needed(case, device, with_workspace):
    return case.bytes_moved


@dataclass(frozen=True)
class Tile:
    tile: int


class Tiles(Family):
    name = "tiles"
    problem_type = Gemm
    config_type = Tile

    def __init__(self, plant):
        self.plant = plant

    def applies(self, problem, device):
        return not problem.is_integer

    def configs(self, problem, device):
        return [Tile(tile) for tile in range(1, self.plant.tiles + 1)]

    def why_illegal(self, problem, config, device):
        return "too large" if config.tile > self.plant.tiles else None

    def estimate_us(self, problem, config, device):
        return float(config.tile)

    def program(self, problem, config, device):
        return SimpleNamespace(workspace_bytes=0)

    def source(self, problem, config, device):
        self.plant.misbehave("source", config.tile)
        return f"{self.plant.source} {problem.dtype} {config}"


class PlantedBackend(Backend):
    name = "planted"

    def __init__(self, plant, name):
        self.plant = plant
        self.families = [Tiles(plant)]
        self.runs_on_host = plant.runs_on_host
        self.assignable = name == "cuda"

    def devices(self, threads=None):
        return [self.plant.device]

    def free_bytes(self, device):
        self.plant.misbehave("start", None)
        return 2**30

    def compile(self, problem, candidate, device):
        tile = candidate.config["tile"]
        print("noise from a compiler")
        self.plant.log("compile", tile)
        self.plant.misbehave("compile", tile)
        if (problem.dtype, tile) == self.plant.rendezvous:
            self.plant.log("waiting", tile)
            self.plant.await_event("timed")
        time.sleep(self.plant.compile_s)
        self.plant.log("compiled", tile)

    def load(self, problem, candidate, device):
        raise NotImplementedError

    def pack(self, b, device):
        raise NotImplementedError


class PlantedBench:
    def __init__(self, plant, case, device):
        self.plant, self.case = plant, case
        print("noise from the worker")
        plant.log("setup", case.name)
        plant.misbehave("setup", case.name)

    def check(self, candidate):
        tile = candidate.config["tile"]
        stages = [("random", tile), ("own", tile), ("own", (self.case.name, tile))]
        wrong = any(self.plant.misbehave(*stage) for stage in stages)
        return Trial(candidate, "wrong", "planted mismatch") if wrong else Trial(candidate, "ok", error=1e-7)

    def trial(self, candidate, leader_us):
        tile = candidate.config["tile"]
        self.plant.log("trial", tile)
        if self.plant.misbehave("random", tile):
            return Trial(candidate, "wrong", "planted mismatch")
        if self.plant.rendezvous:
            self.plant.await_event("waiting")
        time.sleep(self.plant.trial_s)
        self.plant.log("timed", tile)
        return self._timed(candidate, 100.0 - tile)

    def compare(self, candidates):
        trials = []
        for candidate in candidates:
            tile, checked = candidate.config["tile"], self.check(candidate)
            time_us = self.plant.final_us.get(tile, 100.0 - tile)
            trials.append(self._timed(candidate, time_us) if checked.outcome == "ok" else checked)
        self.plant.misbehave("peer", self.case.name)
        peer_us = PEER_US
        if self.plant.peer_us:
            peer_us = self.plant.peer_us[len(self.plant.subjects("compare"))]
            self.plant.log("compare", self.case.name)
        return Comparison(tuple(trials), PeerResult("peer", Timing(peer_us, 2.0, 9)), fits_cache=True)

    def close(self):
        self.plant.log("close", self.case.name)

    def _timed(self, candidate, time_us):
        self.plant.misbehave("timing", candidate.config["tile"])
        return Trial(candidate, "ok", timing=Timing(time_us, 1.0, 9), error=1e-7)
