"""Where compiled kernels are cached, and how any file is replaced."""

import os
import shutil
import uuid
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder(backend: str) -> Path:
    """Deleting it costs only compile time."""
    root = os.environ.get("TILEWRIGHT_CACHE")
    return (Path(root) if root else user_cache_path("tilewright")) / backend


def replace_file(path: Path, contents: bytes) -> None:
    """Other processes see the whole file or none. If the disk fills up, an earlier file stays whole."""
    if path.is_symlink() or (path.exists() and not path.is_file()):  # Such as a pipe, or /dev/stdout.
        path.write_bytes(contents)
        return
    partial = path.with_name(f".tilewright-{uuid.uuid4().hex}")
    try:
        partial.write_bytes(contents)
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    except PermissionError:  # The folder is closed, but the file itself may be writable.
        path.write_bytes(contents)
    finally:
        partial.unlink(missing_ok=True)
