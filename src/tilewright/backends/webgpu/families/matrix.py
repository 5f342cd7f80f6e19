"""The subgroup-matrix family."""

from collections.abc import Iterator, Mapping
from itertools import product as every

from tilewright.backends.webgpu.codegen.halves import split_bytes
from tilewright.backends.webgpu.codegen.matrix import Arrangement, MatrixKernel, MatrixTiling
from tilewright.backends.webgpu.codegen.output import partial_bytes
from tilewright.backends.webgpu.codegen.shader import heading
from tilewright.backends.webgpu.codegen.weight_halves import has_exact_halves
from tilewright.backends.webgpu.families import cost
from tilewright.backends.webgpu.families.base import WebGpuFamily, why_not_counts, why_over_limits
from tilewright.backends.webgpu.runtime.capabilities import MatrixShape, matrix_shape
from tilewright.backends.webgpu.runtime.program import Program
from tilewright.kernel.device import Device
from tilewright.kernel.family import Tile
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.dtypes import BFLOAT16, FLOAT32
from tilewright.problem.problem import Gemm

# Two halves keep 22 bits, so one product may be off by more than float32 allows a very short sum.
_SHORTEST_SPLIT_K = 32

# A workgroup's tile, then its subgroups along M and N.
_SHAPES = (
    *((128, 256, 2, 4), (256, 128, 4, 2), (128, 128, 2, 2), (128, 128, 2, 4), (128, 64, 2, 2)),
    *((64, 128, 2, 2), (64, 64, 2, 2), (32, 64, 2, 2), (32, 32, 2, 2), (16, 64, 1, 4), (16, 32, 1, 2)),
)
# Weights take twice the memory, and are unpacked once for all of a tile's rows.
_TALL_SHAPES = ((256, 64, 4, 1), (256, 64, 4, 2), (128, 64, 2, 1), (128, 32, 2, 1), (256, 128, 2, 4))
_SOFTWARE_SHAPES = ((16, 16, 2, 1), (16, 32, 1, 2))


class SubgroupMatrix(WebGpuFamily[Gemm, MatrixTiling]):
    name = "subgroup_matrix"
    dequantises = True

    def applies(self, problem: Gemm, device: Device) -> bool:
        if problem.b.blocks and not has_exact_halves(problem):
            return False
        long_enough = problem.k >= (_SHORTEST_SPLIT_K if problem.dtype == FLOAT32 else 1)
        has_shape = matrix_shape(device, integer=problem.is_integer) is not None
        return long_enough and has_shape and problem.dtype != BFLOAT16

    def piece_configs(self, piece: Gemm, device: Device) -> Iterator[MatrixTiling]:
        depths = [step // piece.dtype.size for step in ((64,) if device.software else (64, 128, 256))]
        shapes = _SOFTWARE_SHAPES if device.software else _SHAPES + _TALL_SHAPES * bool(piece.b.blocks)
        for (rows, columns, *subgroups), depth in every(shapes, depths):
            if rows >= max(2 * piece.m, 32) or columns >= max(2 * piece.n, 64):
                continue
            tiles = ceil_div(piece.m, rows) * ceil_div(piece.n, columns) * piece.batches
            splits = cost.split_counts(tiles, ceil_div(piece.k, depth), (device.units, 3 * device.units))
            for split_k, double_buffer in every(splits, (False, True)):
                yield MatrixTiling(rows, columns, depth, subgroups[0], subgroups[1], split_k, double_buffer)

    def tiling_of_macro_tile(self, problem: Gemm, tile: tuple[int, int, int], device: Device) -> MatrixTiling:
        """Subgroups for a tile that was named without them."""
        shape, (rows, columns, depth) = _shape(problem, device), tile
        down, across = (
            1 if side % (2 * least) else 2 for side, least in ((rows, shape.m), (columns, shape.n))
        )
        return MatrixTiling(rows, columns, depth, down, across)

    def why_piece_illegal(self, piece: Gemm, config: MatrixTiling, device: Device) -> str | None:
        if reason := why_not_counts(**{k: v for k, v in vars(config).items() if k != "double_buffer"}):
            return reason
        shape = _shape(piece, device)
        multiples = (config.subgroups_m * shape.m, config.subgroups_n * shape.n, shape.k)
        if any(
            size % m for size, m in zip((config.rows, config.columns, config.depth), multiples, strict=True)
        ):
            return f"its subgroups' tiles are not made of {shape.m}×{shape.n}×{shape.k} matrices"
        if config.double_buffer and piece.dtype == FLOAT32:
            return "split sums leave through the tiles' memory, which a second buffer would keep busy"
        threads = config.subgroups_m * config.subgroups_n * shape.lanes
        return why_over_limits(threads, Arrangement(piece, config, shape).shared_bytes, device)

    def piece_us(self, piece: Gemm, config: MatrixTiling, device: Device) -> float:
        shape, is_split = _shape(piece, device), piece.dtype == FLOAT32
        threads = config.subgroups_m * config.subgroups_n * shape.lanes
        outputs = config.rows * config.columns / threads
        loaded = (config.rows + config.columns) * config.depth * piece.dtype.size
        weight_halves = 2 if piece.b.blocks else 1
        sides = config.rows / config.subgroups_m + weight_halves * config.columns / config.subgroups_n
        read_words = sides * config.depth * piece.dtype.size / shape.lanes / 4
        tiles = ceil_div(piece.m, config.rows) * ceil_div(piece.n, config.columns) * piece.batches
        work = cost.Work(
            rates=_rates(piece),
            groups=tiles * config.split_k,
            threads=threads,
            steps=ceil_div(ceil_div(piece.k, config.split_k), config.depth),
            step=cost.Step(
                outputs * config.depth,
                loaded / threads / 4,
                loaded / threads / 16,
                read_words / 4,
                read_words,
            ),
            outputs=outputs,
            exchanged=0,
            registers=int(outputs * (1 + is_split) + loaded / threads / 4 + 56),
            shared_bytes=Arrangement(piece, config, shape).shared_bytes,
            loaded_bytes=loaded,
            prefetches=True,
            double_buffer=config.double_buffer,
        )
        splitting_us = cost.splitting_us(piece, device) if is_split else 0
        return cost.product_us(piece, work, config.split_k, device) + splitting_us

    def piece_workspace(self, piece: Gemm, config: MatrixTiling) -> Mapping[str, int]:
        halves = split_bytes(piece, config.depth) if piece.dtype == FLOAT32 else {}
        return halves | partial_bytes(piece, config.split_k)

    def program(self, piece: Gemm, config: MatrixTiling, device: Device) -> Program:
        return MatrixKernel(
            piece, config, _shape(piece, device), device, heading(self.name, config)
        ).program()

    def tile(self, problem: Gemm, config: MatrixTiling) -> Tile:
        return Tile(config.rows, config.columns, config.split_k)


def _rates(product: Gemm) -> cost.Rates:
    if product.b.blocks:
        return cost.MATRIX_WEIGHTS
    if product.is_integer:
        return cost.MATRIX_INT8
    return cost.MATRIX_SPLIT if product.dtype == FLOAT32 else cost.MATRIX


def _shape(product: Gemm, device: Device) -> MatrixShape:
    shape = matrix_shape(device, integer=product.is_integer)
    assert shape is not None
    return shape
