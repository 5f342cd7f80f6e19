"""float32 as three float16 products (Ootomo and Yokota, 2022), made right for every input.

One launch scales and splits both factors. A second multiplies, and flags each tile in which inputs too
small for the split could matter. A third computes the flagged tiles again from the float32 inputs. A long K
with few tiles goes through all three in parts, which a fourth launch adds.
"""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache, partial

from tilewright.backends.cuda.codegen import cost, pipeline, pointer_loop, staged_loop, tma_loop
from tilewright.backends.cuda.codegen.factors import CHUNK_K, Factors, factors_of
from tilewright.backends.cuda.codegen.joining import joinable_axis, joined
from tilewright.backends.cuda.codegen.panels import MOST_PREPARED_BYTES, in_panels
from tilewright.backends.cuda.codegen.pipeline import Pipeline
from tilewright.backends.cuda.codegen.pointer_loop import Tiling
from tilewright.backends.cuda.codegen.preparation import Preparation, part_length
from tilewright.backends.cuda.codegen.program import Launch, Program
from tilewright.backends.cuda.codegen.scheduler import schedule
from tilewright.backends.cuda.codegen.splitting import reduce_launch, split_k, why_unsplittable
from tilewright.backends.cuda.codegen.staged_loop import SPLIT_DEPTH, Staging
from tilewright.backends.cuda.families.base import CudaFamily
from tilewright.backends.cuda.runtime.devices import HOPPER, WITHOUT_NARROW_DOT
from tilewright.kernel.device import Device
from tilewright.kernel.family import Tile
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.dtypes import INT32
from tilewright.problem.problem import Gemm

_PART_LENGTHS = (1024, 2048, CHUNK_K)
_MOST_WAVES = 8  # Of parts, whose sums all lie in the workspace.


@dataclass(frozen=True)
class PartedTiling(Tiling):
    _: KW_ONLY
    split: int = 1


@dataclass(frozen=True)
class PartedPipeline(Pipeline):
    _: KW_ONLY
    split: int = 1


Parted = PartedTiling | PartedPipeline


@lru_cache(maxsize=32)
def _preparation(problem: Gemm, parts: int) -> Preparation:
    given = factors_of(problem, packed_split=True)
    return Preparation.of(given, left=True, right=not problem.packed, split=parts)


@lru_cache(maxsize=16)
def _joined_factors(problem: Gemm) -> tuple[Factors, Factors]:
    return joined(_preparation(problem, 1).factors), joined(factors_of(problem))


def _part_counts(problem: Gemm, config: Tiling | Pipeline, device: Device) -> list[int]:
    """Only for the largest tiles, since parts fill the device without reading the factors more often."""
    tiles = schedule(factors_of(problem), config.rows, config.columns, device).tiles
    if tiles >= device.units or config.rows < min(problem.m, 128) or config.columns < min(problem.n, 128):
        return []
    counts = [ceil_div(problem.k, length) for length in _PART_LENGTHS if problem.k >= 2 * length]
    return [count for count in counts if tiles * count <= _MOST_WAVES * device.units]


def _why_not_in_parts(problem: Gemm, parts: int) -> str | None:
    if parts == 1:
        return None
    if problem.packed:
        return "a packed B has one scale for all of K"
    if (length := part_length(problem.k, parts)) not in _PART_LENGTHS:
        return f"a part of K has {_PART_LENGTHS[0]} to {_PART_LENGTHS[-1]} values"
    if _preparation(problem, parts).workspace_bytes > MOST_PREPARED_BYTES:
        return "the halves would take too much memory"
    return why_unsplittable(problem.k, parts, length)


def _repair_tiling(config: Tiling) -> Tiling:
    warps = 8 if config.rows * config.columns > 8192 else 4
    return Tiling(config.rows, config.columns, SPLIT_DEPTH, warps, stages=3, sliced=False, swap=False)


def _repair_staging(config: PartedPipeline) -> Staging:
    # With four warps, a tile that large would spill.
    warps = 8 if config.rows * config.columns >= 8192 else config.warps
    return Staging(config.rows, config.columns, SPLIT_DEPTH, warps, swap=False, split=config.split)


def _program(
    problem: Gemm, given: Factors, config: Parted, device: Device, *loops: Callable[..., Launch]
) -> Program:
    """The `loops` are the product and its repair."""
    parts, preparation = config.split, _preparation(problem, config.split)
    workspace = preparation.workspace()
    flags = workspace.take(INT32, schedule(given, config.rows, config.columns, device, split=parts).tiles)
    split = split_k(given, parts, part_length(problem.k, parts), workspace) if parts > 1 else None
    launches = [*preparation.launches(device), *(loop(device, split=split, flags=flags) for loop in loops)]
    return Program.chain(
        launches + ([reduce_launch(given, split, device)] if split else []), workspace, device
    )


class SplitF16(CudaFamily[Gemm, PartedTiling]):
    """Needs float16 tensor cores that keep subnormals, which the low halves often are."""

    name = "split_f16"

    def applies(self, problem: Gemm, device: Device) -> bool:
        return device.architecture not in WITHOUT_NARROW_DOT and factors_of(problem).can_split

    def configs(self, problem: Gemm, device: Device) -> Iterator[PartedTiling]:
        for own in pointer_loop.tilings(_preparation(problem, 1).factors, device):
            # On Hopper, the pipelined loop takes the same parts.
            counts = () if HOPPER in device.features else _part_counts(problem, own, device)
            yield from (PartedTiling(**vars(own), split=parts) for parts in (1, *counts))

    def why_illegal(self, problem: Gemm, config: PartedTiling, device: Device) -> str | None:
        return (
            _why_not_in_parts(problem, config.split)
            or pointer_loop.why_illegal(_preparation(problem, config.split).factors, config, device)
            or pointer_loop.why_illegal(factors_of(problem), _repair_tiling(config), device)
        )

    def estimate_us(self, problem: Gemm, config: PartedTiling, device: Device) -> float:
        preparation = _preparation(problem, config.split)
        loop = pointer_loop.estimate_us(preparation.factors, config, device, config.split)
        return preparation.estimate_us(device) + loop + cost.PASSES.repair_us

    def program(self, problem: Gemm, config: PartedTiling, device: Device) -> Program:
        preparation = partial(_preparation, parts=config.split)
        return in_panels(problem, preparation, lambda panel: self._panel(panel, config, device))

    def _panel(self, problem: Gemm, config: PartedTiling, device: Device) -> Program:
        given = factors_of(problem)
        loop = partial(pointer_loop.loop_launch, _preparation(problem, config.split).factors, config)
        repair = partial(pointer_loop.loop_launch, given, _repair_tiling(config))
        return _program(problem, given, config, device, loop, repair)


class SplitF16Tma(CudaFamily[Gemm, PartedPipeline]):
    """Needs Hopper."""

    name = "split_f16_tma"
    takes_parts = True

    def applies(self, problem: Gemm, device: Device) -> bool:
        return HOPPER in device.features and factors_of(problem).can_split

    def factors(self, problem: Gemm, parts: int = 1) -> tuple[Factors, Factors]:
        """The halves, and the factors as given."""
        return _preparation(problem, parts).factors, factors_of(problem)

    def configs(self, problem: Gemm, device: Device) -> Iterator[PartedPipeline]:
        for own in pipeline.pipelines(self.factors(problem)[0], device):
            may_part = self.takes_parts and own.persistent and not own.bulk_store
            counts = _part_counts(problem, own, device) if may_part else ()
            yield from (PartedPipeline(**vars(own), split=parts) for parts in (1, *counts))

    def why_illegal(self, problem: Gemm, config: PartedPipeline, device: Device) -> str | None:
        if config.split > 1 and not self.takes_parts:
            return "this product's sums are made in one part"
        halves, given = self.factors(problem, config.split)
        return (
            _why_not_in_parts(problem, config.split)
            or pipeline.why_illegal(halves, config, device, config.split)
            or staged_loop.why_illegal(given, _repair_staging(config), device)
        )

    def estimate_us(self, problem: Gemm, config: PartedPipeline, device: Device) -> float:
        loop = pipeline.estimate_us(self.factors(problem, config.split)[0], config, device, config.split)
        return _preparation(problem, config.split).estimate_us(device) + loop + cost.PASSES.repair_us

    def program(self, problem: Gemm, config: PartedPipeline, device: Device) -> Program:
        preparation = partial(_preparation, parts=config.split)
        return in_panels(problem, preparation, lambda panel: self._panel(panel, config, device))

    def _panel(self, problem: Gemm, config: PartedPipeline, device: Device) -> Program:
        halves, given = self.factors(problem, config.split)
        loop = partial(tma_loop.loop_launch, halves, config)
        repair = partial(staged_loop.loop_launch, given, _repair_staging(config))
        return _program(problem, given, config, device, loop, repair)


class SplitF16Joined(SplitF16Tma):
    """For a batch that shares one factor, such as a 1×1 convolution."""

    name = "split_f16_joined"
    takes_parts = False

    def applies(self, problem: Gemm, device: Device) -> bool:
        if not super().applies(problem, device) or joinable_axis(factors_of(problem)) is None:
            return False
        return not any(factors.wide for factors in super().factors(problem))

    def factors(self, problem: Gemm, parts: int = 1) -> tuple[Factors, Factors]:
        return _joined_factors(problem)

    def tile(self, problem: Gemm, config: PartedPipeline) -> Tile:
        return Tile(config.rows, config.columns, joined=joinable_axis(factors_of(problem)))
