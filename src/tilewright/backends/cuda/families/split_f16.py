"""float32 as three float16 products (Ootomo and Yokota, 2022), made right for every input.

One launch scales and splits both factors. A second multiplies, and flags each tile in which inputs too
small for the split could matter. A third computes the flagged tiles again from the float32 inputs.
"""

from collections.abc import Iterator
from functools import lru_cache

from tilewright.backends.cuda.codegen import cost, pipeline, pointer_loop, staged_loop, tma_loop
from tilewright.backends.cuda.codegen.factors import Factors, factors_of
from tilewright.backends.cuda.codegen.joining import joinable_axis, joined
from tilewright.backends.cuda.codegen.panels import in_panels
from tilewright.backends.cuda.codegen.pipeline import Pipeline
from tilewright.backends.cuda.codegen.pointer_loop import Tiling
from tilewright.backends.cuda.codegen.preparation import Preparation
from tilewright.backends.cuda.codegen.program import Arena, Launch, Pointer, Program
from tilewright.backends.cuda.codegen.scheduler import TileScheduler, schedule
from tilewright.backends.cuda.codegen.staged_loop import SPLIT_DEPTH, Staging
from tilewright.backends.cuda.families.base import CudaFamily
from tilewright.backends.cuda.runtime.devices import HOPPER, WITHOUT_NARROW_DOT
from tilewright.kernel.device import Device
from tilewright.kernel.family import Tile
from tilewright.problem.dtypes import INT32
from tilewright.problem.problem import Gemm


@lru_cache(maxsize=16)
def _preparation(problem: Gemm) -> Preparation:
    given = factors_of(problem, packed_split=True)
    return Preparation.of(given, left=True, right=not problem.packed, split=True)


@lru_cache(maxsize=16)
def _joined_factors(problem: Gemm) -> tuple[Factors, Factors]:
    return joined(_preparation(problem).factors), joined(factors_of(problem))


def _flags(problem: Gemm, scheduler: TileScheduler) -> tuple[Pointer, Arena]:
    workspace = _preparation(problem).workspace()
    return workspace.take(INT32, scheduler.tiles), workspace


def _repair_tiling(config: Tiling) -> Tiling:
    warps = 8 if config.rows * config.columns > 8192 else 4
    return Tiling(config.rows, config.columns, SPLIT_DEPTH, warps, stages=3, sliced=False, swap=False)


def _repair_staging(config: Pipeline) -> Staging:
    return Staging(config.rows, config.columns, SPLIT_DEPTH, config.warps, swap=False, split=1)


def _program(problem: Gemm, loop: Launch, repair: Launch, workspace: Arena, device: Device) -> Program:
    launches = [*_preparation(problem).launches(device), loop, repair]
    return Program.chain(launches, workspace, device)


class SplitF16(CudaFamily[Gemm, Tiling]):
    """Needs float16 tensor cores that keep subnormals, which the low halves often are."""

    name = "split_f16"

    def applies(self, problem: Gemm, device: Device) -> bool:
        return device.architecture not in WITHOUT_NARROW_DOT and factors_of(problem).can_split

    def configs(self, problem: Gemm, device: Device) -> Iterator[Tiling]:
        return pointer_loop.tilings(_preparation(problem).factors, device)

    def why_illegal(self, problem: Gemm, config: Tiling, device: Device) -> str | None:
        halves, given = _preparation(problem).factors, factors_of(problem)
        return pointer_loop.why_illegal(halves, config, device) or pointer_loop.why_illegal(
            given, _repair_tiling(config), device
        )

    def estimate_us(self, problem: Gemm, config: Tiling, device: Device) -> float:
        preparation = _preparation(problem)
        loop = pointer_loop.estimate_us(preparation.factors, config, device)
        return preparation.estimate_us(device) + loop + cost.PASSES.repair_us

    def program(self, problem: Gemm, config: Tiling, device: Device) -> Program:
        return in_panels(problem, _preparation, lambda panel: self._panel(panel, config, device))

    def _panel(self, problem: Gemm, config: Tiling, device: Device) -> Program:
        flags, workspace = _flags(problem, schedule(factors_of(problem), config.rows, config.columns, device))
        loop = pointer_loop.loop_launch(_preparation(problem).factors, config, device, flags=flags)
        repair = pointer_loop.loop_launch(factors_of(problem), _repair_tiling(config), device, flags=flags)
        return _program(problem, loop, repair, workspace, device)


class SplitF16Tma(CudaFamily[Gemm, Pipeline]):
    """Needs Hopper."""

    name = "split_f16_tma"

    def applies(self, problem: Gemm, device: Device) -> bool:
        return HOPPER in device.features and factors_of(problem).can_split

    def factors(self, problem: Gemm) -> tuple[Factors, Factors]:
        """The halves, and the factors as given."""
        return _preparation(problem).factors, factors_of(problem)

    def configs(self, problem: Gemm, device: Device) -> Iterator[Pipeline]:
        return pipeline.pipelines(self.factors(problem)[0], device)

    def why_illegal(self, problem: Gemm, config: Pipeline, device: Device) -> str | None:
        halves, given = self.factors(problem)
        return pipeline.why_illegal(halves, config, device) or staged_loop.why_illegal(
            given, _repair_staging(config), device
        )

    def estimate_us(self, problem: Gemm, config: Pipeline, device: Device) -> float:
        loop = pipeline.estimate_us(self.factors(problem)[0], config, device)
        return _preparation(problem).estimate_us(device) + loop + cost.PASSES.repair_us

    def program(self, problem: Gemm, config: Pipeline, device: Device) -> Program:
        return in_panels(problem, _preparation, lambda panel: self._panel(panel, config, device))

    def _panel(self, problem: Gemm, config: Pipeline, device: Device) -> Program:
        halves, given = self.factors(problem)
        flags, workspace = _flags(problem, schedule(given, config.rows, config.columns, device))
        loop = tma_loop.loop_launch(halves, config, device, flags)
        repair = staged_loop.loop_launch(given, _repair_staging(config), device, flags=flags)
        return _program(problem, loop, repair, workspace, device)


class SplitF16Joined(SplitF16Tma):
    """For a batch that shares one factor, such as a 1×1 convolution."""

    name = "split_f16_joined"

    def applies(self, problem: Gemm, device: Device) -> bool:
        if not super().applies(problem, device) or joinable_axis(factors_of(problem)) is None:
            return False
        return not any(factors.wide for factors in super().factors(problem))

    def factors(self, problem: Gemm) -> tuple[Factors, Factors]:
        return _joined_factors(problem)

    def tile(self, problem: Gemm, config: Pipeline) -> Tile:
        return Tile(config.rows, config.columns, joined=joinable_axis(factors_of(problem)))
