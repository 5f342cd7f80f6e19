"""Ray nodes on this machine's loopback, and workbenches that tell on which of them they run."""

import json
import os
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from unittest.mock import patch

from planted_backend import DEVICE, PlantedBackend, PlantedBench, bytes_needed

from tilewright.measure.workbench import Workbench
from tilewright.measure.worker_service import Equipment
from tilewright.tuning.cluster.local import loopback_environment

GPUS = {name: replace(DEVICE, backend="cuda", name=f"GPU of {name}") for name in ("head", "other")}


@contextmanager
def two_nodes(head, other):
    """Gives the cluster. Each argument holds a node's resources."""
    from ray.cluster_utils import Cluster

    from tilewright.tuning.cluster.connection import NO_TPU

    with loopback_environment() as environment, patch.dict(os.environ, environment):
        cluster = Cluster()
        common = {"include_dashboard": False, "include_log_monitor": False, "no_monitor": True}
        try:
            # A dead node refuses each check at once, while a busy one keeps the usual time to answer.
            quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300}
            for name, node in {"head": head | {"_system_config": quick}, "other": other}.items():
                cluster.add_node(**common, **node, resources=dict(NO_TPU), env_vars={"TEST_NODE": name})
            yield cluster
        finally:
            cluster.shutdown()


def note(path, **facts):
    facts |= {"node": os.environ["TEST_NODE"], "gpu": os.environ.get("CUDA_VISIBLE_DEVICES")}
    with path.open("a") as notes:
        notes.write(json.dumps(facts) + "\n")


def notes(path, **wanted):
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [facts for facts in map(json.loads, lines) if wanted.items() <= facts.items()]


class StallingBench(Workbench):
    """Real kernels. The node `other` finishes so many trials, and then waits to be killed."""

    def __init__(self, path, trials, case, device):
        super().__init__(case, device)
        self.path, self.trials, self.name = path, trials, case.name

    def trial(self, candidate, leader_us):
        if (
            os.environ["TEST_NODE"] == "other"
            and len(notes(self.path, node="other", event="trial")) >= self.trials
        ):
            note(self.path, event="stalled", case=self.name)
            time.sleep(600)
        trial = super().trial(candidate, leader_us)
        note(self.path, event="trial", case=self.name, kernel=str(candidate), us=trial.timing.median_us)
        return trial

    def compare(self, candidates):
        note(self.path, event="compare", case=self.name)
        return super().compare(candidates)


class GpuBench(PlantedBench):
    """The head's GPU is fastest with the last tile. The other is far slower, and fastest with the second."""

    def _timed(self, candidate, time_us):
        tile = candidate.config["tile"]
        note(self.plant.folder / "notes", case=self.case.name, tile=tile)
        return super()._timed(
            candidate, time_us if os.environ["TEST_NODE"] == "head" else 900.0 + abs(tile - 2)
        )


def _gpu_here(*_):
    return GPUS[os.environ["TEST_NODE"]]


def planted_gpus(plant):
    return Equipment(_gpu_here, partial(PlantedBackend, plant), partial(GpuBench, plant), bytes_needed)
