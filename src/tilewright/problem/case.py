"""Cases: what every input format becomes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from tilewright.problem.asked import Asked
from tilewright.problem.lowering import Lowered, lower, sizes_text
from tilewright.problem.problem import Problem, Trilu
from tilewright.problem.signature import Layout, Role, Signature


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
    nans: range = range(0)  # Elements that are NaN instead.


@dataclass(frozen=True, slots=True)
class Linspace:
    start: float
    stop: float


@dataclass(frozen=True, slots=True)
class Waves:
    """The mean of a sine and a cosine of the element's index, scaled and then moved."""

    sin_step: float
    cos_step: float
    scale: float = 1.0
    offset: float = 0.0
    seed: int = 0  # Shifts the phase.


@dataclass(frozen=True, slots=True)
class AnyData:
    """Seeded data of both signs: normal for floats, and the whole range for integers."""

    seed: int = 0


Fill = Normal | Uniform | Cycle | Linspace | Waves | AnyData


@dataclass(frozen=True, slots=True)
class Expectation:
    """What an input file asks of the result on the case's own data. It is no judge of a kernel."""

    values: Fill | None  # None stands for the reference's.
    tolerances: tuple[float, float] | None = None  # Absolute and relative. The two add up.


@dataclass(frozen=True, slots=True)
class Metric:
    """The work of one run as the input counts it: FLOPs for `gflops`, bytes for `bandwidth`."""

    kind: Literal["gflops", "bandwidth"]
    amount: float


class Pin(tuple[object, ...]):
    """A tunable's one permitted value. A sweep of one value still lets other kernels compete."""


Settings = tuple[tuple[str, int | bool | str], ...]


class TilingSpace(ABC):
    """The register-tiled kernels that an input describes for one case. They may be far too many to list.

    Each is distinct, and given as the settings of webgpu's `tiled` family, sorted by name.
    """

    @abstractmethod
    def count(self) -> int:
        """An upper bound, or for a huge space an estimate."""

    @abstractmethod
    def every(self) -> Iterator[Settings]: ...

    @abstractmethod
    def some(self, count: int) -> list[Settings]:
        """All of them, or about `count` that are the same in every run."""

    @abstractmethod
    def has(self, settings: Settings) -> bool: ...

    @abstractmethod
    def why_empty(self) -> str: ...

    @abstractmethod
    def spelled(self, settings: Mapping[str, int | bool | str]) -> dict[str, object]:
        """One of them in the input's own words."""


class Origin(ABC):
    """A product of a column-major input, which runs as its transpose. Only its format looks further in."""

    @property
    @abstractmethod
    def sizes(self) -> tuple[int, int, int]:
        """M, N and K as the input names them."""

    @property
    @abstractmethod
    def transposes(self) -> tuple[bool, bool]:
        """Of the input's A and B."""


class Ranged(NamedTuple):
    """The counts that a case stands for, of a product whose rows vary. The case has the most of them."""

    name: str  # Of that product.
    rows: range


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
    origin: Origin | None = None
    tilings: TilingSpace | None = None
    asked: Asked | None = None  # One kernel to measure beside the search's.
    importance: float = 1.0  # The part of the usual trials that its problem deserves.
    calls: int | None = None  # How often a program made this call, where the input tells.
    expectation: Expectation | None = None
    ranged: Ranged | None = None
    entry: int | None = field(default=None, compare=False)  # Its index in the `cases` of a bench.json.

    @cached_property
    def lowered(self) -> Lowered:
        return lower(self.signature)

    def with_rows(self, rows: int) -> "Case":
        """Of a product in which only A, its scales and the residual have rows, as dense matrices."""
        own = self.signature.inputs
        resized: dict[str, Any] = {
            role: Layout.dense(own[role].dtype, (rows, own[role].shape[-1]))
            for role in ("a", "scale_a", "a_block_scale", "residual")
            if role in own and (role == "a" or len(own[role].shape) > 1)
        }
        return replace(self, signature=replace(self.signature, **resized))

    @property
    def pins(self) -> set[str]:
        return {name for name, values in self.tunables.items() if isinstance(values, Pin)}

    @property
    def problem(self) -> Problem:
        return self.lowered.problem

    @property
    def sizes(self) -> str:
        """As the input names them."""
        own = self.lowered
        return sizes_text(own.batch, *(self.origin.sizes if self.origin else (own.m, own.n, own.k)))

    @property
    def near_diagonal(self) -> int:
        """One that keeps the same elements, and that any library's integers can hold."""
        return max(-self.lowered.m, min(self.diagonal, self.lowered.n))

    @property
    def bytes_moved(self) -> int:
        problem = form.complex if (form := self.lowered.as_real) else self.problem
        return problem.bytes_moved_at(self.diagonal) if isinstance(problem, Trilu) else problem.bytes_moved
