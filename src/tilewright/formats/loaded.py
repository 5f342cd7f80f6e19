"""What a reader hands back."""

from dataclasses import dataclass

from tilewright.problem.case import Case


@dataclass(frozen=True, slots=True)
class Loaded:
    cases: tuple[Case, ...]
    notices: tuple[str, ...] = ()  # For the user: repairs, renamed cases, and each ignored key.
    ignored_keys: tuple[str, ...] = ()
