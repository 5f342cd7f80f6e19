"""From a file's bytes to text, whichever editor saved it."""

from pathlib import Path

from tilewright.problem.errors import InputError

MAX_FILE_BYTES = 32 * 2**20
# Each line and each value becomes an object, which takes far more memory than its text.
MAX_LINES = MAX_VALUES = 1_500_000

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def read_text(path: Path, *, times_the_limits: int = 1) -> str:
    """The file's text, with every line ending as a line feed."""
    most_bytes, most_lines = times_the_limits * MAX_FILE_BYTES, times_the_limits * MAX_LINES
    most_values = times_the_limits * MAX_VALUES
    try:
        with path.open("rb") as file:
            raw = file.read(most_bytes + 1)
    except FileNotFoundError:
        raise  # The caller knows what else the name might have meant.
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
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
        raise InputError(f"has more than the limit of {most_values:,} values; split it into several files")
    return text


def decoded(raw: bytes) -> str:
    import chardet  # It takes longer to load than the rest of this package's readers.

    encoding = chardet.detect(raw, include_encodings=_ENCODINGS, max_bytes=len(raw) + 1)["encoding"]
    try:
        return raw.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        raise InputError("is not text in UTF-8, UTF-16 or Windows-1252") from None
