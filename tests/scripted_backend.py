"""A stand-in back end whose kernels are NumPy, and misbehave on request."""

import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from tilewright.backends import backend_named
from tilewright.dispatch.arrays import as_numpy
from tilewright.dispatch.dispatcher import forget_choices
from tilewright.kernel.backend import Backend
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.family import Family
from tilewright.problem.problem import Product


@dataclass(frozen=True)
class Script:
    behaviour: str


def scripted(behaviour):
    return Candidate.of("scripted", {"behaviour": behaviour})


class ScriptedFamily(Family):
    name, problem_type, config_type = "scripted", Product, Script
    ranking = ("hungry", "frugal", "slow")

    def applies(self, problem, device):
        return True

    def configs(self, problem, device):
        return map(Script, self.ranking)

    def why_illegal(self, problem, config, device):
        return "it is illegal" if config.behaviour == "illegal" else None

    def estimate_us(self, problem, config, device):
        return self.ranking.index(config.behaviour)

    def source(self, problem, config, device):
        return config.behaviour

    def workspace_bytes(self, problem, config, device):
        return 1 << 30 if config.behaviour == "hungry" else 0


class ScriptedBackend(Backend):
    """Multiplies two-dimensional floats that are not transposed."""

    families = (ScriptedFamily(),)
    runs_on_host = True

    def __init__(self, name):
        self.name = name
        self.device = Device(name, 0, "scripted", "none", "0", "0", 1, 1 << 40, emulated=name == "cuda")
        self.free = 1 << 40
        self.errors = {}  # By behaviour: what its kernel raises.
        self.loaded, self.calls, self.packed = [], [], []

    def devices(self, threads=None):
        return [self.device]

    def free_bytes(self, device):
        return self.free

    def torch_device(self, device):
        return sys.modules["torch"].device("cpu")

    def compile(self, problem, candidate, device):
        pass

    def pack(self, b, device):
        self.packed.append(b)
        return as_numpy(b).copy()

    def load(self, problem, candidate, device):
        behaviour = candidate.config["behaviour"]
        self.loaded.append(behaviour)

        def kernel(a, b, out, bias, a_zero, b_zero, alpha, beta):
            self.calls.append(SimpleNamespace(behaviour=behaviour, a=a, b=b, out=out, alpha=alpha, beta=beta))
            if behaviour in self.errors:
                raise self.errors[behaviour]
            a, b, out = map(as_numpy, (a, b, out))
            out[...] = float(alpha) * (a @ b) + (0 if bias is None else float(beta) * as_numpy(bias))
            if behaviour == "vandal":
                a[...] = out[...] = 0
            if behaviour == "wrong on constants" and np.ptp(a) == 0:
                out[0, 0] += 1

        return kernel


def standing_in(name, monkeypatch):
    """The body of a fixture that gives a scripted back end in place of the named one."""
    backend = ScriptedBackend(name)
    monkeypatch.setitem(sys.modules, f"tilewright.backends.{name}.backend", SimpleNamespace(BACKEND=backend))
    backend_named.cache_clear()
    forget_choices()
    yield backend
    backend_named.cache_clear()
    forget_choices()
