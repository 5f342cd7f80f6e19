"""16-bit, TF32 and 8-bit products on Hopper. A factor that TMA cannot read is prepared first."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

from tilewright.backends.cuda.codegen import tma_loop
from tilewright.backends.cuda.codegen.factors import factors_of
from tilewright.backends.cuda.codegen.panels import in_panels
from tilewright.backends.cuda.codegen.preparation import Preparation
from tilewright.backends.cuda.codegen.program import Program
from tilewright.backends.cuda.codegen.tma_loop import Pipeline
from tilewright.backends.cuda.codegen.types import TYPES
from tilewright.backends.cuda.families.base import CudaFamily
from tilewright.backends.cuda.runtime.devices import HOPPER
from tilewright.kernel.device import Device
from tilewright.problem.problem import Gemm


@dataclass(frozen=True)
class FedPipeline(Pipeline):
    prepare_a: bool  # An 8-bit A is flipped and summed beforehand, and not in the main loop.
    swap: bool  # Compute the transposed output, so that few rows need not fill a tile's 64.


@lru_cache(maxsize=16)
def _preparation(problem: Gemm, prepare_a: bool, swap: bool) -> Preparation:
    given = factors_of(problem).swapped(swap)
    a, b = given.left, given.right
    lacks_sums = a.is_offset and b.notes is None
    left = prepare_a or not tma_loop.is_readable(a, problem.k)
    return Preparation.of(
        given, left=left, right=b.needs_flip or lacks_sums or not tma_loop.is_readable(b, problem.k)
    )


class Tma(CudaFamily[Gemm, FedPipeline]):
    name = "tma"

    def applies(self, problem: Gemm, device: Device) -> bool:
        native = TYPES[problem.dtype].narrow or problem.precision == "tf32"
        return HOPPER in device.features and native and problem.k > 0

    def configs(self, problem: Gemm, device: Device) -> Iterator[FedPipeline]:
        for swap in (False, True) if problem.m < min(64, problem.n) else (False,):
            factors = _preparation(problem, False, swap).factors
            for pipeline in tma_loop.pipelines(factors, device):
                for prepare_a in (False, True) if tma_loop.through_registers(factors) else (False,):
                    yield FedPipeline(**vars(pipeline), prepare_a=prepare_a, swap=swap)

    def why_illegal(self, problem: Gemm, config: FedPipeline, device: Device) -> str | None:
        return tma_loop.why_illegal(
            _preparation(problem, config.prepare_a, config.swap).factors, config, device
        )

    def estimate_us(self, problem: Gemm, config: FedPipeline, device: Device) -> float:
        preparation = _preparation(problem, config.prepare_a, config.swap)
        return preparation.estimate_us() + tma_loop.estimate_us(preparation.factors, config, device)

    def program(self, problem: Gemm, config: FedPipeline, device: Device) -> Program:
        preparation = partial(_preparation, prepare_a=config.prepare_a, swap=config.swap)
        return in_panels(problem, preparation, lambda panel: self._panel(panel, config, device))

    def _panel(self, problem: Gemm, config: FedPipeline, device: Device) -> Program:
        preparation = _preparation(problem, config.prepare_a, config.swap)
        launches = [*preparation.launches(device), tma_loop.loop_launch(preparation.factors, config, device)]
        return Program.chain(launches, preparation.workspace(), device)
