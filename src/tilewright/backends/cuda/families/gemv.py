"""A matrix times one vector, or a few: bound by memory, so tensor cores would add nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

from tilewright.backends.cuda.codegen import cost
from tilewright.backends.cuda.codegen.factors import Factors, factors_of
from tilewright.backends.cuda.codegen.line_values import line_values
from tilewright.backends.cuda.codegen.pointer_loop import tile_sides
from tilewright.backends.cuda.codegen.program import Launch, Program
from tilewright.backends.cuda.codegen.scheduler import schedule, tile_settings
from tilewright.backends.cuda.codegen.splitting import Split, split_counts, split_program, why_unsplittable
from tilewright.backends.cuda.families.base import CudaFamily
from tilewright.kernel.device import Device
from tilewright.problem.problem import Gemm

_MOST_VECTORS = 4


@dataclass(frozen=True)
class Strip:
    columns: int
    depth: int
    warps: int
    stages: int
    split: int


def _vectors_left(problem: Gemm) -> Factors:
    return factors_of(problem).swapped(problem.m > problem.n and not problem.b.blocks)


class Gemv(CudaFamily[Gemm, Strip]):
    name = "gemv"
    dequantises = widens_float8 = True

    def applies(self, problem: Gemm, device: Device) -> bool:
        return _vectors_left(problem).left.lines <= _MOST_VECTORS and not problem.scale_depth

    def configs(self, problem: Gemm, device: Device) -> Iterator[Strip]:
        factors = _vectors_left(problem)
        matrix = factors.right
        widths = (1, 2, 4, 8, 16) if matrix.along_k else (16, 32, 64, 128, 256)
        for columns, warps, per_thread in product(tile_sides(matrix.lines, widths), (4, 8), (8, 16, 32, 64)):
            depth = 32 * warps * per_thread // columns
            if not 32 <= per_thread * matrix.dtype.size <= 128 or (depth >= 2 * problem.k and warps > 4):
                continue
            programs = schedule(factors, 1, columns, device).tiles
            for split in (1, *split_counts(programs, problem.k, depth, 4 * device.units)):
                for stages in (1, 3) if problem.k > 2 * split * depth else (1,):
                    yield Strip(columns, depth, warps, stages, split)

    def why_illegal(self, problem: Gemm, config: Strip, device: Device) -> str | None:
        needed = (config.stages - 1) * config.depth * (config.columns + 1) * problem.dtype.size
        if needed > device.shared_bytes // 2:
            return f"needs {needed} bytes of shared memory, too much for programs to share a multiprocessor"
        return why_unsplittable(problem.k, config.split, config.depth)

    def estimate_us(self, problem: Gemm, config: Strip, device: Device) -> float:
        factors = _vectors_left(problem)
        per_thread = config.columns * config.depth // (32 * config.warps)
        resident = min(65536 // (32 * config.warps * (2 * per_thread + 24)), 64 // config.warps)
        rates = (
            cost.GEMV_QUANTISED if factors.quantised else cost.GEMV_INT8 if problem.is_integer else cost.GEMV
        )
        ahead = max(config.stages - 1, 1)
        loop = cost.Loop(rates, 1, config.columns, config.depth, config.warps, ahead, resident)
        return cost.loop_us(factors, loop, device, config.split)

    def program(self, problem: Gemm, config: Strip, device: Device) -> Program:
        factors = _vectors_left(problem)
        return split_program(
            factors, config.split, config.depth, device, partial(self._loop, factors, config, device)
        )

    def _loop(self, factors: Factors, config: Strip, device: Device, split: Split | None) -> Launch:
        scheduler = schedule(factors, 1, config.columns, device, split=config.split)
        arguments = factors.arguments() | scheduler.arguments() | (split.arguments() if split else {})
        settings = tile_settings(factors, scheduler, 1, config.columns, device) | {
            "line_values": line_values(factors, summed="ab", with_addends=not split),
            "depth": config.depth,
        }
        wide = factors.wide or bool(split and split.wide)
        return Launch("gemv", scheduler.grid, config.warps, arguments, settings, config.stages, wide)
