"""What a back end provides, and what follows from its families."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any

from tilewright.kernel.calling import Array, CallReader, Kernel, RowKernels
from tilewright.kernel.candidate import Candidate, settings_of
from tilewright.kernel.device import Device
from tilewright.kernel.exporting import CustomOperator, ExportJob, Files, FreeOperator
from tilewright.kernel.family import Family
from tilewright.kernel.measuring import Probes, Timer
from tilewright.kernel.space import InputSpace
from tilewright.problem.as_real import Pass
from tilewright.problem.asked import AskedTiling
from tilewright.problem.case import Case
from tilewright.problem.dtypes import DType
from tilewright.problem.errors import InputError, UnsupportedError
from tilewright.problem.problem import Gemm, Problem


class Backend(ABC):
    """Problems passed here are never empty, though K may be 0."""

    name: str
    families: Sequence[Family[Any, Any]]
    # Whether compiling takes the processors that kernels run on, so that timing has to wait for it.
    runs_on_host: bool
    runs_in_browser = False  # Whether it has `within_browser_limits`.
    # Whether its devices are the GPUs that CUDA_VISIBLE_DEVICES names, which is how a scheduler assigns them.
    assignable = False
    unit: str | None = None  # What a device's `units` count, where the device tells.
    # Whether `compile` in another process saves `load` any time. If not, `preload` takes its place.
    compiles_ahead = True
    takes_tensors = False  # Whether `pack` works on torch tensors, and a kernel can read a `Held` scalar.
    takes_tilings = False  # Whether `input_space` offers the kernels of a case's `tilings`.
    takes_row_ranges = False  # Whether it has `load_range`.
    takes_complex = False  # Whether it has `load_pass`.

    @abstractmethod
    def devices(self, threads: int | None = None) -> list[Device]:
        """Raises UnsupportedError, saying what to install or attach, where there is none."""

    @abstractmethod
    def free_bytes(self, device: Device) -> int: ...

    def compile(self, problem: Problem, candidate: Candidate, device: Device) -> None:
        """Fill the disk cache that `load` reads. This needs no device, so any process may do it."""
        return

    def compile_together(self, chosen: Mapping[Problem, Candidate], device: Device) -> None:
        """`compile` for each, where this process can do several at once. It may do nothing."""
        return

    @abstractmethod
    def load(self, problem: Problem, candidate: Candidate, device: Device) -> Kernel:
        """The callable kernel, compiled now unless it is cached."""

    def load_range(self, problem: Gemm, fewest: int, candidate: Candidate, device: Device) -> RowKernels:
        """For `problem.with_rows` from `fewest` up to its own. A further count then takes microseconds."""
        raise UnsupportedError(f"the {self.name} back end takes no ranges of rows")

    def load_pass(self, own: Pass, device: Device) -> Kernel:
        """It reads its `cells` by role, and the parts of the scalars as `alpha`, `alpha_imag` and so on."""
        raise NotImplementedError

    def call_reader(self) -> CallReader | None:
        """For kernels so short that the time to read a call's arrays shows."""
        return None

    def require_type(self, dtype: DType) -> None:
        """Of a product's factors, where its problem does not tell."""
        if dtype.is_complex and not self.takes_complex:
            raise UnsupportedError(f"the {self.name} back end has no {dtype}; cpu and cuda multiply it")

    @abstractmethod
    def pack(self, b: Array, device: Device) -> Any:
        """`Packed.contents`, as an array of bytes, for a view of shape [..., K, N] with any strides."""

    def unpack(self, contents: Any, dtype: DType, shape: tuple[int, ...], device: Device) -> Array:
        """The floats that `pack` was given, which a gradient needs."""
        raise UnsupportedError(f"the {self.name} back end cannot unpack")

    def timer(self, device: Device) -> Timer:
        timer: Timer = self._room("measure.timer").TIMER(device)
        return timer

    def probes(self) -> Probes:
        return self._room("measure.probes")

    def export(self, job: ExportJob) -> Files:
        """Kernels that run without Tilewright."""
        files: Files = self._room("export.files").kernel_files(job)
        return files

    def operator_library(
        self, operators: Sequence[CustomOperator | FreeOperator], domain: str, device: Device
    ) -> bytes:
        """A shared library that ONNX Runtime loads. Only a back end that `runs_on_host` makes one."""
        library: bytes = self._room("export.operator_library").build(self, operators, domain, device)
        return library

    def _room(self, name: str) -> ModuleType:
        """Each back end's folder has these modules. They load slowly, and a call needs none."""
        return import_module(f"..{name}", type(self).__module__)

    def share_threads(self, library: str) -> None:
        """From now on, run on the threads of this shared library, which would otherwise compete."""
        return

    def gpu(self, device: Device) -> int | None:
        """Where a kernel's addresses point: to that GPU of torch's, or to the host."""
        return None

    def workspace_errors(self) -> tuple[type[Exception], ...]:
        """What a kernel raises, before it writes anything, if its workspace does not fit."""
        return ()

    def compiles(self, problem: Problem, candidate: Candidate, device: Device) -> bool:
        """A back end whose compiler may be one that it was never tested with tries here."""
        return True

    def preload(self, problem: Problem, candidates: Sequence[Candidate], device: Device) -> None:
        """Get these ready together, in the process that is about to load them one by one."""
        return

    def keep(self, array: Array, guard_bytes: int = 0) -> None:
        """Lets a back end that copies operands hold its copy: as an input, this array will never change.

        The bytes that follow it are the caller's too, and should show whatever a kernel does to them.
        """
        return

    def synchronize(self, device: Device) -> None:
        """Raises if the device is lost, where the arrays' own library would not notice."""
        return

    def within_browser_limits(self, device: Device) -> Device:
        raise InputError(f"browser limits apply to the webgpu back end, not to {self.name}")

    def tunables_used(self, case: Case, device: Device) -> set[str]:
        """Those of the case's tunables that have a counterpart here."""
        return set()

    def input_space(self, case: Case, device: Device) -> InputSpace:
        """Raises UnsupportedError for a pin that no kernel can obey."""
        return InputSpace()

    def tiled_as(self, problem: Gemm, asked: AskedTiling, device: Device) -> tuple[Candidate, str | None]:
        """The nearest kernel, legal or not, and a note on what it leaves out."""
        raise UnsupportedError(f"the {self.name} back end takes no tilings")

    def tiling_of(self, problem: Gemm, candidate: Candidate) -> AskedTiling:
        """What a format that knows only tilings can say of a kernel."""
        raise UnsupportedError(f"the {self.name} back end takes no tilings")

    def compile_key(self, problem: Problem, candidate: Candidate, device: Device) -> str:
        """Equal for kernels that one `compile` serves."""
        return self.source_hash(problem, candidate, device)

    def ranked(self, problem: Problem, device: Device) -> list[Candidate]:
        """Every legal candidate, the most promising first. The first is the default."""
        estimates = [
            (self.config_us(problem, family, config, device), Candidate.of(family.name, settings_of(config)))
            for family in self.families
            if family.takes(problem, device)
            for config in family.configs(problem, device)
            if family.why_illegal(problem, config, device) is None
        ]
        estimates.sort(key=lambda entry: entry[0])
        return list(dict.fromkeys(candidate for _, candidate in estimates))

    def why_illegal(self, problem: Problem, candidate: Candidate, device: Device) -> str | None:
        """Takes any candidate, such as one that another release stored."""
        try:
            family, config = self.resolve(candidate)
        except (KeyError, TypeError):
            return f"{self.name} has no kernel {candidate}"
        if not family.takes(problem, device):
            return f"{family.name} does not apply to this problem on {device.name}"
        try:
            return family.why_illegal(problem, config, device)
        except (ArithmeticError, TypeError, ValueError):  # A file can be edited, and a family trusts it.
            return f"{candidate} is no valid config"

    def estimate_us(self, problem: Problem, candidate: Candidate, device: Device) -> float:
        return self.config_us(problem, *self.resolve(candidate), device)

    def config_us(self, problem: Problem, family: Family[Any, Any], config: Any, device: Device) -> float:
        """The family's estimate, which a back end may correct."""
        return family.estimate_us(problem, config, device)

    def program(self, problem: Problem, candidate: Candidate, device: Device) -> Any:
        family, config = self.resolve(candidate)
        return family.program(problem, config, device)

    def source(self, problem: Problem, candidate: Candidate, device: Device) -> str:
        family, config = self.resolve(candidate)
        return family.source(problem, config, device)

    def source_hash(self, problem: Problem, candidate: Candidate, device: Device) -> str:
        return hashlib.sha256(self.source(problem, candidate, device).encode()).hexdigest()

    def todays_hash(self, problem: Problem, candidate: Candidate, device: Device) -> str | None:
        """None for a candidate that is illegal today, and empty for one whose generator raises an error."""
        if self.why_illegal(problem, candidate, device) is not None:
            return None
        with suppress(Exception):
            return self.source_hash(problem, candidate, device)
        return ""

    def workspace_bytes(self, problem: Problem, candidate: Candidate, device: Device) -> int:
        family, config = self.resolve(candidate)
        return family.workspace_bytes(problem, config, device)

    def resolve(self, candidate: Candidate) -> tuple[Family[Any, Any], Any]:
        family = {family.name: family for family in self.families}[candidate.family]
        return family, family.config_type(**candidate.config)
