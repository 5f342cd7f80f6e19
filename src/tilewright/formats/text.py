"""From a file's bytes to text, whichever editor saved it."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from tilewright.problem.errors import InputError

MAX_FILE_BYTES = 32 * 2**20
# Each line and each value becomes an object, which takes far more memory than its text.
MAX_LINES = MAX_VALUES = 1_500_000

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_BLOCK_BYTES = 2**20
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # Of .xlsx and .ods, and of .xls.


class TextFile:
    """An open file, which may be a pipe. Every line ending comes out as a line feed."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._start = file.read(_BLOCK_BYTES)
        self._has_read_on = False

    @cached_property
    def head(self) -> str:
        """Enough to tell its format by."""
        return self._decoder().decode(self._start)

    def blocks(self) -> Iterator[str]:
        """Whole lines, in constant memory. A program's output may hold any bytes, so none is an error."""
        decoder, raw, rest = self._decoder(), self._start, ""
        while raw:
            lines, end, rest = (rest[-_BLOCK_BYTES:] + decoder.decode(raw)).rpartition("\n")
            if end:
                yield lines + end
            raw = self._file.read(_BLOCK_BYTES)
            self._has_read_on |= bool(raw)
        if rest:
            yield rest + "\n"

    def whole(self, times_the_limits: int = 1) -> str:
        most_bytes, most_lines = times_the_limits * MAX_FILE_BYTES, times_the_limits * MAX_LINES
        most_values = times_the_limits * MAX_VALUES
        if self._start.startswith(_WORKBOOK_MARKS):
            raise InputError("is not a text file; if it is a workbook, save its sheet as CSV")
        if self._has_read_on or self._file.seekable():
            self._file.seek(0)
            raw = self._file.read(most_bytes + 1)
        else:
            raw = self._start + self._file.read(most_bytes + 1 - len(self._start))
        if len(raw) > most_bytes:
            raise InputError(f"is larger than the limit of {most_bytes // 2**20} MiB")
        text = decoded(raw).replace("\r\n", "\n").replace("\r", "\n")
        if "\0" in text:
            raise InputError("is not a text file")
        if not text or text.isspace():
            raise InputError("is empty")
        if text.count("\n") > most_lines:
            raise InputError(f"has more than the limit of {most_lines:,} lines; split it into several files")
        if sum(map(text.count, ",[{")) > most_values:
            raise InputError(
                f"has more than the limit of {most_values:,} values; split it into several files"
            )
        return text

    def _decoder(self) -> io.IncrementalNewlineDecoder:
        return io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(self._encoding)("replace"), True)

    @cached_property
    def _encoding(self) -> str:
        return _encoding_of(self._start)


@contextmanager
def opened(path: Path) -> Iterator[TextFile]:
    try:
        with path.open("rb") as file:
            yield TextFile(file)
    except FileNotFoundError:
        raise  # The caller knows what else the name might have meant.
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}") from None


def read_text(path: Path, *, times_the_limits: int = 1) -> str:
    with opened(path) as file:
        return file.whole(times_the_limits)


def decoded(raw: bytes) -> str:
    try:
        return raw.decode(_encoding_of(raw))
    except UnicodeDecodeError:
        raise InputError("is not text in UTF-8, UTF-16 or Windows-1252") from None


def _encoding_of(raw: bytes) -> str:
    import chardet  # It takes longer to load than the rest of this package's readers.

    return chardet.detect(raw, include_encodings=_ENCODINGS, max_bytes=len(raw) + 1)["encoding"] or "utf-8"
