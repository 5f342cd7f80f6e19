"""The routines of a product whose sizes come at run time. `free_product.c.jinja` picks among them."""

from dataclasses import dataclass, replace

from tilewright.backends.cpu.codegen.isa import Isa, isa_of, portable_isa
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.families.gemm import VECTOR_STEPS_PER_THREAD
from tilewright.backends.cpu.gemm.nest import Block
from tilewright.backends.cpu.gemm.oriented import oriented
from tilewright.backends.cpu.gemm.packing import PackY
from tilewright.backends.cpu.gemm.parameters import PARAMETERS, Blocking, Order
from tilewright.backends.cpu.gemm.routines import tiles_for
from tilewright.backends.cpu.runtime.program import AXIS, JOB, STAGE, Word
from tilewright.kernel.device import Device
from tilewright.kernel.exporting import FreeProduct
from tilewright.problem.dtypes import FLOAT32
from tilewright.problem.lowering import lower
from tilewright.problem.problem import Gemm
from tilewright.problem.signature import Layout, Signature

_TILE_ROWS = 6
_Y_ORDERS: tuple[Order, ...] = ("depth", "across", "strided")


@dataclass(frozen=True)
class FreeRoutines:
    task: Routine
    packers: list[Routine]  # By `_Y_ORDERS`.
    # By rows less one. The first of each is whole, and the others end in a partial vector.
    tiles: list[list[Word]]

    @property
    def every(self) -> list[Word]:
        return [self.task, *self.packers, *(tile for row in self.tiles for tile in row)]


def _tile_vectors(isa: Isa) -> int:
    return isa.registers // 8


def nest_facts(device: Device) -> dict[str, object]:
    return {
        **{"job": JOB, "stage": STAGE, "parameters": PARAMETERS, "axis": AXIS},
        **{"tile_rows": _TILE_ROWS, "tile_vectors": _tile_vectors(isa_of(device))},
        "packed_bytes": device.cache_bytes[1] // 4,
        "steps_per_thread": VECTOR_STEPS_PER_THREAD,
    }


def routines_of(product: FreeProduct, isa: Isa) -> FreeRoutines:
    square, vectors = Layout.dense(FLOAT32, (2, 2)), _tile_vectors(isa)
    signature = Signature("Gemm", square, square, residual=square if product.adds else None, extended=True)
    problem = lower(signature).problem
    assert isinstance(problem, Gemm)
    view = oriented(problem, isa, False)
    columns = vectors * view.lanes
    config = Blocking(_TILE_ROWS, columns, 1, 1, 1, 1, 1, swap=False, pack_x=False, prefetch=True)
    tiles = [
        [
            tiles_for(replace(view, m=rows, n=n), "packed", config, 1)["tile_corner"]
            for n in (columns, *range(1, columns, view.lanes))
        ]
        for rows in range(1, _TILE_ROWS + 1)
    ]
    packers: list[Routine] = [PackY(isa, "float32", order, vectors, False) for order in _Y_ORDERS]
    return FreeRoutines(Block(portable_isa(isa.machine), False), packers, tiles)
