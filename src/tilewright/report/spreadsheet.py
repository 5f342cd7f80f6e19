"""A result as CSV: one row for each case, with the JSON's field names."""

import csv
import io
import unicodedata

from tilewright.kernel.candidate import Candidate
from tilewright.report.layout import printable
from tilewright.report.saved import SavedRun
from tilewright.report.summary import speedup

_FIELDS = (
    *("name", "op", "dtype", "batch", "m", "n", "k", "precision", "packed", "status", "reason", "kernel"),
    *("trials", "time_us", "spread_us", "default_us", "peer", "peer_us", "peer_spread_us", "peer_caveat"),
    *("flops", "bytes", "error", "fits_cache"),
)
_LAST_FIELDS = ("weights", "block_size", "groups")  # A released column keeps its place.


def as_csv(run: SavedRun) -> str:
    text = io.StringIO()
    text.write(",".join([*_FIELDS, "speed_vs_peer", "config", "backend", "device", *_LAST_FIELDS]) + "\n")
    # With all text in quotes, no other separator can start a cell in the middle of a name.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    for case in run.cases:
        values = [getattr(case, name) for name in _FIELDS]
        values += [speedup(case.time_us, case.peer_us), str(Candidate.of("", case.config)).strip()]
        last = [getattr(case, name) for name in _LAST_FIELDS]
        writer.writerow(map(_cell, [*values, run.device.backend, run.device.name, *last]))
    return text.getvalue().removesuffix("\n")


def _cell(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if unicodedata.normalize("NFKC", text).lstrip().startswith(tuple("=+-@")) else text
