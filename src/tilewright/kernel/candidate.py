"""A kernel's name: its family and config, in a form that can be stored and sent between processes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

Setting = int | bool | str


def settings_of(config: Any) -> dict[str, Setting]:
    """A keyword-only field came after a release. At its default it is left out, so stored names match."""
    known = config.__dataclass_fields__
    return {
        name: x for name, x in vars(config).items() if not known[name].kw_only or x != known[name].default
    }


@dataclass(frozen=True, slots=True)
class Candidate:
    family: str
    settings: tuple[tuple[str, Setting], ...]  # Sorted by name.

    @classmethod
    def of(cls, family: str, config: Mapping[str, Setting]) -> Self:
        return cls(family, tuple(sorted(config.items())))

    @property
    def config(self) -> dict[str, Setting]:
        return dict(self.settings)

    def __str__(self) -> str:
        return " ".join([self.family, *(f"{name}={value}" for name, value in self.settings)])
