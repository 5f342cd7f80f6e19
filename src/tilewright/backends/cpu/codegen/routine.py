"""Routines: functions that are generated, compiled and cached one by one.

Sizes and strides are read at run time, and routines find each other through pointers. So a new shape or
a new config mostly needs routines that exist already.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from tilewright.backends.cpu.codegen.ir import Function
from tilewright.backends.cpu.codegen.isa import Isa


@dataclass(frozen=True)
class Routine(ABC):
    """Its fields are all that its code depends on."""

    isa: Isa

    @abstractmethod
    def write(self, f: Function) -> None: ...

    @property
    def symbol(self) -> str:
        return f"{type(self).__name__}_{hashlib.sha256(repr(self).encode()).hexdigest()[:12]}"


def module_text(routines: Iterable[Routine]) -> str:
    definitions = [_definition(routine) for routine in routines]
    needs = dict.fromkeys(need for _, own_needs in definitions for need in own_needs)
    return "\n\n".join([*(text for text, _ in definitions), *needs]) + "\n"


@lru_cache(maxsize=512)
def _definition(routine: Routine) -> tuple[str, tuple[str, ...]]:
    function = Function(routine.symbol)
    routine.write(function)
    return f"; {routine}\n{function.text()}", tuple(function.needs)
