"""The register-tiled family, and the two narrower ones that the suites' tunables describe."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product as every
from math import gcd
from typing import TypeVar

from tilewright.backends.webgpu.codegen.output import partial_bytes
from tilewright.backends.webgpu.codegen.reading import factors_of
from tilewright.backends.webgpu.codegen.shader import heading
from tilewright.backends.webgpu.codegen.tiled import EDGES, TiledKernel, Tiling
from tilewright.backends.webgpu.codegen.types import TYPES
from tilewright.backends.webgpu.families import cost
from tilewright.backends.webgpu.families.base import WebGpuFamily, why_not_counts, why_over_limits
from tilewright.backends.webgpu.runtime.capabilities import PACKED_DOT
from tilewright.backends.webgpu.runtime.program import Program
from tilewright.kernel.device import Device
from tilewright.kernel.family import ConfigT, Tile
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.dtypes import FLOAT32
from tilewright.problem.problem import Gemm

GemmT = TypeVar("GemmT", bound=Gemm)

_MOST_PRODUCTS_PER_STEP = 16384  # A step is unrolled, and compilers take too long beyond this.

# A thread's tile, then the workgroup's threads along M, N and K.
_LARGE_SHAPES = (
    *((8, 8, 16, 16, 1), (16, 8, 8, 16, 1), (8, 16, 16, 8, 1), (8, 8, 8, 16, 1), (8, 8, 16, 8, 1)),
    *((12, 8, 8, 16, 1), (8, 8, 8, 8, 1), (8, 8, 8, 8, 2), (8, 8, 8, 8, 4), (8, 8, 4, 8, 4)),
    *((12, 12, 16, 8, 1), (8, 12, 16, 8, 1), (8, 4, 8, 16, 1), (8, 4, 4, 8, 4), (8, 4, 2, 8, 8)),
)
_SMALL_SHAPES = (
    *((4, 4, 16, 16, 1), (4, 4, 8, 16, 1), (4, 4, 8, 8, 1), (4, 4, 8, 8, 4), (4, 4, 4, 8, 4)),
    *((4, 4, 4, 4, 8), (4, 4, 2, 8, 8), (2, 2, 8, 8, 1), (2, 2, 8, 8, 4)),
)
# A processor has too few registers for large tiles, and is slow to compile them.
_SOFTWARE_SHAPES = ((2, 4, 8, 8, 1), (2, 2, 8, 8, 1), (2, 2, 4, 4, 2))


def why_tiling_illegal(piece: Gemm, tiling: Tiling, device: Device) -> str | None:
    counts = ("thread_m", "thread_n", "group_m", "group_n", "group_k", "depth", "split_k", "read_width")
    if reason := why_not_counts(**{name: getattr(tiling, name) for name in counts}):
        return reason
    if not {tiling.vector_width, tiling.read_width} <= {1, 2, 4, 8, 16}:
        return "vector_width and read_width are powers of two up to 16"
    if min(tiling.pad_a, tiling.pad_b) < 0 or tiling.edge not in EDGES:
        return f"padding is never negative, and edge is one of {', '.join(EDGES)}"
    if tiling.depth % tiling.group_k:
        return f"a depth of {tiling.depth} cannot be shared among {tiling.group_k} sets of threads"
    if tiling.edge == "none" and (piece.m % tiling.rows or piece.n % tiling.columns):
        return f"has no edge guards, and {tiling.rows}×{tiling.columns} tiles do not divide the result"
    if tiling.thread_m * tiling.thread_n * tiling.depth // tiling.group_k > _MOST_PRODUCTS_PER_STEP:
        return f"unrolls more than {_MOST_PRODUCTS_PER_STEP} products in one step"
    summed = any(factor.has_offset for factor in factors_of(piece))
    return why_over_limits(tiling.threads, tiling.shared_bytes(summed=summed), device)


def tiling_us(piece: Gemm, tiling: Tiling, device: Device) -> float:
    unit = TYPES[piece.dtype].per_register
    outputs, fragments = tiling.thread_m * tiling.thread_n, tiling.thread_m + tiling.thread_n
    emulated_dot = 2.5 if piece.is_integer and PACKED_DOT not in device.features else 1
    reads = tiling.thread_m / tiling.widths[0] + tiling.thread_n / tiling.widths[1]
    share, staged = (
        tiling.depth / tiling.group_k,
        (tiling.rows + tiling.columns) * tiling.depth / tiling.threads,
    )
    tiles = ceil_div(piece.m, tiling.rows) * ceil_div(piece.n, tiling.columns) * piece.batches
    work = cost.Work(
        rates=cost.TILED_INT8 if piece.is_integer else cost.TILED,
        groups=tiles * tiling.split_k,
        threads=tiling.threads,
        steps=ceil_div(ceil_div(piece.k, tiling.split_k), tiling.depth * unit),
        step=cost.Step(
            share * outputs * emulated_dot,
            staged,
            staged / tiling.read_width,
            share * reads,
            share * fragments,
        ),
        outputs=outputs,
        exchanged=outputs * (tiling.group_k - 1),
        registers=int(outputs + 1.5 * fragments + staged * tiling.prefetch_global + 24),
        shared_bytes=tiling.shared_bytes(summed=False),
        loaded_bytes=(tiling.rows + tiling.columns) * tiling.depth * unit * piece.dtype.size,
        prefetches=tiling.prefetch_global,
        double_buffer=tiling.double_buffer,
    )
    return cost.product_us(piece, work, tiling.split_k, device)


def tiling_of_macro_tile(rows: int, columns: int, depth: int) -> Tiling:
    """Threads for a tile that was named without them."""
    thread_m, thread_n = gcd(rows, 4 if rows >= 32 else 2), gcd(columns, 4)
    if rows * columns > 256 * thread_m * thread_n:
        thread_m = gcd(rows, 8)
    if rows * columns > 256 * thread_m * thread_n:
        thread_n = gcd(columns, 8)
    return Tiling(thread_m, thread_n, rows // thread_m, columns // thread_n, depth)


def _read_widths(piece: Gemm, device: Device) -> tuple[int, int]:
    widest = 2 if device.software else TYPES[piece.dtype].widest_read
    pitches = (max(factor.line_stride, factor.k_stride) for factor in factors_of(piece))
    if piece.dtype == FLOAT32 and all(pitch % 4 for pitch in pitches):
        return widest, 1  # Alignment already halves the loads, so half the width would change little.
    return widest, widest // 2


class _TiledFamily(WebGpuFamily[GemmT, ConfigT]):
    @abstractmethod
    def tiling(self, config: ConfigT) -> Tiling: ...

    def why_piece_illegal(self, piece: GemmT, config: ConfigT, device: Device) -> str | None:
        sizes = {} if isinstance(config, Tiling) else vars(config)
        return why_not_counts(**sizes) or why_tiling_illegal(piece, self.tiling(config), device)

    def piece_us(self, piece: GemmT, config: ConfigT, device: Device) -> float:
        return tiling_us(piece, self.tiling(config), device)

    def piece_workspace(self, piece: GemmT, config: ConfigT) -> Mapping[str, int]:
        return partial_bytes(piece, self.tiling(config).split_k)

    def program(self, piece: GemmT, config: ConfigT, device: Device) -> Program:
        return TiledKernel(piece, self.tiling(config), device, heading(self.name, config)).program()

    def tile(self, problem: GemmT, config: ConfigT) -> Tile:
        tiling = self.tiling(config)
        return Tile(tiling.rows, tiling.columns, tiling.split_k)


class Tiled(_TiledFamily[Gemm, Tiling]):
    name = "tiled"
    dequantises = True

    def tiling(self, config: Tiling) -> Tiling:
        return config

    def piece_configs(self, piece: Gemm, device: Device) -> Iterator[Tiling]:
        unit, (a, b) = TYPES[piece.dtype].per_register, factors_of(piece)
        read_widths = _read_widths(piece, device)
        shapes = _SOFTWARE_SHAPES if device.software else _LARGE_SHAPES + _SMALL_SHAPES
        for thread_m, thread_n, group_m, group_n, group_k in shapes:
            rows, columns = thread_m * group_m, thread_n * group_n
            if rows >= max(2 * piece.m, 32) or columns >= max(2 * piece.n, 32):
                continue
            tiles = ceil_div(piece.m, rows) * ceil_div(piece.n, columns) * piece.batches
            for share in (2,) if device.software else (8, 16, 32) if group_k == 1 else (4, 8, 16):
                depth = share * group_k
                steps = ceil_div(piece.k, depth * unit)
                splits = cost.split_counts(tiles, steps, (device.units, 2 * device.units, 4 * device.units))
                for split_k, double_buffer, read_width in every(splits, (False, True), read_widths):
                    yield Tiling(
                        *(thread_m, thread_n, group_m, group_n, depth, group_k, split_k),
                        read_width=read_width,
                        # A factor along K is stored in columns, which padding spreads over the banks.
                        pad_a=4 * a.along_k,
                        pad_b=4 * b.along_k,
                        double_buffer=double_buffer,
                    )


@dataclass(frozen=True)
class SquareTile:
    tile: int


class Square(_TiledFamily[Gemm, SquareTile]):
    """The textbook kernel: a square workgroup, and one output for each thread."""

    name = "square"

    def tiling(self, config: SquareTile) -> Tiling:
        plain = {"vector_width": 1, "read_width": 1, "prefetch_global": False, "order": 0, "edge": "branch"}
        return Tiling(1, 1, config.tile, config.tile, config.tile, **plain)  # type: ignore[arg-type]

    def applies(self, problem: Gemm, device: Device) -> bool:
        return not problem.is_integer

    def piece_configs(self, piece: Gemm, device: Device) -> Iterator[SquareTile]:
        return map(SquareTile, (4, 8, 16))


@dataclass(frozen=True)
class WordTile:
    tile_m: int
    tile_n: int
    words: int  # Of four int8 along K.


class PackedDot(_TiledFamily[Gemm, WordTile]):
    """int8, sized by its workgroup's tile alone."""

    name = "packed_dot"

    def tiling(self, config: WordTile) -> Tiling:
        return tiling_of_macro_tile(config.tile_m, config.tile_n, config.words)

    def applies(self, problem: Gemm, device: Device) -> bool:
        return problem.is_integer

    def piece_configs(self, piece: Gemm, device: Device) -> Iterator[WordTile]:
        space = ((8,), (16, 32), (2,)) if device.software else ((8, 16, 32), (32, 64, 128), (16, 32))
        return (WordTile(*sizes) for sizes in every(*space))
