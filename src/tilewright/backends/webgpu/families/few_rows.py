"""The families for a result of one row or column, and of a few."""

from collections.abc import Iterator, Mapping
from itertools import product as every

from tilewright.backends.webgpu.codegen.few_rows import Streaming, few_rows_program, units_per_step
from tilewright.backends.webgpu.codegen.output import partial_bytes
from tilewright.backends.webgpu.codegen.reading import factors_of
from tilewright.backends.webgpu.codegen.shader import heading
from tilewright.backends.webgpu.families import cost
from tilewright.backends.webgpu.families.base import WebGpuFamily, why_not_counts, why_over_limits
from tilewright.backends.webgpu.runtime.capabilities import SUBGROUPS
from tilewright.backends.webgpu.runtime.program import Program
from tilewright.kernel.device import Device
from tilewright.kernel.family import Tile
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.problem import Gemm

_MOST_ROWS = 32


def _few(problem: Gemm) -> int:
    """The rows, or the columns where the factors can change places."""
    return problem.m if problem.b.blocks else min(problem.m, problem.n)


class FewRows(WebGpuFamily[Gemm, Streaming]):
    name = "few_rows"
    dequantises = True

    def applies(self, problem: Gemm, device: Device) -> bool:
        return 1 < _few(problem) <= _MOST_ROWS

    def piece_configs(self, piece: Gemm, device: Device) -> Iterator[Streaming]:
        for threads in (32, 64) if device.software else (32, 64, 128, 256):
            yield from self.configs_with(piece, threads, device)

    def configs_with(self, piece: Gemm, threads: int, device: Device) -> Iterator[Streaming]:
        swap = _few(piece) < piece.m
        piece = piece.transposed() if swap else piece
        b = factors_of(piece)[1]
        heights = [rows for rows in (1, 2, 4, 8) if min(piece.m, 4) <= rows < 2 * piece.m]
        heights = [min(piece.m, 2)] if device.software else heights
        if b.along_k:
            shapes = [(1, columns) for columns in (1, 2, 4, 8)]
        else:
            shapes = list(every((1, 2, 4, 8, 16, 32), {4, 16 // b.dtype.size}))
        for rows, (across, columns) in every(heights, shapes):
            too_wide = across * columns >= max(2 * piece.n, 8)
            if too_wide or threads % across or rows * columns > (8 if device.software else 64):
                continue
            tiles = ceil_div(piece.m, rows) * ceil_div(piece.n, across * columns) * piece.batches
            steps = ceil_div(piece.k, threads // across * units_per_step(piece) * b.unit)
            subgroups = across == 1 and SUBGROUPS in device.features
            for split_k in cost.split_counts(tiles, steps, (2 * device.units, 8 * device.units)):
                yield Streaming(threads, across, rows, columns, split_k, subgroups, swap)

    def why_piece_illegal(self, piece: Gemm, config: Streaming, device: Device) -> str | None:
        if reason := why_not_counts(threads=config.threads, across=config.across, split_k=config.split_k):
            return reason
        if not {config.rows, config.columns} <= {1, 2, 4, 8, 16} or config.threads % config.across:
            return "rows and columns are powers of two up to 16, and across divides threads"
        if config.swap and piece.b.blocks:
            return "a quantised B cannot change places with A"
        if config.subgroups and (SUBGROUPS not in device.features or config.across > 1):
            return "subgroup sums need the subgroups feature, and all threads along K"
        return why_over_limits(config.threads, config.shared_bytes, device)

    def piece_us(self, piece: Gemm, config: Streaming, device: Device) -> float:
        piece = piece.transposed() if config.swap else piece
        b, units, outputs = factors_of(piece)[1], units_per_step(piece), config.rows * config.columns
        width, step = config.across * config.columns, config.slices * units * b.unit
        loaded = (config.rows + config.columns) * units
        # Memory is read in sectors of 32 bytes, and rows of A mostly come from the nearest cache.
        row_bytes = b.dtype.size * width if b.along_k else max(b.dtype.size * width, 48)
        work = cost.Work(
            rates=cost.STREAMING_INT8 if piece.is_integer else cost.STREAMING,
            groups=ceil_div(piece.m, config.rows) * ceil_div(piece.n, width) * piece.batches * config.split_k,
            threads=config.threads,
            steps=ceil_div(ceil_div(piece.k, config.split_k), step),
            step=cost.Step(outputs * units, loaded, config.rows + (config.columns if b.along_k else units)),
            outputs=outputs,
            exchanged=2 * outputs if config.subgroups else config.slices,
            registers=outputs + loaded + 24,
            shared_bytes=config.shared_bytes,
            loaded_bytes=step * (row_bytes + config.rows * b.dtype.size // 4),
            prefetches=False,
        )
        return cost.product_us(piece, work, config.split_k, device)

    def piece_workspace(self, piece: Gemm, config: Streaming) -> Mapping[str, int]:
        return partial_bytes(piece.transposed() if config.swap else piece, config.split_k)

    def program(self, piece: Gemm, config: Streaming, device: Device) -> Program:
        title = heading(self.name, config)
        if config.swap:
            return few_rows_program(piece.transposed(), config, device, title).with_factors_swapped()
        return few_rows_program(piece, config, device, title)

    def tile(self, problem: Gemm, config: Streaming) -> Tile:
        return Tile.swapped_if(config.swap, config.rows, config.columns * config.across, config.split_k)


class Gemv(FewRows):
    name = "gemv"

    def applies(self, problem: Gemm, device: Device) -> bool:
        return _few(problem) == 1
