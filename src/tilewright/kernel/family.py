"""A kernel family is one algorithm with its space of configs. Every method is pure."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Generic, TypeVar

from tilewright.kernel.device import Device
from tilewright.problem.problem import Problem

ProblemT = TypeVar("ProblemT", bound=Problem)
ConfigT = TypeVar("ConfigT")


class Family(ABC, Generic[ProblemT, ConfigT]):
    name: str
    problem_type: type[ProblemT]
    config_type: type[ConfigT]  # A frozen dataclass of ints, bools and strings.

    @abstractmethod
    def applies(self, problem: ProblemT, device: Device) -> bool: ...

    @abstractmethod
    def configs(self, problem: ProblemT, device: Device) -> Iterable[ConfigT]:
        """The configs worth considering; illegal ones may be among them."""

    @abstractmethod
    def why_illegal(self, problem: ProblemT, config: ConfigT, device: Device) -> str | None: ...

    @abstractmethod
    def estimate_us(self, problem: ProblemT, config: ConfigT, device: Device) -> float:
        """A rough time that ranks configs, across families too. It is never reported as a measurement."""

    @abstractmethod
    def source(self, problem: ProblemT, config: ConfigT, device: Device) -> str: ...

    def workspace_bytes(self, problem: ProblemT, config: ConfigT, device: Device) -> int:
        """Memory that a call needs beyond its operands."""
        return 0
