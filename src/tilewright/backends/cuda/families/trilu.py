"""Trilu moves bits, so elements are handled as integers of their size. Masked elements are not read."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import log2

from tilewright.backends.cuda.codegen import cost
from tilewright.backends.cuda.codegen.program import (
    NARROW_LIMIT,
    Argument,
    Launch,
    Pointer,
    Program,
    Size,
    Value,
    strided,
)
from tilewright.backends.cuda.families.base import CudaFamily
from tilewright.kernel.device import Device
from tilewright.kernel.sizes import ceil_div, power_of_two
from tilewright.problem.dtypes import INT64, DType, dtype_named
from tilewright.problem.problem import Operand, Trilu
from tilewright.problem.signature import Layout


@dataclass(frozen=True)
class Block:
    warps: int
    per_thread: int  # 16-byte vectors in the flat family, and elements in the strided one.


def _word(problem: Trilu) -> DType:
    return dtype_named(f"int{8 * min(problem.dtype.size, 8)}")


def _memory_us(problem: Trilu) -> float:
    return cost.LAUNCH_US + problem.bytes_moved_at(0) / cost.MEMORY_BYTES_PER_US


def _reciprocal(name: str, divisor: int) -> dict[str, Argument]:
    """x // divisor is (umulhi(x, reciprocal) + x) >> shift, for every x below 2^31."""
    shift = (divisor - 1).bit_length()
    reciprocal = (((1 << shift) - divisor) << 32) // divisor + 1
    as_signed = reciprocal - (reciprocal >> 31 << 32)
    return {name: Size(divisor), f"{name}_reciprocal": Size(as_signed), f"{name}_shift": Size(shift)}


class TriluFlat(CudaFamily[Trilu, Block]):
    """For dense tensors."""

    name = "trilu_flat"

    def applies(self, problem: Trilu, device: Device) -> bool:
        is_dense = problem.is_dense and problem.x.aligned and problem.out.aligned
        return is_dense and problem.dtype.size <= 8 and problem.elements < NARROW_LIMIT

    def configs(self, problem: Trilu, device: Device) -> Iterator[Block]:
        return (Block(warps, per_thread) for warps, per_thread in product((4, 8, 16), (1, 2, 4)))

    def estimate_us(self, problem: Trilu, config: Block, device: Device) -> float:
        # Small tensors want every multiprocessor busy; large ones want several loads per thread in flight.
        vectors_per_unit = problem.elements * problem.dtype.size / 16 / device.units
        best = min(max(vectors_per_unit / 8, 128), 512)
        return _memory_us(problem) * (1 + 0.02 * abs(log2(32 * config.warps * config.per_thread / best)))

    def program(self, problem: Trilu, config: Block, device: Device) -> Program:
        lanes, vectors = 16 // problem.dtype.size, 32 * config.warps * config.per_thread
        arguments = _reciprocal("rows", problem.rows) | _reciprocal("columns", problem.columns)
        arguments |= {"x": Pointer("a", _word(problem)), "out": Pointer("out", _word(problem))}
        arguments |= {"elements": Size(problem.elements), "diagonal": Value(INT64)}
        settings = {
            "upper": problem.upper,
            "lanes": lanes,
            "vectors": vectors,
            "narrow": problem.columns < lanes,
        }
        grid = (ceil_div(problem.elements, vectors * lanes), 1, 1)
        return Program((Launch(self.name, grid, config.warps, arguments, settings),))


class TriluStrided(CudaFamily[Trilu, Block]):
    """For any strides and any size."""

    name = "trilu_strided"

    def configs(self, problem: Trilu, device: Device) -> Iterator[Block]:
        return (Block(4, per_thread) for per_thread in (8, 16))

    def estimate_us(self, problem: Trilu, config: Block, device: Device) -> float:
        rows, columns = self._tile(problem, config)
        return 2 * _memory_us(problem) * max(128 / (rows * columns), 1)

    def program(self, problem: Trilu, config: Block, device: Device) -> Program:
        word, (rows, columns) = _word(problem), self._tile(problem, config)
        words = problem.dtype.size // word.size
        row_tiles, column_tiles = ceil_div(problem.rows, rows), ceil_div(problem.columns, columns)

        def in_words(name: str, operand: Operand) -> dict[str, Argument]:
            *batch, row, column = (words * step for step in operand.strides)
            start = Pointer("a" if name == "x" else name, word, operand.aligned)
            return strided(name, start, tuple(batch), row=row, column=column)

        arguments = in_words("x", problem.x) | in_words("out", problem.out)
        sizes = {"rows": problem.rows, "columns": problem.columns}
        sizes |= {"row_tiles": row_tiles, "column_tiles": column_tiles}
        sizes |= {f"batch{axis}_extent": extent for axis, extent in enumerate(problem.batch)}
        arguments |= {name: Size(size) for name, size in sizes.items()} | {"diagonal": Value(INT64)}
        settings = {
            "upper": problem.upper,
            "tile_rows": rows,
            "tile_columns": columns,
            "words": words,
            "batch_axes": len(problem.batch),
        }
        spans = (Layout(word, problem.extents, operand.strides).span for operand in (problem.x, problem.out))
        grid = (problem.batches * row_tiles * column_tiles, 1, 1)
        wide = words * max(spans) >= NARROW_LIMIT
        return Program((Launch(self.name, grid, config.warps, arguments, settings, wide=wide),))

    @staticmethod
    def _tile(problem: Trilu, config: Block) -> tuple[int, int]:
        area = 32 * config.warps * config.per_thread
        # A transposed view is read along its columns, so its tile has to be tall as well.
        widest = area if problem.x.column_stride <= 1 and problem.out.column_stride <= 1 else 32
        columns = min(power_of_two(problem.columns), widest)
        return min(area // columns, power_of_two(problem.rows)), columns
