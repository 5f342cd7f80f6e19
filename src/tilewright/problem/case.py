"""Cases: what every input format becomes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from tilewright.problem.lowering import Lowered, lower
from tilewright.problem.problem import Problem, Triangle
from tilewright.problem.signature import Role, Signature


@dataclass(frozen=True, slots=True)
class Normal:
    scale: float = 1.0
    mean: float = 0.0
    seed: int = 0


@dataclass(frozen=True, slots=True)
class Uniform:
    """Both bounds are inclusive for integer types."""

    low: float
    high: float
    seed: int = 0
    whole: bool = False  # Whole numbers only, even in a float type.


@dataclass(frozen=True, slots=True)
class Cycle:
    """The values in row-major order, repeated as often as needed. One value is a constant."""

    values: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Linspace:
    start: float
    stop: float


@dataclass(frozen=True, slots=True)
class AnyData:
    """Seeded data of both signs: normal for floats, and the whole range for integers."""

    seed: int = 0


Fill = Normal | Uniform | Cycle | Linspace | AnyData


@dataclass(frozen=True, slots=True)
class Metric:
    """The work of one run as the input counts it: FLOPs for `gflops`, bytes for `bandwidth`."""

    kind: Literal["gflops", "bandwidth"]
    amount: float


class Pin(tuple[object, ...]):
    """A tunable's one permitted value. A sweep of one value still lets other kernels compete."""


@dataclass(frozen=True)
class Case:
    name: str
    signature: Signature
    fills: Mapping[Role, Fill] = field(default_factory=dict)  # An input with no entry gets AnyData.
    alpha: float = 1.0
    beta: float = 1.0
    diagonal: int = 0
    metrics: tuple[Metric, ...] = ()
    preset: str | None = None
    primary: bool = False
    tunables: Mapping[str, tuple[object, ...]] = field(default_factory=dict)  # Sweeps, and pins.
    source: str = ""  # The file or suite, for messages.

    @cached_property
    def lowered(self) -> Lowered:
        return lower(self.signature)

    @property
    def pins(self) -> set[str]:
        return {name for name, values in self.tunables.items() if isinstance(values, Pin)}

    @property
    def problem(self) -> Problem:
        return self.lowered.problem

    @property
    def bytes_moved(self) -> int:
        problem = self.problem
        return problem.bytes_moved_at(self.diagonal) if isinstance(problem, Triangle) else problem.bytes_moved
