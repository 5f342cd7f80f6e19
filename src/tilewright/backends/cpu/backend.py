"""The `cpu` back end: LLVM IR for the host's features, compiled in this process by llvmlite."""

from typing import Any

import numpy as np

from tilewright.backends.cpu import host
from tilewright.backends.cpu.asked import tiled_as
from tilewright.backends.cpu.codegen.jit import cached_object
from tilewright.backends.cpu.family import ProgramFamily
from tilewright.backends.cpu.forms import form_of
from tilewright.backends.cpu.product import families as product_families
from tilewright.backends.cpu.product.arithmetic import Arithmetic
from tilewright.backends.cpu.product.prepacking import prepack, unpacked
from tilewright.backends.cpu.runtime.binding import bind, runtime_routines
from tilewright.backends.cpu.runtime.program import Program
from tilewright.backends.cpu.triangle import families as triangle_families
from tilewright.kernel.backend import Backend
from tilewright.kernel.calling import Array, Kernel
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.problem.asked import AskedTiling
from tilewright.problem.dtypes import DType
from tilewright.problem.errors import UnsupportedError
from tilewright.problem.problem import Problem, Product, Triangle


class CpuBackend(Backend):
    name = "cpu"
    families = (*product_families.FAMILIES, *triangle_families.FAMILIES)
    runs_on_host = True

    def devices(self, threads: int | None = None) -> list[Device]:
        return [host.host_device(threads)]

    def free_bytes(self, device: Device) -> int:
        return host.free_memory()

    def tiled_as(self, problem: Product, asked: AskedTiling, device: Device) -> tuple[Candidate, str | None]:
        return tiled_as(asked, self.ranked(problem, device), lambda c: self.why_illegal(problem, c, device))

    def program(self, problem: Problem, candidate: Candidate, device: Device) -> Program:
        # Generated code checks nothing, so an illegal config must never get this far.
        if reason := self.why_illegal(problem, candidate, device):
            raise UnsupportedError(f"{candidate} cannot run: {reason}")
        family, config = self.resolve(candidate)
        assert isinstance(family, ProgramFamily)
        return family.program(problem, config, device)

    def compile(self, problem: Problem, candidate: Candidate, device: Device) -> None:
        routines = self.program(problem, candidate, device).routines
        for routine in (*routines, *runtime_routines(form_of(device).machine)):
            cached_object(routine)

    def compile_key(self, problem: Problem, candidate: Candidate, device: Device) -> str:
        return " ".join(routine.symbol for routine in self.program(problem, candidate, device).routines)

    def load(self, problem: Problem, candidate: Candidate, device: Device) -> Kernel:
        form = form_of(device)
        if missing := {form.machine, *form.features} - set(host.features()):
            raise UnsupportedError(
                f"this processor cannot run {form!r}: it lacks {', '.join(sorted(missing))}"
            )
        return bind(self.program(problem, candidate, device), isinstance(problem, Triangle))

    def pack(self, b: Array, device: Device) -> Any:
        matrices = np.asarray(b)
        return prepack(Arithmetic(form_of(device), matrices.dtype.name), matrices).reshape(-1).view(np.uint8)

    def unpack(self, contents: Any, dtype: DType, shape: tuple[int, ...], device: Device) -> Array:
        return unpacked(Arithmetic(form_of(device), dtype.name), contents.view(dtype.name), shape)


BACKEND = CpuBackend()
