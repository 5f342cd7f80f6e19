"""The disk cache of generated and compiled kernels. Deleting it costs only compile time."""

import os
import tempfile
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder(backend: str) -> Path:
    root = os.environ.get("TILEWRIGHT_CACHE")
    return (Path(root) if root else user_cache_path("tilewright")) / backend


def write_atomically(path: Path, contents: bytes) -> None:
    """Other processes see the whole file or none of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
        partial.write(contents)
    Path(partial.name).replace(path)
