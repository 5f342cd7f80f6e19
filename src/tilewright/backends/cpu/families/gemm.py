"""The families of products. All run the one loop nest; they differ in what is packed, and in their blocks."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tilewright.backends.cpu.codegen.isa import Isa, isa_of
from tilewright.backends.cpu.codegen.types import TYPES
from tilewright.backends.cpu.families.base import (
    CYCLES_PER_US,
    thread_counts,
    why_illegal_threads,
)
from tilewright.backends.cpu.families.cost import estimate_cycles
from tilewright.backends.cpu.families.splits import BUFFER_LIMIT, Shape, splits, vector_steps
from tilewright.backends.cpu.gemm.blocking import program_for
from tilewright.backends.cpu.gemm.oriented import Oriented, oriented
from tilewright.backends.cpu.gemm.parameters import Blocking, Method
from tilewright.backends.cpu.runtime.program import Program
from tilewright.kernel.device import Device
from tilewright.kernel.family import Family, Tile
from tilewright.kernel.sizes import ceil_div, power_of_two, round_up
from tilewright.problem.problem import Gemm

VECTOR_STEPS_PER_THREAD = 6000  # Less work than this does not pay for sharing it.
_INVARIANT_DEPTH = 256
FEW_ROWS = 16


class NestFamily(Family[Gemm, Blocking]):
    method: Method
    widens_float8 = takes_groups = keeps_order = True

    @abstractmethod
    def suits(self, view: Oriented, swap: bool) -> bool:
        """Whether this orientation is worth trying."""

    @abstractmethod
    def tiles(self, view: Oriented) -> Iterable[Shape]: ...

    @abstractmethod
    def blocks(self, view: Oriented, tile: Shape, device: Device) -> Iterable[Shape]:
        """Depths, each with the most columns that a block should have."""

    def isa(self, problem: Gemm, device: Device) -> Isa:
        return isa_of(device)

    def applies(self, problem: Gemm, device: Device) -> bool:
        return any(self._views(problem, self.isa(problem, device)))

    def tile(self, problem: Gemm, config: Blocking) -> Tile:
        return Tile.swapped_if(config.swap, config.tile_rows, config.tile_columns, waves=False)

    def _views(self, problem: Gemm, isa: Isa) -> Iterator[tuple[Oriented, bool]]:
        for swap in (False,) if problem.is_grouped else (False, True):
            view = oriented(problem, isa, swap)
            if self.suits(view, swap) and not (swap and (view.y_order == "panels" or view.x.blocks)):
                yield view, swap

    def configs(self, problem: Gemm, device: Device) -> Iterator[Blocking]:
        for view, swap in self._views(problem, self.isa(problem, device)):
            counts = thread_counts(device, vector_steps(view), VECTOR_STEPS_PER_THREAD)
            is_settled = self.prefetches_always(view) is not None
            pack_x = self._must_pack_x(view) or (
                view.x_order != "depth" and view.m * view.k * view.word_bytes > device.cache_bytes[0]
            )
            found = dict.fromkeys(
                Blocking(*tile, rows, columns, depth, slices, threads, swap, pack_x, prefetch)
                for tile in dict.fromkeys(self.tiles(view))
                for depth, widest in dict.fromkeys(_with_legal_depths(view, self.blocks(view, tile, device)))
                for threads in counts
                for prefetch in self._prefetches(view, device)
                for rows, columns, slices in splits(
                    view, tile, depth, widest, threads, self.method == "packed"
                )
            )
            yield from found
            if found:
                # Variations are tried on the most promising blocking alone, to keep the space small.
                best = min(found, key=lambda config: estimate_cycles(view, self.method, config, device))
                if not is_settled:
                    yield replace(best, prefetch=not best.prefetch)
                yield replace(best, pack_x=not pack_x)

    def prefetches_always(self, view: Oriented) -> bool | None:
        """For a model's weights, which come from memory however small each is. None leaves it open."""
        if self.method == "direct" and view.y_order == "panels":
            return view.math.is_integer  # Floats' runs are so long that the hardware follows them.
        return True if self.method == "dot" and view.coding else None

    def _prefetches(self, view: Oriented, device: Device) -> tuple[bool, ...]:
        if (always := self.prefetches_always(view)) is not None:
            return (always,)
        large = view.gemm.bytes_moved > device.cache_bytes[1] // 2
        # A GEMV's speed turns on its prefetching, and it has few other choices.
        return (True, False) if large and self.method != "packed" and view.m <= 2 else (large,)

    def _must_pack_x(self, view: Oriented) -> bool:
        if view.gemm.is_grouped:  # A tile may reach past the last row.
            return True
        if self.method == "dot":
            is_unlike_y = view.coding is not None or view.x.dtype.size != view.y.dtype.size
            return view.math.is_integer or view.x_order != "depth" or is_unlike_y
        return view.rounds or TYPES[view.x.dtype.name].stored != view.math.word

    def why_illegal(self, problem: Gemm, config: Blocking, device: Device) -> str | None:
        view = oriented(problem, self.isa(problem, device), config.swap)
        sizes = (config.tile_rows, config.tile_columns, config.block_rows, config.block_columns)
        if min(*sizes, config.depth, config.slices) < 1:
            return "every size must be at least 1"
        if config.swap and (view.y_order == "panels" or view.x.blocks):
            return "a packed or quantised B cannot change places with A"
        if problem.is_grouped and (config.swap or config.slices > 1):
            return "the groups lie along X's rows, and their K has one slice"
        if problem.is_invariant and (reason := _why_not_invariant(problem, config)):
            return reason
        if problem.scale_depth % config.depth:
            return "a block of K must not reach over two scales"
        if not config.pack_x and self._must_pack_x(view):
            return "X cannot be read in place in this type and layout"
        if reason := self.why_illegal_tile(view, config):
            return reason
        if (needed := self._largest_buffer(view, config)) > BUFFER_LIMIT:
            return f"needs a buffer of {needed} bytes; the limit is {BUFFER_LIMIT}"
        return why_illegal_threads(config.threads, device)

    def why_illegal_tile(self, view: Oriented, config: Blocking) -> str | None:
        isa = view.math.isa
        if self.method == "dot":
            if view.y_order != "depth":
                return "dot products need a Y that is contiguous along K"
            if config.tile_columns > view.lanes:
                return f"a row of dot products must fit in one vector of {view.lanes}"
            sums = config.tile_rows * (2 if view.coding else config.tile_columns)
        else:
            if config.tile_columns % view.lanes:
                return f"a tile's columns must be whole vectors of {view.lanes}"
            if self.method == "direct" and view.y_order == "depth":
                return "a Y that is contiguous along K must be packed, or read by dot products"
            sums = config.tile_rows * config.tile_columns // view.lanes
        if sums > isa.registers - 2:
            return f"needs {sums} registers for sums alone; {isa.name} has {isa.registers}"
        return None

    def _largest_buffer(self, view: Oriented, config: Blocking) -> int:
        rows, depth = min(config.block_rows, view.m), min(config.depth, view.k)
        columns = max(min(config.block_columns, view.n), view.lanes)
        if config.slices > 1:
            sums = view.batches * config.slices * view.m * max(view.n, view.lanes)
        else:
            sums = columns * (rows if view.k > depth else 0 if view.tiles_write else 64)
        packed = max(columns if self.method == "packed" else 0, 64 if config.pack_x else 0)
        return max(sums, packed * depth // view.group) * view.word_bytes

    def estimate_us(self, problem: Gemm, config: Blocking, device: Device) -> float:
        view = oriented(problem, self.isa(problem, device), config.swap)
        return estimate_cycles(view, self.method, config, device) / CYCLES_PER_US

    def program(self, problem: Gemm, config: Blocking, device: Device) -> Program:
        return program_for(problem, self.isa(problem, device), self.method, config)


def _with_legal_depths(view: Oriented, blocks: Iterable[Shape]) -> Iterator[Shape]:
    """A tile's sums are scaled as a whole, so its depth has to divide that of the factors' blocks."""
    most = view.gemm.scale_depth
    for depth, columns in blocks:
        if view.gemm.is_invariant:
            yield _invariant_depth(view.gemm), columns
        else:
            yield (min(power_of_two(max(depth, view.run)), most) if most else depth), columns


def _invariant_depth(problem: Gemm) -> int:
    return min(problem.scale_depth or _INVARIANT_DEPTH, _INVARIANT_DEPTH)


def _why_not_invariant(problem: Gemm, config: Blocking) -> str | None:
    """Each block of K is summed from its start to its end, and the blocks are added in turn."""
    if config.depth != _invariant_depth(problem) or config.slices > 1:
        return f"an invariant product has one slice, in blocks of {_invariant_depth(problem)}"
    return "its two scales would change places" if config.swap and problem.scale_depth else None


def _outer_tiles(view: Oriented, most: int) -> list[Shape]:
    """The register tiles that waste least on this problem's edges."""
    isa, shapes = view.math.isa, [(6, 2), (3, 3), (8, 1)]
    if isa.registers >= 32 and not (view.group > 1 and isa.integer_dot == "plain"):
        shapes = [(6, 4), (8, 3), (12, 2), (12, 1), *[(5, 5)] * (isa.vector_bytes == 64)]
    if view.rounds:  # Each sum has an integer beside it.
        shapes = [(6, 2), (4, 3), (3, 4), (8, 1)] if isa.registers >= 32 else [(3, 2), (2, 2), (4, 1)]
    needed = ceil_div(view.n, view.lanes)

    def loads(shape: Shape) -> float:
        rows, vectors = shape
        return ceil_div(needed, vectors) * view.m + ceil_div(view.m, rows) * needed

    fitting = [shape for shape in shapes if shape[1] <= needed and (shape[1] > 1 or needed == 1)]
    return [(rows, vectors * view.lanes) for rows, vectors in sorted(fitting, key=loads)[:most]]


class Tiled(NestFamily):
    """Blocks of B are packed, and A streams past them."""

    name = "tiled"
    method: Method = "packed"
    dequantises = True

    def suits(self, view: Oriented, swap: bool) -> bool:
        return not swap

    def tiles(self, view: Oriented) -> Iterable[Shape]:
        return _outer_tiles(view, 3)

    def blocks(self, view: Oriented, tile: Shape, device: Device) -> Iterator[Shape]:
        # Half of the level 2 cache is for Y. Some processors share a large one among several cores.
        words = min(device.cache_bytes[1] // 2, 1 << 20) // view.word_bytes
        k = ceil_div(max(view.k, 1), view.group)
        for depth in (128, 256, 512) if view.x_order == "across" else (256, 512, 1024):
            yield min(depth, k) * view.group, words // min(depth, k)
        if (narrow := words // round_up(view.n, tile[1])) > 1024 or k <= 1.3 * narrow:
            depth = k if k <= 1.3 * narrow else narrow
            yield min(depth, 8192) * view.group, round_up(view.n, tile[1])


class SmallM(Tiled):
    """The operands change places: only A is packed, and B is read once, where it lies."""

    name = "small_m"

    def suits(self, view: Oriented, swap: bool) -> bool:
        return swap and view.n <= 2 * view.m


class Small(NestFamily):
    """For problems that stay in the cache, where packing would cost more than it saves."""

    name = "small"
    method = "direct"

    def suits(self, view: Oriented, swap: bool) -> bool:
        small = view.k * view.n * view.y.dtype.size <= 256 << 10
        return small and view.m > 4 and view.y_order in ("across", "panels")

    def tiles(self, view: Oriented) -> Iterable[Shape]:
        return [(rows - view.sums_y, columns) for rows, columns in _outer_tiles(view, 2)]

    def blocks(self, view: Oriented, tile: Shape, device: Device) -> Iterable[Shape]:
        return [(min(max(view.k, 1), 2048), round_up(view.n, tile[1]))]


class Gemv(NestFamily):
    """A few rows against a Y that is read once, in place, a few of its rows at a time."""

    name = "gemv"
    method = "direct"

    def suits(self, view: Oriented, swap: bool) -> bool:
        return view.y_order == "panels" or (view.m <= FEW_ROWS and view.y_order in ("across", "strided"))

    def tiles(self, view: Oriented) -> Iterator[Shape]:
        room = view.math.isa.registers - 2
        for vectors in (8, 4, 2):
            vectors = min(vectors, ceil_div(view.n, view.lanes))
            # Y takes as many registers as a row of sums, and so do the sums of Y's integers.
            rows = min(view.m, room // vectors - 1 - view.sums_y, 12)
            if rows >= min(view.m, 4):
                yield ceil_div(view.m, ceil_div(view.m, rows)), vectors * view.lanes

    def blocks(self, view: Oriented, tile: Shape, device: Device) -> Iterator[Shape]:
        k = max(view.k, 1)
        if view.y_order == "panels" or view.n <= tile[1]:
            depth = min(k, 2048)
            fits = device.cache_bytes[1] // 2 // (depth * view.y.dtype.size)
            yield depth, round_up(view.n, tile[1]) if view.m <= tile[0] else fits
        else:
            for depth in (8, 16, 32):
                yield min(k, depth), device.cache_bytes[1] // 4 // (view.m * view.word_bytes)


class Dot(NestFamily):
    """The GEMV for a Y that is contiguous along K."""

    name = "gemv_dot"
    method = "dot"
    keeps_order = False
    dequantises = True

    def suits(self, view: Oriented, swap: bool) -> bool:
        return view.y_order == "depth" and view.m <= (FEW_ROWS if view.coding else min(FEW_ROWS, view.n))

    def tiles(self, view: Oriented) -> Iterator[Shape]:
        if view.coding:  # Only one column at a time has sums in registers.
            for most in (4, 4 if view.rounds else view.math.isa.registers // 4):
                yield ceil_div(view.m, ceil_div(view.m, most)), min(view.lanes, view.n)
            return
        room = view.math.isa.registers * 3 // 4
        for columns in (8, 6, 4, 3, 2):
            columns = min(columns, view.lanes, view.n)
            rows = min(view.m, room // columns - view.math.is_integer, 8)
            if rows >= min(view.m, 2) and (view.m > 2 or columns not in (3, 6) or columns == view.n):
                yield ceil_div(view.m, ceil_div(view.m, rows)), columns

    def blocks(self, view: Oriented, tile: Shape, device: Device) -> Iterator[Shape]:
        depth = min(max(view.k, 1), 16384 if view.coding else 8192)
        fits = device.cache_bytes[1] // 2 // (depth * view.y.dtype.size)
        yield depth, 4096 if view.m <= tile[0] else fits
        if view.m > 2:  # X then stays in the level 1 cache.
            fits = device.cache_bytes[0] * 2 // 3 // (tile[0] * view.word_bytes) * view.group
            yield min(depth, fits), 4096 if view.m <= tile[0] else 128


FAMILIES = (Tiled(), SmallM(), Small(), Gemv(), Dot())
