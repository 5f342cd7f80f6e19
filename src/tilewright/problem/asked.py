"""The one kernel that an input asks for. It is measured beside those of the search."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class AskedTiling:
    """In terms that no back end owns. None leaves a choice to the back end."""

    rows: int | None = None
    columns: int | None = None
    depth: int | None = None
    threads: int | None = None
    stages: int | None = None
    split: int = 1
    tensor_cores: bool | None = None


@dataclass(frozen=True, slots=True)
class AskedKernel:
    """A kernel of ours, as a saved plan names it."""

    backend: str
    family: str
    settings: tuple[tuple[str, int | bool | str], ...]  # Sorted by name.


Asked = AskedTiling | AskedKernel
