"""Naming and checking single kernels, and a GPU that exists only as a description."""

from tilewright.backends import backend_named
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.measure.workbench import Workbench
from tilewright.problem.case import Case

BACKEND = backend_named("webgpu")

DESCRIBED = Device(
    *("webgpu", 0, "described", "Vulkan on wgpu", "", "wgpu 0", 132, 1 << 36),
    shared_bytes=48 << 10,
    features=("packed-dot", "subgroups"),
    group_threads=1024,
    binding_bytes=1 << 30,
)
MATRIX_FEATURES = (*DESCRIBED.features, "matrix-f16-16-16-16-32", "matrix-i8-16-16-32-32")


def named(family, config):
    return Candidate.of(family, vars(config))


def assert_correct(signature, device, *candidates, **values):
    bench = Workbench(Case("kernel", signature, **values), device)
    trials = [bench.check(candidate) for candidate in candidates]
    assert trials
    assert [f"{trial.candidate}: {trial.reason}" for trial in trials if trial.outcome != "ok"] == []


def best_of_each_family(signature, device):
    ranked = BACKEND.ranked(Case("kernel", signature).problem, device)
    return list({candidate.family: candidate for candidate in reversed(ranked)}.values())
