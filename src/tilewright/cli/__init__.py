"""The command line."""

import codecs
import io
import sys

_IN_ASCII = {"µ": "u", "×": "x", "±": "+-"}


def main() -> None:
    from tilewright.cli.app import app

    codecs.register_error("tilewright", _spell_in_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="tilewright")
    app(prog_name="tilewright")


def _spell_in_ascii(error: UnicodeError) -> tuple[str, int]:
    """For a terminal that lacks a unit's sign, or a letter of a case's name."""
    assert isinstance(error, UnicodeEncodeError)
    return "".join(_IN_ASCII.get(letter, "?") for letter in error.object[error.start : error.end]), error.end
