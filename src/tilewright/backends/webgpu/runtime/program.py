"""A kernel as plain data: its shaders, with all that a host needs to bind and dispatch them."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tilewright.kernel.sizes import ceil_div, round_up
from tilewright.problem.signature import ARGUMENTS

MOST_GROUPS_PER_AXIS = 65535


@dataclass(frozen=True, slots=True)
class Binding:
    buffer: str  # An operand's role, or a name in the program's workspace.
    writable: bool


@dataclass(frozen=True)
class Launch:
    """Binding 0 is a uniform of 32-bit fields: the sizes, then the scalars. The buffers follow it."""

    source: str
    bindings: tuple[Binding, ...]
    sizes: Mapping[str, int]
    scalars: tuple[str, ...]  # Of alpha, beta and diagonal.
    groups: int
    whole_scalars: bool = False  # They are i32, and not f32.

    @property
    def grid(self) -> tuple[int, int]:
        """Folded into rows. The shader skips the few groups that the last row has too many."""
        rows = ceil_div(self.groups, MOST_GROUPS_PER_AXIS)
        return ceil_div(self.groups, rows), rows

    def uniform(self, values: Mapping[str, float]) -> bytes:
        fields = [struct.pack(f"<{len(self.sizes)}I", *self.sizes.values())]
        fields += [_scalar_bytes(values[name], whole=self.whole_scalars) for name in self.scalars]
        packed = b"".join(fields)
        return packed.ljust(round_up(len(packed), 16), b"\0")


@dataclass(frozen=True)
class Program:
    launches: tuple[Launch, ...]
    workspace: Mapping[str, int] = field(default_factory=dict)  # Bytes, by buffer.

    def with_factors_swapped(self) -> "Program":
        """For a program that was generated from the transposed product."""
        roles = {
            (x.follows, x.part): role
            for role, x in ARGUMENTS.items()
            if x.follows != "out" and x.part in (None, "zero_point")
        }
        other = {role: roles["b" if factor == "a" else "a", part] for (factor, part), role in roles.items()}
        launches = (
            replace(x, bindings=tuple(replace(b, buffer=other.get(b.buffer, b.buffer)) for b in x.bindings))
            for x in self.launches
        )
        return Program(tuple(launches), self.workspace)


def _scalar_bytes(value: float, *, whole: bool) -> bytes:
    if whole:
        return struct.pack("<I", int(value) % 2**32)
    try:
        return struct.pack("<f", value)
    except OverflowError:
        return struct.pack("<f", value * float("inf"))
