"""The command line."""

import io
import sys


def main() -> None:
    from tilewright.cli.commands import app

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # A terminal may lack µ, ×, or a letter of a case's name.
    app(prog_name="tilewright")
