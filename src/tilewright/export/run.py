"""One export: choose the format, make every file, and only then write them."""

from collections.abc import Callable, Mapping
from pathlib import Path

from tilewright.export.bench import bench_files
from tilewright.export.request import Request
from tilewright.export.shark import shark_files
from tilewright.export.tensile import tensile_files
from tilewright.formats.spelling import hint
from tilewright.kernel.exporting import MARK
from tilewright.kernel.files import replace_file
from tilewright.problem.errors import InputError
from tilewright.report.destination import is_among

Format = Callable[[Request], Mapping[str, str | bytes]]
_HEAD_BYTES = 200


_FORMATS: dict[str, Format] = {
    "kernels": lambda request: request.backend.export(request),
    "bench": bench_files,
    "tensile": tensile_files,
    "shark": shark_files,
}


def format_named(name: str) -> Format:
    if name not in _FORMATS:
        raise InputError(f"unknown format {name!r}{hint(name, [*_FORMATS, 'onnxruntime'])}")
    return _FORMATS[name]


def export(request: Request, make_files: Format, folder: Path) -> list[Path]:
    """Where there is one file, and `folder` has its suffix, `folder` names that file."""
    made = {name: c.encode() if isinstance(c, str) else c for name, c in make_files(request).items()}
    names_the_file = [Path(name).suffix for name in made] == [folder.suffix] and not folder.is_dir()
    files = {folder if names_the_file else folder / name: contents for name, contents in made.items()}
    try:
        for path, contents in files.items():
            if is_among(path, [*request.inputs, request.library.path]):
                raise InputError(f"{path} is an input or the library; choose another folder")
            if is_marked(contents) and path.is_file() and not is_marked(path.read_bytes()):
                raise InputError(f"{path} is not from an earlier export; move it, or choose another folder")
        for path, contents in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, contents)
    except OSError as error:
        reason = "a file has that name" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"{folder}: cannot be written: {reason}; choose another folder") from None
    return list(files)


def is_marked(contents: bytes) -> bool:
    return MARK.encode() in contents[:_HEAD_BYTES]
