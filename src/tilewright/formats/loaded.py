"""What a reader hands back."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from tilewright.problem.case import Case


@dataclass(frozen=True, slots=True)
class Refused:
    """A valid problem of an input that no back end runs."""

    name: str
    op: str
    dtype: str
    batch: int
    m: int
    n: int
    k: int
    reason: str
    source: str
    preset: None = None
    primary: bool = False
    calls: int | None = None


@dataclass(frozen=True, slots=True)
class Key:
    name: str
    section: str
    kind: Literal["honoured", "no_counterpart", "unknown"]
    nearest: str | None = None  # Of an unknown one.


@dataclass(frozen=True, slots=True)
class Census:
    """What becomes of a space's permutations, whatever the size and the device."""

    label: str
    permutations: int
    distinct: int  # The kernels that are left.
    rejected: Mapping[str, int]  # By reason.
    exact: bool = True  # If not, all but `permutations` come from a sample.

    @property
    def duplicates(self) -> int:
        return self.permutations - self.distinct - sum(self.rejected.values())

    @classmethod
    def total(cls, parts: Sequence["Census"]) -> "Census":
        return cls(
            "in all",
            sum(part.permutations for part in parts),
            sum(part.distinct for part in parts),
            dict(sum((Counter(part.rejected) for part in parts), Counter[str]()).most_common()),
            all(part.exact for part in parts),
        )


@dataclass(frozen=True, slots=True)
class Loaded:
    cases: tuple[Case, ...]
    notices: tuple[str, ...] = ()  # For the user: repairs, renamed cases, and ignored keys not in `keys`.
    ignored_keys: tuple[str, ...] = ()
    refused: tuple[Refused, ...] = ()
    keys: tuple[Key, ...] = ()  # Of a format that sorts every key.
    spaces: tuple[Census, ...] = ()
    sizes_left_out: int = 0  # Where the cases are a sample.
    takes_dtype: bool = False  # The format stores no type, so --dtype gives it.

    @property
    def key_notices(self) -> list[str]:
        notices = [
            f"unknown key {key.name!r} in {key.section}"
            + (f"; did you mean {key.nearest!r}?" * bool(key.nearest))
            for key in self.keys
            if key.kind == "unknown"
        ]
        idle = dict.fromkeys(key.name for key in self.keys if key.kind == "no_counterpart")
        return notices + [f"these keys have no counterpart here: {', '.join(idle)}"] * bool(idle)
