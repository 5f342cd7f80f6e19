"""How well a kernel's tiles fit a product, and the device."""

from dataclasses import replace

from tilewright.kernel.device import Device
from tilewright.kernel.family import Tile
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.problem import Gemm
from tilewright.tuning.results import CaseResult


def with_granularity(row: CaseResult, product: Gemm, tile: Tile, device: Device) -> CaseResult:
    """A wave is one tile for each of the device's units."""
    tiles = tile.count(product)
    return replace(
        row,
        tile_m=tile.columns if row.column_major else tile.rows,
        tile_n=tile.rows if row.column_major else tile.columns,
        tile_useful=tile.useful(product),
        waves=ceil_div(tiles, device.units) if tile.waves else None,
        last_wave_full=((tiles - 1) % device.units + 1) / device.units if tile.waves else None,
    )
