"""A long batch of matrices that are smaller than a tensor core's tile, on plain multiply-adds."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from tilewright.backends.cuda.codegen import cost
from tilewright.backends.cuda.codegen.factors import factors_of
from tilewright.backends.cuda.codegen.program import NARROW_LIMIT, Launch, Program, Size
from tilewright.backends.cuda.codegen.scheduler import schedule, tile_settings
from tilewright.backends.cuda.families.base import CudaFamily
from tilewright.kernel.device import Device
from tilewright.kernel.overlap import overlapped
from tilewright.kernel.sizes import ceil_div, power_of_two, round_up
from tilewright.problem.problem import Gemm

_LONGEST_SIDE = 32
_WARPS = 4
_TERMS_PER_US = 11_000  # Of one multiprocessor, whose loads limit it.


@dataclass(frozen=True)
class Rows:
    outputs: int  # Of each thread.
    depth: int
    warps: int


class ManySmall(CudaFamily[Gemm, Rows]):
    name = "many_small"

    def applies(self, problem: Gemm, device: Device) -> bool:
        is_small = max(problem.m, problem.n, problem.k) <= _LONGEST_SIDE
        return is_small and problem.batches >= 4 * device.units and not problem.is_integer

    def configs(self, problem: Gemm, device: Device) -> Iterator[Rows]:
        return (Rows(outputs, depth, _WARPS) for outputs, depth in product((4, 2), (4, 3)))

    def estimate_us(self, problem: Gemm, config: Rows, device: Device) -> float:
        terms = problem.batches * problem.m * power_of_two(problem.n) * round_up(problem.k, config.depth)
        moving = problem.bytes_moved / cost.MEMORY_BYTES_PER_US
        return cost.LAUNCH_US + overlapped(terms / (_TERMS_PER_US * device.units), moving)

    def program(self, problem: Gemm, config: Rows, device: Device) -> Program:
        factors, columns, all_rows = factors_of(problem), power_of_two(problem.n), problem.batches * problem.m
        rows = 32 * config.warps * config.outputs // columns
        settings = tile_settings(factors, schedule(factors, rows, columns, device), rows, columns, device)
        launch = Launch(
            "many_small",
            (ceil_div(all_rows, rows), 1, 1),
            config.warps,
            factors.arguments() | {"all_rows": Size(all_rows)},
            settings | {"line_values": [], "depth": config.depth},
            wide=factors.wide or all_rows >= NARROW_LIMIT,
        )
        return Program((launch,))
