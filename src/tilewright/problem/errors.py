"""The errors that Tilewright raises on purpose. Their messages are written for the user."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec


class TilewrightError(Exception):
    """Base of every error that is reported without a traceback."""


class InputError(TilewrightError, ValueError):
    """A file, an option or an argument is malformed, or its parts disagree."""


class UnsupportedError(TilewrightError):
    """The input is valid, but this back end or machine cannot run it."""


class LibraryError(TilewrightError):
    """The kernel library cannot be read or written."""


@contextmanager
def at(place: object) -> Iterator[None]:
    """An InputError from inside starts with this place."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def require(purpose: str, extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        needs = " and ".join(missing)
        raise UnsupportedError(f"{purpose} needs {needs}: in a clone, run pip install '.[{extra}]'")
