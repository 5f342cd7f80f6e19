"""Which packers, tiles and epilogue a product gets."""

from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.gemm.block_scales import BlockScales
from tilewright.backends.cpu.gemm.dequantising import PackQuantised
from tilewright.backends.cpu.gemm.dot_tile import DotTile, QuantisedDotTile
from tilewright.backends.cpu.gemm.epilogue import Finish
from tilewright.backends.cpu.gemm.matrix_tiles import MATRIX_TILES
from tilewright.backends.cpu.gemm.oriented import Oriented
from tilewright.backends.cpu.gemm.packing import PackX, PackY
from tilewright.backends.cpu.gemm.parameters import Access, Addend, Blocking, Epilogue, Method, ZeroPoints
from tilewright.backends.cpu.gemm.rounding import (
    PackLevels,
    RoundedDotTile,
    RoundedOuterTile,
    RoundX,
    runs_gathered,
    wants_unsigned_x,
)
from tilewright.backends.cpu.gemm.tile import Tile
from tilewright.backends.cpu.runtime.program import Word
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.dtypes import FLOAT8, HALF_FLOATS


def _access(stride: int, extent: int) -> Access:
    return "contiguous" if stride == 1 or extent == 1 else "strided" if stride else "constant"


def summed_type(view: Oriented) -> str:
    return f"{'int' if view.math.is_integer else 'float'}{8 * view.word_bytes}"


def _epilogue(view: Oriented, turned: bool = False) -> Epilogue:
    gemm = view.gemm.transposed() if turned else view.gemm
    addends = (
        Addend(role, x.dtype.name, _access(x.column_stride, gemm.n), x.row_stride != 0)
        for role, x in gemm.addends
    )
    return Epilogue(
        summed_type(view),
        gemm.out.dtype.name,
        _access(gemm.out.column_stride, gemm.n),
        gemm.epilogue,
        tuple(addends),
    )


def finish_for(view: Oriented) -> Finish:
    transposes = not view.tiles_write and view.out.row_stride == 1
    return Finish(view.math.isa, _epilogue(view, transposes), transposes)


def _zero_points(view: Oriented) -> ZeroPoints | None:
    if not view.math.is_integer:
        return None
    x, y = view.x.zero_point, view.y.zero_point
    return ZeroPoints(
        view.x.dtype.name,
        None if x is None else "each" if x.row_stride else "scalar",
        None if y is None else _access(y.column_stride, 0),
    )


def packers_for(view: Oriented, method: Method, tile_columns: int) -> tuple[Routine, Routine]:
    """Those of X and of Y."""
    isa, x_dtype, y_dtype, coding = view.math.isa, view.x.dtype.name, view.math.dtype, view.coding
    vectors = tile_columns // view.lanes
    if coding is None:
        y_sums = view.x.zero_point is not None or view.math.flips(x_dtype)
        pack_x = PackX(isa, x_dtype, y_dtype, view.x_order, bool(view.y.zero_point))
        return pack_x, PackY(isa, y_dtype, view.y_order, vectors, y_sums)
    if view.rounds:
        form = (False, runs_gathered(isa, coding)) if method == "dot" else (wants_unsigned_x(isa), 1)
        round_x = RoundX(isa, x_dtype, view.x_order != "depth", coding, *form)
        return round_x, PackLevels(isa, coding, view.y_order, vectors)
    pack_x = PackX(isa, x_dtype, y_dtype, view.x_order, False, coding.per_lane if method == "dot" else 1)
    return pack_x, PackQuantised(isa, coding, view.y_order, vectors)


def tiles_for(view: Oriented, method: Method, config: Blocking, slices: int) -> dict[str, Word]:
    """Edges have tiles of their own, cut down to the rows and vectors that are left."""
    epilogue = _epilogue(view) if slices == 1 and view.tiles_write else None
    y_order, coding = None if method == "packed" else view.y_order, view.coding
    # Once both operands are widened, the narrow floats share the tiles of float32.
    is_widened = view.y.dtype in (*HALF_FLOATS, *FLOAT8) and not y_order and not view.math.in_pairs
    dtype = "float32" if is_widened else view.math.dtype
    x_scale, y_scale = (x.block_scale.dtype.name if x.block_scale else None for x in (view.x, view.y))
    scales = BlockScales(x_scale, y_scale) if view.gemm.scale_depth else None

    def tile(rows: int, columns: int) -> Tile:
        common = (view.math.isa, dtype, rows, y_order, _zero_points(view), epilogue, config.prefetch, scales)
        if method == "dot" and coding:
            return (RoundedDotTile if view.rounds else QuantisedDotTile)(*common, columns, None, coding)
        if method == "dot":
            return DotTile(*common, columns, None if config.pack_x else view.x.dtype.name)
        vectors = ceil_div(columns, view.lanes), 0 if y_order else config.tile_columns // view.lanes
        x_is_strided = not config.pack_x and view.x_order != "depth"
        own = (*vectors, columns % view.lanes != 0, x_is_strided, view.gemm.is_invariant)
        if coding and view.rounds:
            return RoundedOuterTile(*common, *own, coding)
        return MATRIX_TILES[view.math.isa.matrix_unit](*common, *own)

    rows, columns = min(config.tile_rows, view.m), min(config.tile_columns, view.n)
    last_rows, last_columns = view.m % config.tile_rows or rows, view.n % config.tile_columns or columns
    if view.gemm.is_grouped:  # A short strip gets a whole tile, whose further rows are never written out.
        rows = last_rows = config.tile_rows
    return {
        "tile": tile(rows, columns),
        "tile_right": tile(rows, last_columns),
        "tile_bottom": tile(last_rows, columns),
        "tile_corner": tile(last_rows, last_columns),
    }
