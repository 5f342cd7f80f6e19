"""A kernel family is one algorithm with its space of configs. Every method is pure."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from operator import gt
from typing import Any, Generic, Self, TypeVar, get_args

from tilewright.kernel.device import Device
from tilewright.kernel.sizes import ceil_div
from tilewright.problem.problem import Gemm, Problem

ProblemT = TypeVar("ProblemT", bound=Problem)
ConfigT = TypeVar("ConfigT")


@dataclass(frozen=True, slots=True)
class Tile:
    """What a kernel computes at once, along a product's m and n."""

    rows: int
    columns: int
    parts: int = 1  # Of K.
    waves: bool = True  # Whether tiles are dealt out to the device's units one by one.
    joined: str | None = None  # row or column, if the last batch axis is laid end to end along that axis.

    @classmethod
    def swapped_if(cls, swap: bool, rows: int, columns: int, parts: int = 1, *, waves: bool = True) -> Self:
        """For a kernel that may compute the transposed product."""
        return cls(columns, rows, parts, waves) if swap else cls(rows, columns, parts, waves)

    def count(self, product: Gemm) -> int:
        """Each part of K counts."""
        batches, m, n = self._extents(product)
        return batches * ceil_div(m, self.rows) * ceil_div(n, self.columns) * self.parts

    def useful(self, product: Gemm) -> float:
        """The share of the tiles' area that lies inside the result."""
        area = self.count(product) // self.parts * self.rows * self.columns
        return product.batches * product.m * product.n / area

    def _extents(self, product: Gemm) -> tuple[int, int, int]:
        down, across = (product.batch[-1] if self.joined == axis else 1 for axis in ("row", "column"))
        return product.batches // (down * across), product.m * down, product.n * across


class Family(ABC, Generic[ProblemT, ConfigT]):
    name: str
    problem_type: type[ProblemT]
    config_type: type[ConfigT]  # A frozen dataclass of ints, bools and strings.
    dequantises = False  # Whether it takes a B that has `blocks`.
    widens_float8 = False
    takes_groups = False
    keeps_order = False  # Whether it takes an invariant product, for which all its legal kernels sum alike.

    def __init_subclass__(cls) -> None:
        """The two types are those that the class statement names, as in `Tiled(Family[Gemm, Tiling])`."""
        super().__init_subclass__()
        if named := get_args(vars(cls).get("__orig_bases__", [None])[0]):
            cls.problem_type, cls.config_type = named

    def takes(self, problem: Problem, device: Device) -> bool:
        if isinstance(problem, Gemm):
            reads_b = self.dequantises and problem.b.blocks
            if problem.a.scale or (problem.b.scale and not reads_b):
                return False
            needed = problem.has_float8, problem.is_grouped, problem.is_invariant
            if any(map(gt, needed, (self.widens_float8, self.takes_groups, self.keeps_order))):
                return False
        return isinstance(problem, self.problem_type) and self.applies(problem, device)

    def applies(self, problem: ProblemT, device: Device) -> bool:
        return True

    @abstractmethod
    def configs(self, problem: ProblemT, device: Device) -> Iterable[ConfigT]:
        """The configs worth considering; illegal ones may be among them."""

    def why_illegal(self, problem: ProblemT, config: ConfigT, device: Device) -> str | None:
        return None

    @abstractmethod
    def estimate_us(self, problem: ProblemT, config: ConfigT, device: Device) -> float:
        """A rough time that ranks configs, across families too. It is never reported as a measurement."""

    @abstractmethod
    def program(self, problem: ProblemT, config: ConfigT, device: Device) -> Any:
        """What the back end runs, as data of its own."""

    def source(self, problem: ProblemT, config: ConfigT, device: Device) -> str:
        return str(self.program(problem, config, device).source(f"{self.name}: {config}"))

    def workspace_bytes(self, problem: ProblemT, config: ConfigT, device: Device) -> int:
        """Memory that a call needs beyond its operands."""
        return int(self.program(problem, config, device).workspace_bytes)

    def tile(self, problem: ProblemT, config: ConfigT) -> Tile | None:
        """Of a family that cuts a product into equal tiles."""
        return None
