"""float32 as three float16 products (Ootomo and Yokota, 2022), made right for every input.

One launch scales and splits both factors. A second multiplies, and flags each tile in which inputs too
small for the split could matter. A third computes the flagged tiles again from the float32 inputs.
"""

from collections.abc import Iterator
from functools import lru_cache

from tilewright.backends.cuda import cost, pointer_loop, tma_loop
from tilewright.backends.cuda.devices import DEPENDENT_LAUNCH, HOPPER
from tilewright.backends.cuda.factors import factors_of
from tilewright.backends.cuda.families.base import CudaFamily
from tilewright.backends.cuda.placement import place
from tilewright.backends.cuda.pointer_loop import Tiling
from tilewright.backends.cuda.preparation import Preparation
from tilewright.backends.cuda.program import Arena, Launch, Pointer, Program
from tilewright.backends.cuda.tma_loop import Pipeline
from tilewright.kernel.device import Device
from tilewright.problem.dtypes import INT32
from tilewright.problem.problem import Product


def _applies(problem: Product) -> bool:
    # Two halves keep 22 bits, so one product may be off by more than float32 allows a very short sum.
    return factors_of(problem).is_full_f32 and problem.k >= 8


@lru_cache(maxsize=16)
def _preparation(problem: Product) -> Preparation:
    given = factors_of(problem, packed_split=True)
    return Preparation.of(given, left=True, right=not problem.packed, split=True)


def _repair_tiling(rows: int, columns: int) -> Tiling:
    return Tiling(rows, columns, 32, 8 if rows * columns > 8192 else 4, 3, sliced=False, swap=False)


def _why_unrepairable(problem: Product, rows: int, columns: int, device: Device) -> str | None:
    return pointer_loop.why_illegal(factors_of(problem), _repair_tiling(rows, columns), device)


def _flags(problem: Product, rows: int, columns: int, device: Device) -> tuple[Pointer, Arena]:
    workspace = _preparation(problem).workspace()
    return workspace.take(INT32, place(factors_of(problem), rows, columns, device).tiles), workspace


def _program(
    problem: Product, loop: Launch, rows: int, columns: int, flags: Pointer, workspace: Arena, device: Device
) -> Program:
    repair = pointer_loop.loop_launch(factors_of(problem), _repair_tiling(rows, columns), device, flags=flags)
    launches = [*_preparation(problem).launches(device), loop, repair]
    return Program.chain(launches, workspace, DEPENDENT_LAUNCH in device.features)


class SplitF16(CudaFamily[Product, Tiling]):
    """Needs float16 tensor cores."""

    name = "split_f16"
    problem_type = Product
    config_type = Tiling

    def applies(self, problem: Product, device: Device) -> bool:
        return _applies(problem)

    def configs(self, problem: Product, device: Device) -> Iterator[Tiling]:
        return pointer_loop.tilings(_preparation(problem).factors, device)

    def why_illegal(self, problem: Product, config: Tiling, device: Device) -> str | None:
        return pointer_loop.why_illegal(_preparation(problem).factors, config, device) or _why_unrepairable(
            problem, config.rows, config.columns, device
        )

    def estimate_us(self, problem: Product, config: Tiling, device: Device) -> float:
        preparation = _preparation(problem)
        loop = pointer_loop.estimate_us(preparation.factors, config, device)
        return preparation.estimate_us() + loop + cost.EXTRA_LAUNCH_US

    def program(self, problem: Product, config: Tiling, device: Device) -> Program:
        flags, workspace = _flags(problem, config.rows, config.columns, device)
        loop = pointer_loop.loop_launch(_preparation(problem).factors, config, device, flags=flags)
        return _program(problem, loop, config.rows, config.columns, flags, workspace, device)


class SplitF16Tma(CudaFamily[Product, Pipeline]):
    """Needs Hopper."""

    name = "split_f16_tma"
    problem_type = Product
    config_type = Pipeline

    def applies(self, problem: Product, device: Device) -> bool:
        return HOPPER in device.features and _applies(problem)

    def configs(self, problem: Product, device: Device) -> Iterator[Pipeline]:
        return tma_loop.pipelines(_preparation(problem).factors, device)

    def why_illegal(self, problem: Product, config: Pipeline, device: Device) -> str | None:
        return tma_loop.why_illegal(_preparation(problem).factors, config, device) or _why_unrepairable(
            problem, config.rows, config.columns, device
        )

    def estimate_us(self, problem: Product, config: Pipeline, device: Device) -> float:
        preparation = _preparation(problem)
        loop = tma_loop.estimate_us(preparation.factors, config, device)
        return preparation.estimate_us() + loop + cost.EXTRA_LAUNCH_US

    def program(self, problem: Product, config: Pipeline, device: Device) -> Program:
        flags, workspace = _flags(problem, config.rows, config.columns, device)
        loop = tma_loop.loop_launch(_preparation(problem).factors, config, device, flags)
        return _program(problem, loop, config.rows, config.columns, flags, workspace, device)
