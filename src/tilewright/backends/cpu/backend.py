"""The `cpu` back end: LLVM IR for the host's features, compiled in this process by llvmlite."""

from typing import Any

from tilewright.backends.cpu import complex_pass
from tilewright.backends.cpu.codegen.isa import isa_of, portable_isa
from tilewright.backends.cpu.codegen.jit import cached_object
from tilewright.backends.cpu.families import gemm as gemm_families
from tilewright.backends.cpu.families import matrix_units
from tilewright.backends.cpu.families import trilu as trilu_families
from tilewright.backends.cpu.families.asked import tiled_as
from tilewright.backends.cpu.gemm.arithmetic import Arithmetic
from tilewright.backends.cpu.gemm.prepacking import prepack, unpacked
from tilewright.backends.cpu.gemm.resizing import Resizer
from tilewright.backends.cpu.runtime import host
from tilewright.backends.cpu.runtime.binding import (
    bind,
    borrow_openmp_team,
    bound_call_reader,
    runtime_routines,
)
from tilewright.kernel.backend import Backend
from tilewright.kernel.calling import Array, CallReader, Kernel, RowKernels
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.problem.as_real import Pass
from tilewright.problem.asked import AskedTiling
from tilewright.problem.dtypes import DType
from tilewright.problem.errors import UnsupportedError
from tilewright.problem.problem import Gemm, Problem, Trilu


class CpuBackend(Backend):
    name = "cpu"
    families = (*gemm_families.FAMILIES, *matrix_units.FAMILIES, *trilu_families.FAMILIES)
    runs_on_host = True
    takes_row_ranges = True
    takes_complex = True
    unit = "thread"

    def devices(self, threads: int | None = None) -> list[Device]:
        return [host.host_device(threads)]

    def free_bytes(self, device: Device) -> int:
        return host.free_memory()

    def ranked(self, problem: Problem, device: Device) -> list[Candidate]:
        unproven = {family.name for family in matrix_units.FAMILIES if not family.is_proven(device)}
        return sorted(super().ranked(problem, device), key=lambda candidate: candidate.family in unproven)

    def tiled_as(self, problem: Gemm, asked: AskedTiling, device: Device) -> tuple[Candidate, str | None]:
        return tiled_as(asked, self.ranked(problem, device), lambda c: self.why_illegal(problem, c, device))

    def tiling_of(self, problem: Gemm, candidate: Candidate) -> AskedTiling:
        _, config = self.resolve(candidate)
        down, across = (config.block_rows, config.block_columns)[:: -1 if config.swap else 1]
        return AskedTiling(down, across, depth=config.depth, split=config.slices)

    def share_threads(self, library: str) -> None:
        borrow_openmp_team(library, host.features()[0])

    def program(self, problem: Problem, candidate: Candidate, device: Device) -> Any:
        # Generated code checks nothing, so an illegal config must never get this far.
        if reason := self.why_illegal(problem, candidate, device):
            raise UnsupportedError(f"{candidate} cannot run: {reason}")
        return super().program(problem, candidate, device)

    def compile(self, problem: Problem, candidate: Candidate, device: Device) -> None:
        routines = self.program(problem, candidate, device).routines
        for routine in (*routines, *runtime_routines(isa_of(device).machine)):
            cached_object(routine)

    def compile_key(self, problem: Problem, candidate: Candidate, device: Device) -> str:
        return " ".join(routine.symbol for routine in self.program(problem, candidate, device).routines)

    def load(self, problem: Problem, candidate: Candidate, device: Device) -> Kernel:
        program = self.program(problem, candidate, device)
        isa = isa_of(device).joined(routine.isa for routine in program.routines)
        if missing := {isa.machine, *isa.features} - {*host.features(), *host.extensions()}:
            raise UnsupportedError(
                f"this processor cannot run {isa!r}: it lacks {', '.join(sorted(missing))}"
            )
        scalars = ["diagonal"] if isinstance(problem, Trilu) else ["alpha", "beta"]
        return bind(program, scalars)

    def load_range(self, problem: Gemm, fewest: int, candidate: Candidate, device: Device) -> RowKernels:
        self.load(problem, candidate, device)  # What is legal for the most rows is so for fewer.
        return self.resizer(problem, candidate, device).kernel

    def resizer(self, problem: Gemm, candidate: Candidate, device: Device) -> Resizer:
        family, config = self.resolve(candidate)
        assert isinstance(family, gemm_families.NestFamily)
        return Resizer(problem, family.isa(problem, device), family.method, config)

    def load_pass(self, own: Pass, device: Device) -> Kernel:
        return bind(complex_pass.pass_program(own, isa_of(device), device.units), complex_pass.SCALARS)

    def call_reader(self) -> CallReader:
        return bound_call_reader(host.features()[0])

    def pack(self, b: Array, device: Device) -> Any:
        return prepack(isa_of(device), b, portable_isa(host.features()[0]))

    def unpack(self, contents: Any, dtype: DType, shape: tuple[int, ...], device: Device) -> Array:
        return unpacked(Arithmetic(isa_of(device), dtype.name), contents.view(dtype.name), shape)


BACKEND = CpuBackend()
