"""The families of the matrix units: `tiled` and `small_m`, with another instruction in the tile."""

from collections.abc import Iterable

from tilewright.backends.cpu.codegen.isa import Isa, MatrixUnit, matrix_isas, runs
from tilewright.backends.cpu.families.gemm import Tiled
from tilewright.backends.cpu.families.splits import Shape
from tilewright.backends.cpu.gemm.matrix_tiles import AMX_SIDE
from tilewright.backends.cpu.gemm.oriented import Oriented
from tilewright.backends.cpu.gemm.parameters import Blocking
from tilewright.kernel.device import Device
from tilewright.problem.problem import Gemm


class MatrixFamily(Tiled):
    unit: MatrixUnit
    dequantises = widens_float8 = keeps_order = False

    def _isas(self, problem: Gemm) -> list[Isa]:
        of_a, of_b = matrix_isas(problem.a.dtype), matrix_isas(problem.b.dtype)
        return [isa for isa in of_a if isa in of_b and isa.matrix_unit == self.unit]

    def isa(self, problem: Gemm, device: Device) -> Isa:
        return self._isas(problem)[0]

    def is_proven(self, device: Device) -> bool:
        """Whether its estimates may make it a default. Otherwise it has to win a search."""
        return False

    def applies(self, problem: Gemm, device: Device) -> bool:
        return any(runs(device, isa) for isa in self._isas(problem)) and super().applies(problem, device)

    def suits(self, view: Oriented, swap: bool) -> bool:
        return not swap or view.n <= 2 * view.m


class Pairs(MatrixFamily):
    name = "bf16_pairs"
    unit = "vdpbf16ps"

    def is_proven(self, device: Device) -> bool:
        """Intel's processors take as long over the instruction as over two multiply-adds, or longer."""
        return device.architecture.startswith("znver")


class Mmla(MatrixFamily):
    name = "mmla"
    unit = "mmla"

    def tiles(self, view: Oriented) -> Iterable[Shape]:
        """A step holds two vectors of Y for each of the tile's."""
        shapes = [(8, 3), (12, 2)] if view.n > 2 * view.lanes else [(12, 1 + (view.n > view.lanes))]
        return [(rows, vectors * view.lanes) for rows, vectors in shapes]


class Amx(MatrixFamily):
    name = "amx"
    unit = "amx"

    def is_proven(self, device: Device) -> bool:
        return True

    def suits(self, view: Oriented, swap: bool) -> bool:
        """A packed B is read faster where it lies."""
        return view.y_order != "panels" and super().suits(view, swap)

    def prefetches_always(self, view: Oriented) -> bool:
        return True

    def tiles(self, view: Oriented) -> Iterable[Shape]:
        return [(AMX_SIDE << (view.m > AMX_SIDE), AMX_SIDE << (view.n > AMX_SIDE))]

    def why_illegal_tile(self, view: Oriented, config: Blocking) -> str | None:
        if {config.tile_rows, config.tile_columns} <= {AMX_SIDE, 2 * AMX_SIDE}:
            return None
        return f"each side of a tile is {AMX_SIDE} or {2 * AMX_SIDE}"


class OfConstants(MatrixFamily):
    """Reads a packed B where it lies."""

    method = "direct"

    def suits(self, view: Oriented, swap: bool) -> bool:
        return view.y_order == "panels"


class PairsOfConstants(OfConstants, Pairs):
    name = "bf16_pairs_packed"


class AmxOfConstants(OfConstants, Amx):
    name = "amx_packed"


FAMILIES = (Pairs(), Mmla(), Amx(), PairsOfConstants(), AmxOfConstants())
