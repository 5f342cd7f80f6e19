"""The passes around a complex product's real one."""

from tilewright.backends.cuda.codegen.program import (
    NARROW_LIMIT,
    Argument,
    Launch,
    Pointer,
    Program,
    Size,
    Value,
    stride,
    strided,
)
from tilewright.kernel.sizes import ceil_div, power_of_two
from tilewright.problem.as_real import Pass
from tilewright.problem.signature import Layout

_WARPS, _ELEMENTS = 4, 512


def pass_program(own: Pass) -> Program:
    *batch, rows, columns = own.extents
    lines, width = own.elements // columns, min(power_of_two(columns), _ELEMENTS)
    height, column_tiles = _ELEMENTS // width, ceil_div(columns, width)
    sizes = {"lines": lines, "rows": rows, "columns": columns, "column_tiles": column_tiles}
    sizes |= {f"batch{axis}_extent": extent for axis, extent in enumerate(batch)}
    arguments: dict[str, Argument] = {name: Size(size) for name, size in sizes.items()}
    arguments |= {name: Value(own.dtype) for x in ("alpha", "beta") for name in (x, f"{x}_imag")}
    for role, cells in own.cells.items():
        *steps, row, column = cells.strides
        arguments |= strided(
            role, Pointer(role, own.dtype, aligned=False), tuple(steps), row=row, column=column
        )
        arguments |= {f"{role}_down": stride(cells.down), f"{role}_across": stride(cells.across)}
    settings = {name: getattr(own, name) for name in ("reads", "writes", "scales")}
    settings |= {"has_bias": bool(own.bias), "height": height, "width": width, "batch_axes": len(batch)}
    spans = (Layout(own.dtype, own.extents, x.strides).span + x.down + x.across for x in own.cells.values())
    grid, wide = (ceil_div(lines, height) * column_tiles, 1, 1), max(lines, *spans) >= NARROW_LIMIT
    return Program((Launch("complex_pass", grid, _WARPS, arguments, settings, wide=wide),))
