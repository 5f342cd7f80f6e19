"""8- and 16-bit products whose factors are first copied into the layout that loads fastest."""

from collections.abc import Iterator
from functools import lru_cache

from tilewright.backends.cuda import pointer_loop
from tilewright.backends.cuda.devices import DEPENDENT_LAUNCH
from tilewright.backends.cuda.factors import Factor, factors_of
from tilewright.backends.cuda.families.base import CudaFamily
from tilewright.backends.cuda.pointer_loop import Tiling
from tilewright.backends.cuda.preparation import Preparation
from tilewright.backends.cuda.program import Program
from tilewright.kernel.device import Device
from tilewright.problem.problem import Product


@lru_cache(maxsize=16)
def _preparation(problem: Product) -> Preparation:
    given = factors_of(problem)

    def gains(factor: Factor, other: Factor) -> bool:
        if factor.padded_k:
            return False
        awkward = factor.needs_flip or other.is_offset or not factor.along_k
        return factor.vector_bytes < 16 or (given.is_integer and awkward)

    return Preparation.of(given, left=gains(given.left, given.right), right=gains(given.right, given.left))


class Repacked(CudaFamily[Product, Tiling]):
    name = "repacked"
    problem_type = Product
    config_type = Tiling

    def applies(self, problem: Product, device: Device) -> bool:
        return problem.dtype.size <= 2 and problem.k > 0 and bool(_preparation(problem).pairs)

    def configs(self, problem: Product, device: Device) -> Iterator[Tiling]:
        return (t for t in pointer_loop.tilings(_preparation(problem).factors, device) if not t.swap)

    def why_illegal(self, problem: Product, config: Tiling, device: Device) -> str | None:
        return pointer_loop.why_illegal(_preparation(problem).factors, config, device)

    def estimate_us(self, problem: Product, config: Tiling, device: Device) -> float:
        preparation = _preparation(problem)
        return preparation.estimate_us() + pointer_loop.estimate_us(preparation.factors, config, device)

    def program(self, problem: Product, config: Tiling, device: Device) -> Program:
        preparation = _preparation(problem)
        loop = pointer_loop.loop_launch(preparation.factors, config, device)
        launches = [*preparation.launches(device), loop]
        return Program.chain(launches, preparation.workspace(), DEPENDENT_LAUNCH in device.features)
