"""The Trilu families."""

from collections.abc import Iterator
from itertools import product as every
from math import log2

from tilewright.backends.webgpu.codegen.shader import heading
from tilewright.backends.webgpu.codegen.trilu import Sweep, flat_program, strided_program
from tilewright.backends.webgpu.families import cost
from tilewright.backends.webgpu.families.base import WebGpuFamily, why_not_counts, why_over_limits
from tilewright.backends.webgpu.runtime.program import Program
from tilewright.kernel.device import Device
from tilewright.problem.problem import Trilu

TURNS = (1, 2, 4)
_MOST_TURNS = 16


class _Trilu(WebGpuFamily[Trilu, Sweep]):
    def piece_configs(self, piece: Trilu, device: Device) -> Iterator[Sweep]:
        return (Sweep(*sizes) for sizes in every((64, 128, 256), TURNS))

    def why_piece_illegal(self, piece: Trilu, config: Sweep, device: Device) -> str | None:
        if reason := why_not_counts(**vars(config)):
            return reason
        if config.turns > _MOST_TURNS:
            return f"a thread takes at most {_MOST_TURNS} turns"
        return why_over_limits(config.threads, 0, device)

    def piece_us(self, piece: Trilu, config: Sweep, device: Device) -> float:
        # A workgroup should move enough to pay for its start, yet leave work for every unit.
        size = piece.elements * piece.dtype.size
        ideal = min(max(size / (4 * device.units), 1024), 8192)
        misfit = abs(log2(16 * config.threads * config.turns / ideal)) + config.turns / 10
        return (cost.MACHINE.launch_us + cost.memory_us(1.5 * size, device)) * (1 + misfit / 20)


class TriluFlat(_Trilu):
    name = "trilu_flat"

    def applies(self, problem: Trilu, device: Device) -> bool:
        return all(piece.is_dense for piece in self.distinct_pieces(problem, device))

    def program(self, piece: Trilu, config: Sweep, device: Device) -> Program:
        return flat_program(piece, config, heading(self.name, config))


class TriluStrided(_Trilu):
    name = "trilu_strided"

    def applies(self, problem: Trilu, device: Device) -> bool:
        return not all(piece.is_dense for piece in self.distinct_pieces(problem, device))

    def program(self, piece: Trilu, config: Sweep, device: Device) -> Program:
        return strided_program(piece, config, heading(self.name, config))
