"""8- and 16-bit products whose factors are first copied into the layout that loads fastest."""

from collections.abc import Iterator
from functools import lru_cache

from tilewright.backends.cuda.codegen import pointer_loop
from tilewright.backends.cuda.codegen.factors import Factor, factors_of
from tilewright.backends.cuda.codegen.panels import in_panels
from tilewright.backends.cuda.codegen.pointer_loop import Tiling
from tilewright.backends.cuda.codegen.preparation import Preparation
from tilewright.backends.cuda.codegen.program import Program
from tilewright.backends.cuda.codegen.types import TYPES
from tilewright.backends.cuda.families.base import CudaFamily
from tilewright.kernel.device import Device
from tilewright.problem.problem import Gemm


@lru_cache(maxsize=16)
def _preparation(problem: Gemm) -> Preparation:
    given = factors_of(problem)

    def gains(factor: Factor, other: Factor) -> bool:
        if factor.padded_k:
            return False
        awkward = factor.needs_flip or other.is_offset or not factor.along_k
        return factor.vector_bytes < 16 or (given.is_integer and awkward)

    return Preparation.of(given, left=gains(given.left, given.right), right=gains(given.right, given.left))


class Repacked(CudaFamily[Gemm, Tiling]):
    name = "repacked"

    def applies(self, problem: Gemm, device: Device) -> bool:
        return TYPES[problem.dtype].narrow and problem.k > 0 and bool(_preparation(problem).pairs)

    def configs(self, problem: Gemm, device: Device) -> Iterator[Tiling]:
        return (t for t in pointer_loop.tilings(_preparation(problem).factors, device) if not t.swap)

    def why_illegal(self, problem: Gemm, config: Tiling, device: Device) -> str | None:
        return pointer_loop.why_illegal(_preparation(problem).factors, config, device)

    def estimate_us(self, problem: Gemm, config: Tiling, device: Device) -> float:
        preparation = _preparation(problem)
        return preparation.estimate_us(device) + pointer_loop.estimate_us(preparation.factors, config, device)

    def program(self, problem: Gemm, config: Tiling, device: Device) -> Program:
        return in_panels(problem, _preparation, lambda panel: self._panel(panel, config, device))

    def _panel(self, problem: Gemm, config: Tiling, device: Device) -> Program:
        preparation = _preparation(problem)
        loop = pointer_loop.loop_launch(preparation.factors, config, device)
        launches = [*preparation.launches(device), loop]
        return Program.chain(launches, preparation.workspace(), device)
