"""Which program computes which output tile."""

from dataclasses import dataclass
from typing import Any

from tilewright.backends.cuda.codegen.factors import Factors
from tilewright.backends.cuda.codegen.program import Argument, Size
from tilewright.backends.cuda.runtime.devices import HOPPER
from tilewright.kernel.device import Device
from tilewright.kernel.sizes import ceil_div, power_of_two

_GRID_AXIS_LIMIT = 65535
# Tiles that run together should form a near square, so that they share the most lines in the L2.
_BAND_HEIGHT = 12


@dataclass(frozen=True, slots=True)
class TileScheduler:
    row_tiles: int
    column_tiles: int
    batches: int
    split: int
    folded: bool  # Tiles are numbered along one axis, in bands; otherwise the grid's axes name the tile.

    @property
    def tiles(self) -> int:
        return self.row_tiles * self.column_tiles * self.batches * self.split

    @property
    def grid(self) -> tuple[int, int, int]:
        if self.folded:
            return (self.tiles, 1, 1)
        return (self.row_tiles, self.column_tiles, self.batches * self.split)

    def repair_grid(self, most: int) -> tuple[tuple[int, int, int], int]:
        """The grid of programs that share out flagged tiles, and how many flags each reads at once."""
        programs = min(self.tiles, most)
        return (programs, 1, 1), max(power_of_two(ceil_div(self.tiles, programs)), 64)

    def arguments(self) -> dict[str, Argument]:
        bands = max(round(self.row_tiles / _BAND_HEIGHT), 1)
        return {
            "row_tiles": Size(self.row_tiles),
            "column_tiles": Size(self.column_tiles),
            "band_height": Size(ceil_div(self.row_tiles, bands)),
            "tiles": Size(self.tiles),
        }


def schedule(
    factors: Factors, rows: int, columns: int, device: Device, *, split: int = 1, looped: bool = False
) -> TileScheduler:
    """`looped` is for kernels whose programs each take several tiles."""
    row_tiles, column_tiles = ceil_div(factors.left.lines, rows), ceil_div(factors.right.lines, columns)
    batches = factors.batches
    if factors.offsets:  # Each group may end in a tile with one row, and so may the rows after the last.
        most = (factors.left.lines + (batches + 1) * (rows - 1)) // rows
        row_tiles, batches = min(most, factors.left.lines), 1
    too_long = max(column_tiles, batches * split) > _GRID_AXIS_LIMIT
    banded = row_tiles > 2 * _BAND_HEIGHT and row_tiles * column_tiles > 4 * device.units
    return TileScheduler(row_tiles, column_tiles, batches, split, looped or too_long or banded)


def tile_settings(
    factors: Factors, scheduler: TileScheduler, rows: int, columns: int, device: Device
) -> dict[str, Any]:
    """What the template of every kernel that writes tiles is given."""
    tile = {"tile_rows": rows, "tile_columns": columns}
    return {"factors": factors, "scheduler": scheduler, **card_settings(device), **tile}


def card_settings(device: Device) -> dict[str, bool]:
    return {"emulated": device.emulated, "converts_float8": HOPPER in device.features and not device.emulated}
