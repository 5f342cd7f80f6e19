"""From a file's bytes to text, whichever editor saved it."""

import codecs
from pathlib import Path

from tilewright.problem.errors import InputError

MAX_FILE_BYTES = 32 * 2**20
# Each line and each value becomes an object, which takes far more memory than its text.
MAX_LINES = MAX_VALUES = 1_500_000

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def read_text(path: Path, *, times_the_limits: int = 1) -> str:
    """The file's text, with every line ending as a line feed."""
    most_bytes, most_lines, most_values = (
        times_the_limits * n for n in (MAX_FILE_BYTES, MAX_LINES, MAX_VALUES)
    )
    try:
        with path.open("rb") as file:
            raw = file.read(most_bytes + 1)
    except FileNotFoundError:
        raise  # The caller knows what else the name might have meant.
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    if len(raw) > most_bytes:
        raise InputError(f"is larger than the limit of {most_bytes // 2**20} MiB")
    text = _decoded(raw).replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise InputError("is not a text file")
    if not text or text.isspace():
        raise InputError("is empty")
    if text.count("\n") > most_lines:
        raise InputError(f"has more than the limit of {most_lines:,} lines; split it into several files")
    if sum(map(text.count, ",[{")) > most_values:
        raise InputError(f"has more than the limit of {most_values:,} values; split it into several files")
    return text


def _decoded(raw: bytes) -> str:
    for encoding in _likely_encodings(raw):
        try:
            return raw.decode(encoding)
        except UnicodeDecodeError:
            continue
    raise InputError("is not text in UTF-8, UTF-16 or Windows-1252")


def _likely_encodings(raw: bytes) -> tuple[str, ...]:
    for mark, encoding in _MARKS:
        if raw.startswith(mark):
            return (encoding,)
    # In UTF-16 with no mark, every other byte of ASCII text is zero.
    head = raw[:256]
    for offset, encoding in ((1, "utf-16-le"), (0, "utf-16-be")):
        if head[offset::2].count(0) > len(head) // 4:
            return (encoding,)
    return ("utf-8", "cp1252")
