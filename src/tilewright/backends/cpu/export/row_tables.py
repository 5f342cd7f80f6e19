"""The kernels of a product whose row count is given at run time, as the table that `RunRows` reads."""

from collections.abc import Iterable, Sequence

from tilewright.backends.cpu.backend import CpuBackend
from tilewright.backends.cpu.codegen.isa import Isa
from tilewright.backends.cpu.runtime.row_table import RunRows, Section, reduced_rows
from tilewright.kernel.device import Device
from tilewright.kernel.exporting import Span


def sections_of(backend: CpuBackend, spans: Sequence[Span], device: Device) -> list[Section]:
    return [_section(backend, span, device) for span in spans]


def _section(backend: CpuBackend, span: Span, device: Device) -> Section:
    if len(span.rows) == 1:
        return Section(span.rows, 1, (), {1: backend.program(span.problem, span.candidate, device)})
    resizer = backend.resizer(span.problem, span.candidate, device)
    tile = resizer.tile
    edges = {reduced_rows(rows, tile): resizer.edge_of(rows) for rows in span.rows[: 2 * tile]}
    return Section(span.rows, tile, resizer.growths, {like: resizer.program(x) for like, x in edges.items()})


def runner_of(sections: Iterable[Section], isa: Isa) -> RunRows:
    lengths = (len(program.words()) for section in sections for program in section.programs.values())
    return RunRows(isa, max(lengths, default=1))
