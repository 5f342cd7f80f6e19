"""How well a kernel's tiles fit a product, and the device."""

from dataclasses import replace

from tilewright.kernel.device import Device
from tilewright.kernel.family import Tile
from tilewright.problem.problem import Product
from tilewright.tuning.results import CaseResult


def with_granularity(row: CaseResult, product: Product, tile: Tile, device: Device) -> CaseResult:
    """A wave is one tile for each of the device's units."""
    m = product.m * (product.batch[-1] if tile.joined == "row" else 1)
    n = product.n * (product.batch[-1] if tile.joined == "column" else 1)
    down, across = -(-m // tile.rows), -(-n // tile.columns)
    tiles = down * across * product.batches // (product.batch[-1] if tile.joined else 1) * tile.parts
    return replace(
        row,
        tile_m=tile.columns if row.column_major else tile.rows,
        tile_n=tile.rows if row.column_major else tile.columns,
        tile_useful=m * n / (down * tile.rows * across * tile.columns),
        waves=-(-tiles // device.units) if tile.waves else None,
        last_wave_full=((tiles - 1) % device.units + 1) / device.units if tile.waves else None,
    )
