"""What the families share: each judges and generates a piece that fits the bindings, and the rest follows."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import cast

from tilewright.backends.webgpu.runtime.pieces import distinct_problems, pieces_of
from tilewright.kernel.device import Device
from tilewright.kernel.family import ConfigT, Family, ProblemT


class WebGpuFamily(Family[ProblemT, ConfigT]):
    @abstractmethod
    def piece_configs(self, piece: ProblemT, device: Device) -> Iterable[ConfigT]: ...

    @abstractmethod
    def why_piece_illegal(self, piece: ProblemT, config: ConfigT, device: Device) -> str | None: ...

    @abstractmethod
    def piece_us(self, piece: ProblemT, config: ConfigT, device: Device) -> float: ...

    def piece_workspace(self, piece: ProblemT, config: ConfigT) -> Mapping[str, int]:
        return {}

    def configs(self, problem: ProblemT, device: Device) -> Iterable[ConfigT]:
        return self.piece_configs(self.distinct_pieces(problem, device)[0], device)

    def why_illegal(self, problem: ProblemT, config: ConfigT, device: Device) -> str | None:
        for piece in self.distinct_pieces(problem, device):
            if (reason := self.why_piece_illegal(piece, config, device)) is not None:
                return reason
            for name, size in self.piece_workspace(piece, config).items():
                if size > device.binding_bytes:
                    return f"needs {size} bytes for {name}; a binding holds {device.binding_bytes}"
        return None

    def estimate_us(self, problem: ProblemT, config: ConfigT, device: Device) -> float:
        largest = self.distinct_pieces(problem, device)[0]
        return len(pieces_of(problem, device.binding_bytes)) * self.piece_us(largest, config, device)

    def source(self, problem: ProblemT, config: ConfigT, device: Device) -> str:
        programs = (self.program(piece, config, device) for piece in self.distinct_pieces(problem, device))
        return "\n".join(dict.fromkeys(launch.source for program in programs for launch in program.launches))

    def workspace_bytes(self, problem: ProblemT, config: ConfigT, device: Device) -> int:
        return sum(self.piece_workspace(self.distinct_pieces(problem, device)[0], config).values())

    def distinct_pieces(self, problem: ProblemT, device: Device) -> tuple[ProblemT, ...]:
        return cast(tuple[ProblemT, ...], distinct_problems(problem, device.binding_bytes))


def why_not_counts(**counts: object) -> str | None:
    for name, count in counts.items():
        if type(count) is not int or count < 1:
            return f"{name} must be a whole number of at least 1, not {count!r}"
    return None


def why_over_limits(threads: int, shared_bytes: int, device: Device) -> str | None:
    if threads > device.group_threads:
        return f"needs {threads} invocations in a workgroup; the limit is {device.group_threads}"
    if shared_bytes > device.shared_bytes:
        return f"needs {shared_bytes} bytes of workgroup memory; the limit is {device.shared_bytes}"
    return None
