"""Tiles on tensor cores, straight from the caller's layout, with or without a split of K."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from tilewright.backends.cuda.codegen import pointer_loop
from tilewright.backends.cuda.codegen.factors import factors_of
from tilewright.backends.cuda.codegen.pointer_loop import LONGEST_INTEGER_SUM, Tiling
from tilewright.backends.cuda.codegen.program import Program
from tilewright.backends.cuda.codegen.scheduler import schedule
from tilewright.backends.cuda.codegen.splitting import split_counts, split_program, why_unsplittable
from tilewright.backends.cuda.families.base import CudaFamily
from tilewright.kernel.device import Device
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.problem import Gemm


class Tiled(CudaFamily[Gemm, Tiling]):
    """One launch and no workspace, for every product on every GPU."""

    name = "tiled"
    dequantises = widens_float8 = takes_groups = keeps_order = True

    def configs(self, problem: Gemm, device: Device) -> Iterator[Tiling]:
        if problem.is_invariant:
            return iter([pointer_loop.invariant_tiling(factors_of(problem), device)])
        return pointer_loop.tilings(factors_of(problem), device)

    def why_illegal(self, problem: Gemm, config: Tiling, device: Device) -> str | None:
        if problem.is_invariant and config not in self.configs(problem, device):
            return "an invariant product has one tiling"
        return pointer_loop.why_illegal(factors_of(problem), config, device)

    def estimate_us(self, problem: Gemm, config: Tiling, device: Device) -> float:
        return pointer_loop.estimate_us(factors_of(problem), config, device)

    def program(self, problem: Gemm, config: Tiling, device: Device) -> Program:
        factors = factors_of(problem).swapped(config.swap)
        return Program((pointer_loop.loop_launch(factors, config, device),))


@dataclass(frozen=True)
class SplitTiling(Tiling):
    split: int


class SplitK(CudaFamily[Gemm, SplitTiling]):
    """For a long K with too few tiles to fill the device."""

    name = "split_k"
    dequantises = widens_float8 = True

    def applies(self, problem: Gemm, device: Device) -> bool:
        return problem.k >= 256

    def configs(self, problem: Gemm, device: Device) -> Iterator[SplitTiling]:
        factors = factors_of(problem)
        for tiling in pointer_loop.tilings(factors, device):
            oriented = factors.swapped(tiling.swap)
            tiles = schedule(oriented, tiling.rows, tiling.columns, device).tiles
            counts = split_counts(tiles, problem.k, tiling.step, 2 * device.units)
            if problem.is_integer and problem.k + tiling.step > LONGEST_INTEGER_SUM:
                counts.append(ceil_div(problem.k, LONGEST_INTEGER_SUM // 2 + 1))
            for split in counts:
                if tiling.stages == 3 or problem.k > 2 * split * tiling.step:
                    yield SplitTiling(**vars(tiling), split=split)

    def why_illegal(self, problem: Gemm, config: SplitTiling, device: Device) -> str | None:
        return why_unsplittable(problem.k, config.split, config.step) or pointer_loop.why_illegal(
            factors_of(problem), config, device, config.split
        )

    def estimate_us(self, problem: Gemm, config: SplitTiling, device: Device) -> float:
        return pointer_loop.estimate_us(factors_of(problem), config, device, config.split)

    def program(self, problem: Gemm, config: SplitTiling, device: Device) -> Program:
        factors = factors_of(problem).swapped(config.swap)
        loop = partial(pointer_loop.loop_launch, factors, config, device)
        return split_program(factors, config.split, config.step, device, loop)
