"""One candidate's launches for any row count of a range, with no generator running for each."""

from collections.abc import Callable
from typing import NamedTuple

from tilewright.backends.cuda.codegen.program import Program
from tilewright.backends.cuda.codegen.rendering import triton_kernel
from tilewright.backends.cuda.codegen.varying import RowPass, filler
from tilewright.backends.cuda.runtime.kernels import TritonKernel
from tilewright.kernel.device import Device

_REACH = 2048  # Of a pass, in rows on either side of the count that led to it.


class Rendering(NamedTuple):
    """A program whose scalars all come by value."""

    kernels: list[TritonKernel]
    workspace_bytes: int
    values: tuple[str, ...]

    @classmethod
    def of(cls, program: Program, device: Device) -> "Rendering":
        kernels = [triton_kernel(launch, device) for launch in program.launches]
        return cls(kernels, program.workspace_bytes, program.values)


class RowRange:
    def __init__(self, counts: range, program: Callable[[int], Program | None], device: Device) -> None:
        """`program` gives None for a count at which the candidate is illegal."""
        self._counts, self._program, self._device = counts, program, device
        self._passes: list[tuple[RowPass, Callable[[int], Rendering | None]]] = []

    def rendering(self, rows: int) -> Rendering | None:
        for row_pass, fill in self._passes:
            if (place := row_pass.place_of(rows)) is not None:
                return fill(place)
        self._passes.append(self._pass_for(rows))
        return self.rendering(rows)

    def _pass_for(self, rows: int) -> tuple[RowPass, Callable[[int], Rendering | None]]:
        near = range(max(self._counts.start, rows - _REACH), min(self._counts.stop, rows + _REACH))
        row_pass = RowPass(near, rows)
        if (program := self._program(row_pass.rows)) is None:
            return row_pass, lambda place: None
        made = tuple(Rendering.of(program, self._device))
        fill = filler(made) or (lambda place: made)
        return row_pass, lambda place: Rendering(*fill(place))
