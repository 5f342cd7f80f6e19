"""4-bit weights and 16-bit activations on Hopper. The weights are the left factor, which registers hold."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

from tilewright.backends.cuda.codegen import cost, pipeline, tma_loop
from tilewright.backends.cuda.codegen.factors import Factors, factors_of
from tilewright.backends.cuda.codegen.line_values import line_values
from tilewright.backends.cuda.codegen.pipeline import Pipeline
from tilewright.backends.cuda.codegen.pointer_loop import tile_sides
from tilewright.backends.cuda.codegen.program import Launch, Program, Size
from tilewright.backends.cuda.codegen.scheduler import schedule, tile_settings
from tilewright.backends.cuda.codegen.splitting import Split, split_counts, split_program, why_unsplittable
from tilewright.backends.cuda.codegen.types import TYPES
from tilewright.backends.cuda.families.base import CudaFamily
from tilewright.backends.cuda.runtime.devices import HOPPER
from tilewright.kernel.device import Device
from tilewright.kernel.family import Tile
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.problem import Gemm

_SMALLEST_BLOCK, _LONGEST_RUN = 32, 128
_MOST_ROWS = 128


def _weights_left(problem: Gemm) -> Factors:
    return factors_of(problem).swapped()


def _is_unpackable(problem: Gemm, device: Device) -> bool:
    """Both factors come as whole vectors along K, and the levels are exact in the activations' type."""
    if HOPPER not in device.features or not TYPES[problem.dtype].transposes or not problem.k:
        return False
    factors = _weights_left(problem)
    own = factors.quantised
    if not (own and own.has_whole_levels and own.blocks.bits == 4 and own.blocks.size >= _SMALLEST_BLOCK):
        return False
    return all(x.along_k and x.vector_bytes == 16 for x in (factors.left, factors.right))


def _block_size(problem: Gemm) -> int:
    assert problem.b.blocks is not None
    return problem.b.blocks.size


@dataclass(frozen=True)
class Slices:
    rows: int  # Of the weights.
    columns: int
    depth: int  # Of each warp's slice of a step.
    warps: int
    stages: int  # With two, the weights of the next step are on their way during this one.
    split: int


class FewRows(CudaFamily[Gemm, Slices]):
    """Bound by memory. A program's warps share out K, so that narrow strips of weights fill the device."""

    name = "int4_few_rows"
    dequantises = True

    def applies(self, problem: Gemm, device: Device) -> bool:
        if not _is_unpackable(problem, device) or problem.m > _MOST_ROWS:
            return False
        return _block_size(problem) <= _LONGEST_RUN and problem.k % _block_size(problem) == 0

    def configs(self, problem: Gemm, device: Device) -> Iterator[Slices]:
        factors, size = _weights_left(problem), _block_size(problem)
        sides = tile_sides(problem.n, (16, 32, 64)), tile_sides(problem.m, (8, 16, 32))[-2:]
        for rows, columns, blocks, warps in product(*sides, (2, 4, 8), (4, 8)):
            depth = blocks * size
            if warps == 4 or warps * depth < 2 * problem.k:
                tiles = schedule(factors, rows, columns, device).tiles
                for split in (1, *split_counts(tiles, problem.k, warps * depth, device.units)):
                    for stages in (1, 2) if problem.k > split * warps * depth else (1,):
                        yield Slices(rows, columns, depth, warps, stages, split)

    def why_illegal(self, problem: Gemm, config: Slices, device: Device) -> str | None:
        if config.depth % (2 * _block_size(problem)):
            return "a byte holds the zero points of two blocks, and a slice takes whole bytes"
        if (needed := self._registers(problem, config)) > min(2048 // config.warps, 255):
            return f"needs about {needed} registers, more than each of {config.warps} warps can have"
        return why_unsplittable(problem.k, config.split, config.warps * config.depth)

    def estimate_us(self, problem: Gemm, config: Slices, device: Device) -> float:
        resident = 2048 // (config.warps * self._registers(problem, config))
        step = config.warps * config.depth
        loop = cost.Loop(
            cost.FEW_ROWS, config.rows, config.columns, step, config.warps, config.stages, resident
        )
        return cost.loop_us(_weights_left(problem), loop, device, config.split)

    def program(self, problem: Gemm, config: Slices, device: Device) -> Program:
        loop = partial(self._loop, problem, config, device)
        return split_program(_weights_left(problem), config.split, config.warps * config.depth, device, loop)

    def tile(self, problem: Gemm, config: Slices) -> Tile:
        return Tile.swapped_if(True, config.rows, config.columns, config.split)

    def _registers(self, problem: Gemm, config: Slices) -> int:
        weights, sums = config.stages * config.rows * config.depth // 256, config.rows * config.columns // 16
        return 32 + weights + sums + config.columns * _block_size(problem) // 64 + config.rows // 2

    def _loop(self, problem: Gemm, config: Slices, device: Device, split: Split | None) -> Launch:
        factors, size = _weights_left(problem), _block_size(problem)
        scheduler = schedule(factors, config.rows, config.columns, device, split=config.split)
        arguments = factors.arguments() | scheduler.arguments() | (split.arguments() if split else {})
        arguments["block_count"] = Size.vectorisable(ceil_div(problem.k, size))
        settings = tile_settings(factors, scheduler, config.rows, config.columns, device) | {
            "line_values": line_values(factors, with_addends=not split),
            "blocks": config.depth // size,
            "ragged": problem.k % (config.warps * config.depth) > 0,
        }
        wide = factors.wide or bool(split and split.wide)
        return Launch(
            "few_rows", scheduler.grid, config.warps, arguments, settings, config.stages, wide, gluon=True
        )


@dataclass(frozen=True)
class SplitPipeline(Pipeline):
    split: int


class FourBitTma(CudaFamily[Gemm, SplitPipeline]):
    """The copy engine brings the bytes, which become levels while the tensor cores do the step before."""

    name = "int4_tma"
    dequantises = True

    def applies(self, problem: Gemm, device: Device) -> bool:
        if not _is_unpackable(problem, device):
            return False
        factors = _weights_left(problem)
        is_readable = pipeline.is_readable(factors.left, ceil_div(problem.k, 2))
        return is_readable and pipeline.is_readable(factors.right, problem.k)

    def configs(self, problem: Gemm, device: Device) -> Iterator[SplitPipeline]:
        factors = _weights_left(problem)
        for own in pipeline.pipelines(factors, device):
            tiles = schedule(factors, own.rows, own.columns, device).tiles
            for split in (1, *split_counts(tiles, problem.k, own.depth, device.units)):
                yield SplitPipeline(**vars(own), split=split)

    def why_illegal(self, problem: Gemm, config: SplitPipeline, device: Device) -> str | None:
        if _block_size(problem) % config.depth:
            return "a step through quantised weights has one scale for each line"
        if not config.persistent:
            return "the warps that unpack have no time to ask for tiles too"
        reason = why_unsplittable(problem.k, config.split, config.depth)
        return reason or pipeline.why_illegal(_weights_left(problem), config, device, config.split)

    def estimate_us(self, problem: Gemm, config: SplitPipeline, device: Device) -> float:
        return pipeline.estimate_us(_weights_left(problem), config, device, config.split)

    def program(self, problem: Gemm, config: SplitPipeline, device: Device) -> Program:
        factors = _weights_left(problem)
        loop = partial(tma_loop.loop_launch, factors, config, device, None)
        return split_program(factors, config.split, config.depth, device, loop)

    def tile(self, problem: Gemm, config: SplitPipeline) -> Tile:
        return Tile.swapped_if(True, config.rows, config.columns, config.split)
