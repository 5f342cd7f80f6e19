"""Products on Hopper, but for full float32. A factor that TMA cannot read is prepared first."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache, partial

from tilewright.backends.cuda.codegen import pipeline, tma_loop
from tilewright.backends.cuda.codegen.factors import Factors, factors_of
from tilewright.backends.cuda.codegen.panels import in_panels
from tilewright.backends.cuda.codegen.pipeline import FLOAT8_DEPTH, Pipeline, is_readable
from tilewright.backends.cuda.codegen.preparation import Preparation
from tilewright.backends.cuda.codegen.program import Program
from tilewright.backends.cuda.codegen.scheduler import schedule
from tilewright.backends.cuda.codegen.splitting import split_counts, split_program, why_unsplittable
from tilewright.backends.cuda.codegen.types import HARDWARE_FLOAT8, TYPES
from tilewright.backends.cuda.families.base import CudaFamily
from tilewright.backends.cuda.runtime.devices import HOPPER
from tilewright.kernel.device import Device
from tilewright.problem.dtypes import FLOAT64, HALF_FLOATS
from tilewright.problem.problem import Gemm

_SHORTEST_BLOCK = 64
_SHORTEST_PART = 512
_SHORT_SIDE = 1024  # Up to here, the tiles that a swap offers may fit the device better.


@dataclass(frozen=True)
class FedPipeline(Pipeline):
    prepare_a: bool  # An 8-bit A is widened, or flipped and summed, beforehand and not in the main loop.
    swap: bool  # Compute the transposed output, so that few rows need not fill a tile's 64.
    _: KW_ONLY
    split: int = 1


def _may_be_coarse(given: Factors) -> bool:
    if given.precision != "fp8" or 0 < given.scale_depth < FLOAT8_DEPTH:
        return False
    both = (given.left, given.right)
    return all(x.float8 and x.float8.specials in HARDWARE_FLOAT8 and is_readable(x, given.k) for x in both)


@lru_cache(maxsize=16)
def _preparation(problem: Gemm, prepare_a: bool, swap: bool) -> Preparation:
    given = factors_of(problem).swapped(swap)
    a, b = given.left, given.right
    if _may_be_coarse(given):
        bare = replace(given, left=replace(a, widened=None), right=replace(b, widened=None))
        return Preparation.of(bare, left=False, right=False)
    must_change = bool(b.float8) or b.needs_flip or (a.is_offset and b.notes is None)
    left = prepare_a or not is_readable(a, problem.k)
    return Preparation.of(given, left=left, right=must_change or not is_readable(b, problem.k))


def _may_swap(problem: Gemm) -> bool:
    if problem.is_grouped or problem.m >= problem.n:
        return False
    return problem.has_float8 or problem.m < (_SHORT_SIDE if problem.dtype in HALF_FLOATS else 64)


class Tma(CudaFamily[Gemm, FedPipeline]):
    """Each output is summed in the order of K, 16 at a time, whatever the tile."""

    name = "tma"
    widens_float8 = takes_groups = keeps_order = True

    def applies(self, problem: Gemm, device: Device) -> bool:
        native = TYPES[problem.multiplied_as].narrow or problem.precision == "tf32"
        native |= problem.dtype == FLOAT64 and not problem.is_invariant
        if HOPPER not in device.features or not native or not problem.k:
            return False
        if 0 < problem.scale_depth < _SHORTEST_BLOCK or (problem.is_invariant and problem.scale_depth):
            return False
        # Of the experts, only those that have rows should be read.
        return not problem.is_grouped or "b" not in _preparation(problem, False, False).pairs

    def configs(self, problem: Gemm, device: Device) -> Iterator[FedPipeline]:
        for swap in (False, True) if _may_swap(problem) else (False,):
            as_given = _preparation(problem, False, swap).factors
            is_converted = pipeline.through_registers(as_given)
            for prepare_a in (False, True) if is_converted and problem.is_integer else (False,):
                factors = _preparation(problem, prepare_a, swap).factors
                for own in pipeline.pipelines(factors, device):
                    if swap and problem.m >= 64 and not (is_converted or own.teams == 3):
                        continue
                    for split in (1, *self._split_counts(problem, factors, own, device)):
                        yield FedPipeline(**vars(own), prepare_a=prepare_a, swap=swap, split=split)

    def why_illegal(self, problem: Gemm, config: FedPipeline, device: Device) -> str | None:
        if config.split > 1 and not self._may_split(problem):
            return "this product's sums are made in one part"
        if config.swap and problem.is_grouped:
            return "the groups lie along the rows"
        factors = _preparation(problem, config.prepare_a, config.swap).factors
        reason = why_unsplittable(problem.k, config.split, config.depth)
        return reason or pipeline.why_illegal(factors, config, device, config.split)

    def estimate_us(self, problem: Gemm, config: FedPipeline, device: Device) -> float:
        preparation = _preparation(problem, config.prepare_a, config.swap)
        loop_us = pipeline.estimate_us(preparation.factors, config, device, config.split)
        return preparation.estimate_us(device) + loop_us

    def program(self, problem: Gemm, config: FedPipeline, device: Device) -> Program:
        preparation = partial(_preparation, prepare_a=config.prepare_a, swap=config.swap)
        return in_panels(problem, preparation, lambda panel: self._panel(panel, config, device))

    def _may_split(self, problem: Gemm) -> bool:
        """For other types, narrower tiles or `split_k` were always faster."""
        gains = problem.has_float8 or problem.dtype == FLOAT64
        return gains and not (problem.is_invariant or problem.is_grouped)

    def _split_counts(self, problem: Gemm, factors: Factors, own: Pipeline, device: Device) -> list[int]:
        if not own.persistent or own.bulk_store or not self._may_split(problem):
            return []
        tiles = schedule(factors, own.rows, own.columns, device).tiles
        counts = split_counts(tiles, problem.k, own.depth, device.units)[-1:]
        return [count for count in counts if count * _SHORTEST_PART <= problem.k]

    def _panel(self, problem: Gemm, config: FedPipeline, device: Device) -> Program:
        preparation = _preparation(problem, config.prepare_a, config.swap)
        loop = partial(tma_loop.loop_launch, preparation.factors, config, device, None)
        return split_program(preparation.factors, config.split, config.depth, device, loop, preparation)
