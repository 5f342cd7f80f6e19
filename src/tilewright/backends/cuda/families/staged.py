"""float32 and 8-bit products on Hopper, straight from the caller's layout."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tilewright.backends.cuda.codegen import staged_loop
from tilewright.backends.cuda.codegen.factors import factors_of
from tilewright.backends.cuda.codegen.program import Program
from tilewright.backends.cuda.codegen.scheduler import schedule
from tilewright.backends.cuda.codegen.splitting import split_counts, split_program, why_unsplittable
from tilewright.backends.cuda.codegen.staged_loop import Staging
from tilewright.backends.cuda.families.base import CudaFamily
from tilewright.backends.cuda.runtime.devices import HOPPER
from tilewright.kernel.device import Device
from tilewright.problem.problem import Gemm


class Staged(CudaFamily[Gemm, Staging]):
    name = "staged"

    def applies(self, problem: Gemm, device: Device) -> bool:
        return HOPPER in device.features and (problem.is_integer or factors_of(problem).can_split)

    def configs(self, problem: Gemm, device: Device) -> Iterator[Staging]:
        factors = factors_of(problem)
        for staging in staged_loop.stagings(factors):
            yield staging
            oriented = factors.swapped(staging.swap)
            tiles = schedule(oriented, staging.rows, staging.columns, device).tiles
            slots = device.units * max(staged_loop.resident(factors, staging, device), 2)
            for split in split_counts(tiles, problem.k, max(staging.depth, 64), min(slots, 4 * device.units)):
                yield replace(staging, split=split)

    def why_illegal(self, problem: Gemm, config: Staging, device: Device) -> str | None:
        return why_unsplittable(problem.k, config.split, config.depth) or staged_loop.why_illegal(
            factors_of(problem), config, device
        )

    def estimate_us(self, problem: Gemm, config: Staging, device: Device) -> float:
        return staged_loop.estimate_us(factors_of(problem), config, device)

    def program(self, problem: Gemm, config: Staging, device: Device) -> Program:
        factors = factors_of(problem).swapped(config.swap)
        loop = partial(staged_loop.loop_launch, factors, config, device)
        return split_program(factors, config.split, config.depth, device, loop)
