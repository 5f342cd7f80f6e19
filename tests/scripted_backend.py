"""A stand-in back end whose kernels are NumPy, and misbehave on request."""

import ctypes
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
from tilewright.problem.problem import Gemm


@dataclass(frozen=True)
class Script:
    behaviour: str


def scripted(behaviour):
    return Candidate.of("scripted", {"behaviour": behaviour})


class ScriptedFamily(Family):
    name, problem_type, config_type = "scripted", Gemm, Script
    ranking = ("hungry", "frugal", "slow")

    def applies(self, problem, device):
        return True

    def configs(self, problem, device):
        return map(Script, self.ranking)

    def why_illegal(self, problem, config, device):
        return "it is illegal" if config.behaviour == "illegal" else None

    def estimate_us(self, problem, config, device):
        return self.ranking.index(config.behaviour)

    def program(self, problem, config, device):
        return config.behaviour

    source = program

    def workspace_bytes(self, problem, config, device):
        return 1 << 30 if config.behaviour == "hungry" else 0


class ScriptedBackend(Backend):
    """Multiplies two-dimensional floats that are not transposed."""

    families = (ScriptedFamily(),)
    runs_on_host = True

    def __init__(self, name):
        self.name, self.takes_tensors = name, name == "cuda"
        self.device = Device(name, 0, "scripted", "none", "0", "0", 1, 1 << 40, emulated=name == "cuda")
        self.free = 1 << 40
        self.errors = {}  # By behaviour: what its kernel raises.
        self.loaded, self.calls, self.packed = [], [], []

    def devices(self, threads=None):
        return [self.device]

    def free_bytes(self, device):
        return self.free

    def workspace_errors(self):
        return (sys.modules["torch"].OutOfMemoryError,) if self.takes_tensors else ()

    def compile(self, problem, candidate, device):
        pass

    def pack(self, b, device):
        self.packed.append(b)
        return as_numpy(b).copy()

    def load(self, problem, candidate, device):
        behaviour = candidate.config["behaviour"]
        self.loaded.append(behaviour)

        def kernel(bindings):
            self.calls.append(SimpleNamespace(behaviour=behaviour, **bindings))
            if behaviour in self.errors:
                raise self.errors[behaviour]
            m, n, k = problem.m, problem.n, problem.k
            shapes = {"a": (m, k), "b": (k, n), "out": (m, n), "bias": (m, n)}
            a, b, out, bias = (
                _at(bindings.get(role), problem.operands.get(role), shapes[role]) for role in shapes
            )
            alpha, beta = (
                float(getattr(bindings[name], "owner", bindings[name])) for name in ("alpha", "beta")
            )
            out[...] = alpha * (a @ b) + (0 if bias is None else beta * bias)
            if behaviour == "vandal":
                a[...] = out[...] = 0
            if behaviour == "wrong on constants" and np.ptp(a) == 0:
                out[0, 0] += 1

        return kernel


def _at(address, operand, shape):
    if operand is None:
        return None
    strides = [stride * operand.dtype.size for stride in operand.strides]
    return np.ndarray(shape, operand.dtype.name, (ctypes.c_char * 2**40).from_address(address), 0, strides)


def standing_in(name, monkeypatch):
    """The body of a fixture that gives a scripted back end in place of the named one."""
    backend = ScriptedBackend(name)
    monkeypatch.setitem(sys.modules, f"tilewright.backends.{name}.backend", SimpleNamespace(BACKEND=backend))
    backend_named.cache_clear()
    forget_choices()
    yield backend
    backend_named.cache_clear()
    forget_choices()
