"""The folder of an exported model. It changes only at the end, and only where an earlier export wrote."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tilewright.export.onnx.rewriting import MODEL, WEIGHTS
from tilewright.export.run import is_marked
from tilewright.kernel.exporting import MARK
from tilewright.problem.errors import InputError
from tilewright.report.destination import is_among


@contextmanager
def staged(folder: Path, library: str, source: Path) -> Iterator[Path]:
    """A place to work in, inside the folder: a model may not fit among the system's temporary files."""
    is_new = not folder.exists()
    try:
        _refuse_others(folder, library, source)
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".tilewright-", dir=folder) as staging:
            yield Path(staging).absolute()
    except OSError as error:
        reason = "a file has that name" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"{folder}: cannot be written: {reason}; choose another folder") from None
    finally:
        with suppress(OSError):
            if is_new:
                folder.rmdir()  # Only if nothing was delivered.


def _refuse_others(folder: Path, library: str, source: Path) -> None:
    if is_among(folder / MODEL, [source]):
        raise InputError(f"{folder / MODEL} is the input; choose another folder")
    is_ours = False
    with suppress(FileNotFoundError, NotADirectoryError), (folder / MODEL).open("rb") as model:
        is_ours = is_marked(model.read(1024))
    for path in (folder / name for name in (MODEL, WEIGHTS, library)):
        if path.exists() and not (MARK.encode() in path.read_bytes() if path.name == library else is_ours):
            raise InputError(f"{path} is not from an earlier export; move it, or choose another folder")


def deliver(made: Path, folder: Path, library: str) -> list[Path]:
    """By renaming, so a process that has the earlier files open keeps them."""
    (folder / WEIGHTS).unlink(missing_ok=True)
    return [
        (made / name).replace(folder / name) for name in (MODEL, WEIGHTS, library) if (made / name).exists()
    ]
