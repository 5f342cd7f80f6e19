"""Where a document goes."""

from collections.abc import Iterable
from pathlib import Path

from tilewright.kernel.files import replace_file
from tilewright.problem.errors import InputError


class Destination:
    """A file, or standard output for `-`.

    Make it before the work starts, so that a path that cannot be written does not cost a run. `keep` lists
    files that must not be overwritten.
    """

    def __init__(self, path: str | Path, keep: Iterable[str | Path] = (), option: str = "--json") -> None:
        self._path, self._option = Path(path), option
        self.is_stdout = str(path) == "-"
        if self.is_stdout:
            return
        try:
            if is_among(self._path, keep):
                raise InputError(f"{option} {path}: that is an input or the library; choose another path")
            self._probe()
        except OSError as error:
            raise self._unwritable(error) from None

    def write(self, document: str) -> None:
        if self.is_stdout:
            print(document, flush=True)
            return
        try:
            replace_file(self._path, f"{document}\n".encode())
        except OSError as error:
            raise self._unwritable(error) from None

    def _probe(self) -> None:
        if self._path.is_fifo():
            return  # Opening and closing a pipe would end its reader.
        existed = self._path.exists()
        self._path.open("a").close()
        if not existed:
            self._path.resolve().unlink()

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(
            f"{self._option} {self._path}: cannot be written: {error.strerror}; choose another path"
        )


def is_among(path: Path, others: Iterable[str | Path]) -> bool:
    return any(path.resolve() == Path(other).resolve() for other in others)
