"""Where a JSON document goes."""

from collections.abc import Iterable
from pathlib import Path

from tilewright.problem.errors import InputError


class Destination:
    """A file, or standard output for `-`.

    Make it before the work starts, so that a path that cannot be written does not cost a run. `keep` lists
    files that must not be overwritten.
    """

    def __init__(self, path: str | Path, keep: Iterable[str | Path] = ()) -> None:
        self._path = Path(path)
        self.is_stdout = str(path) == "-"
        if self.is_stdout:
            return
        try:
            if any(self._path.resolve() == Path(other).resolve() for other in keep):
                raise InputError(f"--json {path}: that is an input or the library; choose another path")
            self._probe()
        except OSError as error:
            raise self._unwritable(error) from None

    def write(self, document: str) -> None:
        if self.is_stdout:
            print(document, flush=True)
            return
        try:
            self._path.write_text(document + "\n", encoding="utf-8")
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
        return InputError(f"--json {self._path}: cannot be written: {error.strerror}")
