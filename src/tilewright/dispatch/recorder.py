"""TILEWRIGHT_RECORD=path writes down each form of call that a program makes."""

import os
import warnings
from pathlib import Path

from tilewright.problem.signature import Signature


def is_recording_calls() -> bool:
    return bool(os.environ.get("TILEWRIGHT_RECORD"))


def record(signature: Signature) -> None:
    """A call still runs if it cannot be recorded."""
    named = os.environ.get("TILEWRIGHT_RECORD")
    if not named:
        return
    from tilewright.formats.recording import is_recording, recorded_line

    try:
        # Unbuffered, so that a line is one write, which other processes cannot cut in two.
        with Path(named).expanduser().open("a+b", buffering=0) as file:
            file.seek(0)
            opening = file.read(64).decode(errors="replace")
            if not opening or is_recording(opening):
                file.write(recorded_line(signature).encode())
                return
        trouble = "it holds something else"
    except OSError as error:
        trouble = error.strerror or str(error)
    warnings.warn(
        f"calls are not recorded in TILEWRIGHT_RECORD={named}: {trouble}", RuntimeWarning, stacklevel=2
    )
