"""Generate, check, tune and call kernels for Gemm, MatMul, MatMulInteger and Trilu."""

from importlib import import_module
from typing import TYPE_CHECKING

from tilewright.problem.errors import InputError, LibraryError, TilewrightError, UnsupportedError

if TYPE_CHECKING:
    from tilewright.api import *  # noqa: F403

__version__ = "0.1.0"

__all__ = [  # noqa: F405, RUF100
    "CaseResult",
    "InputError",
    "LibraryError",
    "NBits",
    "Packed",
    "RunResult",
    "Scaled",
    "TilewrightError",
    "UnsupportedError",
    "bench",
    "gemm",
    "grouped_matmul",
    "matmul",
    "matmul_integer",
    "pack",
    "quantize",
    "trilu",
    "tune",
]


def __getattr__(name: str) -> object:
    # The functions bring NumPy with them, which `tilewright --help` should not wait for.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(import_module("tilewright.api"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
