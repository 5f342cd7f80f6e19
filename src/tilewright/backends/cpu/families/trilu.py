"""The families of Trilu."""

from collections.abc import Iterator
from dataclasses import dataclass

from tilewright.backends.cpu.codegen.isa import isa_of
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.families.base import (
    CYCLES_PER_US,
    sharing_cycles,
    thread_counts,
    why_illegal_threads,
)
from tilewright.backends.cpu.runtime.program import Program, Stage, Word
from tilewright.backends.cpu.trilu.tasks import (
    LONGEST_SHORT_ROW,
    PARAMETERS,
    Elements,
    Pattern,
    Rows,
    ShortRows,
)
from tilewright.kernel.device import Device
from tilewright.kernel.family import Family
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.problem import Trilu

_BYTES_PER_THREAD = 24 << 10  # Less than this does not pay for sharing it.
_TASK_BYTES = 64 << 10
_LARGEST_PATTERN = 16 << 10  # The mask must stay in the level 1 cache.


@dataclass(frozen=True)
class Sweep:
    threads: int
    streams: bool = False


def _size(problem: Trilu) -> int:
    return problem.elements * problem.dtype.size


class TriluFamily(Family[Trilu, Sweep]):
    can_stream = False

    def configs(self, problem: Trilu, device: Device) -> Iterator[Sweep]:
        for threads in thread_counts(device, _size(problem), _BYTES_PER_THREAD):
            yield Sweep(threads)
            if self.can_stream and _size(problem) > device.cache_bytes[1]:
                yield Sweep(threads, streams=True)

    def why_illegal(self, problem: Trilu, config: Sweep, device: Device) -> str | None:
        if config.streams and not self.can_stream:
            return f"{self.name} has no streaming stores"
        return why_illegal_threads(config.threads, device)

    def _time_us(self, cycles: float, config: Sweep) -> float:
        return (cycles / config.threads + sharing_cycles(config.threads)) / CYCLES_PER_US

    def _program(
        self, problem: Trilu, config: Sweep, task: Routine, units: int, span: int, axes: int, scratch: int
    ) -> Program:
        """The first `axes` batch axes are walked by the tasks, each batch being `units` units."""
        size, x, out, batch = problem.dtype.size, problem.x, problem.out, problem.batch[:axes]
        parts = ceil_div(units, span)
        params: dict[str, Word] = {
            **{"rows": problem.rows, "columns": problem.columns, "size": size, "upper": int(problem.upper)},
            **{"x_row": x.row_stride * size, "x_column": x.column_stride * size},
            **{"out_row": out.row_stride * size, "out_column": out.column_stride * size},
            **{"axes": axes, "units": units, "span": ceil_div(units, parts), "parts": parts},
        }
        tasks = parts * problem.batches // (problem.batch[-1] if axes < len(problem.batch) else 1)
        grain = max(1, min(_TASK_BYTES * tasks // _size(problem), tasks // (4 * config.threads)))
        stage = Stage(task, tasks, min(config.threads, tasks), grain)
        strides = {"a": x.batch_strides[:axes], "out": out.batch_strides[:axes]}
        operands = {name: [stride * size for stride in of] for name, of in strides.items()}
        return Program((stage,), PARAMETERS, params, dict(operands), batch, scratch)

    def _by_rows(self, problem: Trilu, config: Sweep, task: Routine, fewest_rows: int) -> Program:
        share = min(_TASK_BYTES * 4, _size(problem) // (2 * config.threads))
        span = max(fewest_rows, share // (problem.columns * problem.dtype.size))
        return self._program(problem, config, task, problem.rows, span, len(problem.batch), 4096)


class TriluRows(TriluFamily):
    name = "trilu_rows"
    can_stream = True

    def applies(self, problem: Trilu, device: Device) -> bool:
        return problem.columns == 1 or problem.x.column_stride == problem.out.column_stride == 1

    def estimate_us(self, problem: Trilu, config: Sweep, device: Device) -> float:
        cached = 2 * _size(problem) <= device.cache_bytes[2]
        per_byte = 0.07 if config.streams else 0.04 if cached else 0.1
        overheads = problem.batches * (60 + problem.rows * (80 if config.streams else 35))
        return self._time_us(_size(problem) * per_byte + overheads, config)

    def program(self, problem: Trilu, config: Sweep, device: Device) -> Program:
        return self._by_rows(problem, config, Rows(isa_of(device), config.streams), 1)


class TriluShortRows(TriluFamily):
    name = "trilu_short_rows"

    def applies(self, problem: Trilu, device: Device) -> bool:
        short = isa_of(device).vector_bytes <= problem.columns * problem.dtype.size <= LONGEST_SHORT_ROW
        return short and problem.x.column_stride == problem.out.column_stride == 1

    def estimate_us(self, problem: Trilu, config: Sweep, device: Device) -> float:
        cached = 2 * _size(problem) <= device.cache_bytes[2]
        overheads = problem.batches * (60 + problem.rows * 5)
        return self._time_us(_size(problem) * (0.06 if cached else 0.14) + overheads, config)

    def program(self, problem: Trilu, config: Sweep, device: Device) -> Program:
        return self._by_rows(problem, config, ShortRows(isa_of(device)), 1)


class TriluPattern(TriluFamily):
    name = "trilu_pattern"

    def applies(self, problem: Trilu, device: Device) -> bool:
        rows, columns = problem.rows, problem.columns
        dense = (rows * columns, columns if rows > 1 else 0, int(columns > 1))
        return (
            bool(problem.batch)
            and problem.x.strides[-3:] == problem.out.strides[-3:] == dense
            and rows * columns * problem.dtype.size <= _LARGEST_PATTERN
        )

    def estimate_us(self, problem: Trilu, config: Sweep, device: Device) -> float:
        cached = 2 * _size(problem) <= device.cache_bytes[2]
        return self._time_us(_size(problem) * (0.055 if cached else 0.13) + 20 * problem.rows + 200, config)

    def program(self, problem: Trilu, config: Sweep, device: Device) -> Program:
        run = problem.batch[-1] * problem.rows * problem.columns * problem.dtype.size
        task, axes = Pattern(isa_of(device)), len(problem.batch) - 1
        return self._program(problem, config, task, run, _TASK_BYTES, axes, _LARGEST_PATTERN + 4096)


class TriluElements(TriluFamily):
    name = "trilu_elements"

    def applies(self, problem: Trilu, device: Device) -> bool:
        return problem.columns < 8 or not problem.x.column_stride == problem.out.column_stride == 1

    def estimate_us(self, problem: Trilu, config: Sweep, device: Device) -> float:
        return self._time_us(problem.batches * (60 + problem.rows * (12 + 2 * problem.columns)), config)

    def program(self, problem: Trilu, config: Sweep, device: Device) -> Program:
        return self._by_rows(problem, config, Elements(isa_of(device), problem.dtype.size), 64)


FAMILIES = (TriluRows(), TriluShortRows(), TriluPattern(), TriluElements())
