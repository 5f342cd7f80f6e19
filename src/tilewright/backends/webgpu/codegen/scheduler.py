"""Which tile, part of K and batch a workgroup takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilewright.backends.webgpu.codegen.shader import Shader
from tilewright.kernel.sizes import ceil_div, round_up
from tilewright.problem.problem import Gemm


@dataclass(frozen=True, slots=True)
class TileScheduler:
    product: Gemm
    rows: int  # Of a tile.
    columns: int
    step: int  # A part of K is a multiple of this.
    parts: int
    order: int = 0  # Tiles are visited in bands this many wide along N, or along M if negative.

    @property
    def groups(self) -> int:
        product = self.product
        return (
            ceil_div(product.m, self.rows) * ceil_div(product.n, self.columns) * self.parts * product.batches
        )

    def write(self, shader: Shader, more_strides: Mapping[str, Sequence[int]] | None = None) -> None:
        """Defines first_row, first_column, k_start, k_end and every operand's base."""
        product = self.product
        down = shader.size("tiles_down", ceil_div(product.m, self.rows))
        across = shader.size("tiles_across", ceil_div(product.n, self.columns))
        shader.size("k", product.k)
        shader.line(f"let tile = group % ({down} * {across});", f"let layer = group / ({down} * {across});")
        if self.order in (0, -1):
            row, column = f"tile / {across}", f"tile % {across}"
        else:
            band, (along, banded) = abs(self.order), (down, across) if self.order > 0 else (across, down)
            shader.line(
                "// Neighbouring tiles share their operands in the cache.",
                f"let band_start = tile / ({band}u * {along}) * {band}u;",
                f"let band_width = min({band}u, {banded} - band_start);",
                f"let in_band = tile - band_start * {along};",
            )
            row, column = "in_band / band_width", "(band_start + in_band % band_width)"
            if self.order < 0:
                row, column = column, row
        shader.line(
            f"let first_row = {row} * {self.rows}u;", f"let first_column = {column} * {self.columns}u;"
        )

        if self.parts == 1:
            shader.line("let batch = layer;", "let k_start = 0u;", "let k_end = p.k;")
        else:
            parts = shader.size("parts", self.parts)
            length = shader.size("part_k", round_up(ceil_div(product.k, self.parts), self.step))
            shader.declare("var<private> first_partial_row: u32;")
            shader.line(
                f"let batch = layer / {parts};",
                f"let k_start = min(layer % {parts} * {length}, p.k);",
                f"let k_end = min(k_start + {length}, p.k);",
                "first_partial_row = layer * p.m;",
            )
        operands = product.operands if self.parts == 1 else product.factor_operands
        strides = {role: x.batch_strides for role, x in operands.items()}
        shader.locate_batch(product.batch, strides | dict(more_strides or {}))
