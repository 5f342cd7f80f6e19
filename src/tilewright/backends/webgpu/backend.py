"""The webgpu back end's entry point. wgpu loads only when adapters are listed."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import psutil

from tilewright.backends.webgpu.codegen.types import TYPES
from tilewright.backends.webgpu.families import corrections, tunables
from tilewright.backends.webgpu.families.asked import tiled_as
from tilewright.backends.webgpu.families.few_rows import FewRows, Gemv
from tilewright.backends.webgpu.families.matrix import SubgroupMatrix
from tilewright.backends.webgpu.families.tiled import PackedDot, Square, Tiled
from tilewright.backends.webgpu.families.tilings import offered_space
from tilewright.backends.webgpu.families.trilu import TriluFlat, TriluStrided
from tilewright.backends.webgpu.runtime.adapters import find_devices
from tilewright.backends.webgpu.runtime.capabilities import within_browser_limits
from tilewright.kernel.backend import Backend
from tilewright.kernel.calling import Array
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.family import Family
from tilewright.kernel.forest import corrected_us
from tilewright.kernel.space import InputSpace
from tilewright.problem.asked import AskedTiling
from tilewright.problem.case import Case
from tilewright.problem.dtypes import DType
from tilewright.problem.errors import UnsupportedError
from tilewright.problem.problem import Gemm, Problem

if TYPE_CHECKING:
    from tilewright.backends.webgpu.runtime.runner import Runner


class WebGpuBackend(Backend):
    name = "webgpu"
    families = (
        Tiled(),
        SubgroupMatrix(),
        Gemv(),
        FewRows(),
        Square(),
        PackedDot(),
        TriluFlat(),
        TriluStrided(),
    )
    runs_on_host = False
    runs_in_browser = True
    compiles_ahead = False  # A pipeline belongs to the process that made it.
    takes_tilings = True

    def __init__(self) -> None:
        self._ranked = lru_cache(64)(super().ranked)

    def devices(self, threads: int | None = None) -> list[Device]:
        return find_devices()

    def within_browser_limits(self, device: Device) -> Device:
        return within_browser_limits(device)

    def free_bytes(self, device: Device) -> int:
        """Of the host. WebGPU tells a lack of device memory only when an allocation fails."""
        return psutil.virtual_memory().available

    def ranked(self, problem: Problem, device: Device) -> list[Candidate]:
        _require_what_wgsl_has(problem)
        return list(self._ranked(problem, device))

    def config_us(self, problem: Problem, family: Family[Any, Any], config: Any, device: Device) -> float:
        return corrected_us(corrections, problem, family, config, device)

    def why_illegal(self, problem: Problem, candidate: Candidate, device: Device) -> str | None:
        try:
            _require_what_wgsl_has(problem)
            return super().why_illegal(problem, candidate, device)
        except UnsupportedError as error:
            return str(error)

    def tunables_used(self, case: Case, device: Device) -> set[str]:
        return tunables.used_by(case, device)

    def input_space(self, case: Case, device: Device) -> InputSpace:
        _require_what_wgsl_has(case.problem)
        if isinstance(case.problem, Gemm) and case.tilings is not None:
            return offered_space(case.tilings, case.problem, device)
        return tunables.input_space(case, device)

    def tiled_as(self, problem: Gemm, asked: AskedTiling, device: Device) -> tuple[Candidate, str | None]:
        return tiled_as(problem, asked)

    def tiling_of(self, problem: Gemm, candidate: Candidate) -> AskedTiling:
        family, config = self.resolve(candidate)
        tile, depth = family.tile(problem, config), getattr(config, "depth", None)
        rows, columns, split = (tile.rows, tile.columns, tile.parts) if tile else (None, None, 1)
        depth = depth and depth * TYPES[problem.dtype].per_register
        threads = config.group_m * config.group_n if hasattr(config, "group_m") else None
        return AskedTiling(rows, columns, depth, threads, split=split, tensor_cores="matrix" in family.name)

    def preload(self, problem: Problem, candidates: Sequence[Candidate], device: Device) -> None:
        from tilewright.backends.webgpu.runtime.gpu import gpu_of

        launches = []
        for candidate in candidates:
            with suppress(Exception):  # Its trial meets the same error, and records it.
                launches += self.load(problem, candidate, device).launches
        gpu_of(device).pipelines.compile_together(launches)

    def pack(self, b: Array, device: Device) -> Any:
        """A dense copy, which is uploaded once."""
        contents = b.copy(order="C").reshape(-1).view("uint8")
        self.keep(contents)
        return contents

    def unpack(self, contents: Any, dtype: DType, shape: tuple[int, ...], device: Device) -> Array:
        return contents.view(dtype.name).reshape(shape)

    def keep(self, array: Array, guard_bytes: int = 0) -> None:
        from tilewright.backends.webgpu.runtime.transfers import keep

        keep(array, guard_bytes)

    def synchronize(self, device: Device) -> None:
        from tilewright.backends.webgpu.runtime.gpu import gpu_of

        gpu_of(device).wait()

    def load(self, problem: Problem, candidate: Candidate, device: Device) -> "Runner":
        from tilewright.backends.webgpu.runtime.runner import Runner

        return Runner(problem, lambda piece: self.program(piece, candidate, device), device)


def _require_what_wgsl_has(problem: Problem) -> None:
    for dtype in (problem.a.dtype, problem.b.dtype) if isinstance(problem, Gemm) else ():
        if dtype not in TYPES:
            raise UnsupportedError(f"WGSL has no {dtype}; the cpu and cuda back ends multiply it")
    if isinstance(problem, Gemm) and problem.is_grouped:
        raise UnsupportedError("the webgpu back end has no grouped product; cpu and cuda do")
    if isinstance(problem, Gemm) and problem.is_invariant:
        raise UnsupportedError("WGSL has no batch-invariant product, since a driver may reorder its sums")


BACKEND = WebGpuBackend()
