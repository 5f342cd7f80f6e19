"""The cuda back end's entry point. torch and Triton load only when a kernel is compiled or run."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tilewright.backends.cuda.codegen.complex_pass import pass_program
from tilewright.backends.cuda.codegen.program import Program
from tilewright.backends.cuda.compiling import compile_program, compile_together, compiles
from tilewright.backends.cuda.families import corrections
from tilewright.backends.cuda.families.as_written import AsWritten, tiled_as
from tilewright.backends.cuda.families.four_bits import FewRows, FourBitTma
from tilewright.backends.cuda.families.gemv import Gemv
from tilewright.backends.cuda.families.many_small import ManySmall
from tilewright.backends.cuda.families.repacked import Repacked
from tilewright.backends.cuda.families.split_f16 import SplitF16, SplitF16Joined, SplitF16Tma
from tilewright.backends.cuda.families.staged import Staged
from tilewright.backends.cuda.families.tiled import SplitK, Tiled
from tilewright.backends.cuda.families.tma import Tma
from tilewright.backends.cuda.families.trilu import TriluFlat, TriluStrided
from tilewright.backends.cuda.row_ranges import RowRange
from tilewright.backends.cuda.runtime.devices import find_devices
from tilewright.kernel.backend import Backend
from tilewright.kernel.calling import Array, Kernel, RowKernels
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.family import Family
from tilewright.kernel.forest import corrected_us
from tilewright.problem.as_real import Pass
from tilewright.problem.asked import AskedTiling
from tilewright.problem.dtypes import DType
from tilewright.problem.problem import Gemm, Problem

_DEEPEST_PLAIN_STEP = 128


class CudaBackend(Backend):
    name = "cuda"
    families = (
        Tiled(),
        SplitK(),
        Gemv(),
        ManySmall(),
        Tma(),
        Staged(),
        FewRows(),
        FourBitTma(),
        Repacked(),
        SplitF16Tma(),
        SplitF16Joined(),
        SplitF16(),
        AsWritten(),
        TriluFlat(),
        TriluStrided(),
    )
    runs_on_host = False
    takes_tensors = True
    takes_row_ranges = True
    takes_complex = True
    assignable = True
    unit = "multiprocessor"

    def __init__(self) -> None:
        # A run asks for each hash more than once, and rendering a source takes milliseconds.
        self._source_hashes = lru_cache(maxsize=4096)(super().source_hash)

    def devices(self, threads: int | None = None) -> list[Device]:
        return find_devices()

    def gpu(self, device: Device) -> int | None:
        return None if device.emulated else device.index

    def workspace_errors(self) -> tuple[type[Exception], ...]:
        import torch

        return (torch.OutOfMemoryError,)

    def free_bytes(self, device: Device) -> int:
        import psutil
        import torch

        if device.emulated:
            return psutil.virtual_memory().available
        # What torch holds in its cache is free for our workspace too.
        cached = torch.cuda.memory_reserved(device.index) - torch.cuda.memory_allocated(device.index)
        return torch.cuda.mem_get_info(device.index)[0] + cached

    def config_us(self, problem: Problem, family: Family[Any, Any], config: Any, device: Device) -> float:
        return corrected_us(corrections, problem, family, config, device)

    def tiled_as(self, problem: Gemm, asked: AskedTiling, device: Device) -> tuple[Candidate, str | None]:
        return tiled_as(problem, asked, device)

    def tiling_of(self, problem: Gemm, candidate: Candidate) -> AskedTiling:
        family, config = self.resolve(candidate)
        tile = family.tile(problem, config)
        rows, columns, split = (tile.rows, tile.columns, tile.parts) if tile else (None, None, 1)
        cores = problem.is_integer or getattr(config, "tensor_cores", tile is not None)
        depth = config.depth if cores else min(config.depth, _DEEPEST_PLAIN_STEP)
        return AskedTiling(
            rows, columns, depth, 32 * config.warps, getattr(config, "stages", None), split, cores
        )

    def source_hash(self, problem: Problem, candidate: Candidate, device: Device) -> str:
        return self._source_hashes(problem, candidate, device)

    def compile(self, problem: Problem, candidate: Candidate, device: Device) -> None:
        compile_program(self.program(problem, candidate, device), device)

    def compile_together(self, chosen: Mapping[Problem, Candidate], device: Device) -> None:
        compile_together((self.program(*pair, device) for pair in chosen.items()), device)

    def compiles(self, problem: Problem, candidate: Candidate, device: Device) -> bool:
        return compiles(self.program(problem, candidate, device), device)

    def load(self, problem: Problem, candidate: Candidate, device: Device) -> Kernel:
        from tilewright.backends.cuda.runner import Runner

        return Runner.of(self.program(problem, candidate, device), device)

    def row_range(self, problem: Gemm, fewest: int, candidate: Candidate, device: Device) -> RowRange:
        family, config = self.resolve(candidate)

        def program(rows: int) -> Program | None:
            own = problem.with_rows(rows)
            is_legal = family.takes(own, device) and family.why_illegal(own, config, device) is None
            return family.program(own, config, device) if is_legal else None

        return RowRange(range(fewest, problem.m + 1), program, device)

    def load_range(self, problem: Gemm, fewest: int, candidate: Candidate, device: Device) -> RowKernels:
        from tilewright.backends.cuda.runner import Runner

        row_range = self.row_range(problem, fewest, candidate, device)

        def kernel(rows: int) -> Kernel | None:
            rendering = row_range.rendering(rows)
            return rendering and Runner(
                rendering, lambda: self.program(problem.with_rows(rows), candidate, device), device
            )

        return kernel

    def load_pass(self, own: Pass, device: Device) -> Kernel:
        from tilewright.backends.cuda.runner import Runner

        return Runner.of(pass_program(own), device)

    def pack(self, b: Array, device: Device) -> Any:
        from tilewright.backends.cuda.packed import pack

        return pack(b, device)

    def unpack(self, contents: Any, dtype: DType, shape: tuple[int, ...], device: Device) -> Array:
        from tilewright.backends.cuda.packed import unpack

        return unpack(contents, dtype, shape, device)


BACKEND = CudaBackend()
