"""A table with columns M, N and K, as a spreadsheet saves it or a person types it."""

import csv
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from operator import itemgetter

from tilewright.formats.fields import as_finite
from tilewright.formats.shape_lists.call import (
    Call,
    Matrix,
    Shape,
    as_size,
    blas_call,
    is_transposed,
    type_named,
)
from tilewright.formats.shape_lists.tally import REMEMBERED, Counts, Tally
from tilewright.problem.errors import InputError, at

_COLUMNS = {
    spelling: name
    for name, spellings in {
        **{name: f"size{name} {name}size dim{name} {name}dim gemm{name}" for name in "mnk"},
        "batch": "b bs batches batchcount batchsize",
        "type": "dtype datatype precision atype intype inputtype indtype",
        "btype": "",
        "outtype": "outdtype outputtype outputdtype ctype",
        "transa": "transposea atransposed at ta opa",
        "transb": "transposeb btransposed bt tb opb",
        "layout": "trans transpose transposes",
        "count": "counts calls callcount numcalls ncalls repeats occurrences frequency",
        "name": "label layer",
        "bias": "hasbias biasvector",
        **dict.fromkeys(("lda", "ldb", "ldc", "alpha", "beta"), ""),
    }.items()
    for spelling in (name, *spellings.split())
}
_FLAGS = dict.fromkeys(("1", "true", "yes", "y", "t", "c", "x"), True)
_FLAGS |= dict.fromkeys(("0", "false", "no", "n", "f", "none", "-"), False)
_HEADER_LINES, _LONGEST_HEADER = 200, 20_000
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.'\u2019_\s])(?:\d{2,3}\1)*\d{3}(?=$|(?!\1)[.,]0+$)")
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|average|mean):? *", re.IGNORECASE)
_THREE_ZEROS = re.compile(r"\d{1,3}[.,]000")


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    titles: list[str]

    @property
    def names(self) -> list[str | None]:
        """Units and remarks in brackets are not part of a name."""
        return [_COLUMNS.get(re.sub(r"[(\[].*|[\W_]", "", title.lower())) for title in self.titles]

    @property
    def has_sizes(self) -> bool:
        return {"m", "n", "k"} <= set(self.names)


def header_in(text: str) -> Header | None:
    for number, line in enumerate(text.split("\n", _HEADER_LINES)[:_HEADER_LINES], 1):
        if len(line) > _LONGEST_HEADER or not set("mnk") <= set(line.lower()):
            continue
        for separator in ",;\t| ":
            header = Header(number, separator, list(map(_bare, next(_rows([line], separator))[1])))
            # A sentence that mentions the three is no header.
            is_prose = separator == " " and 2 * header.names.count(None) > len(header.names)
            if header.has_sizes and not is_prose:
                return header
    return None


def read_table(lines: Iterable[str], first: Header, tally: Tally, usual_types: Sequence[str]) -> None:
    rows = _rows(islice(lines, first.line, None), first.separator, first.line)
    header: Header | None = first
    while header:
        header = _read_rows(rows, header, tally, usual_types)


def _read_rows(
    rows: Iterator[tuple[int, list[str]]], header: Header, tally: Tally, usual_types: Sequence[str]
) -> Header | None:
    """Up to a header with other columns, which is returned."""
    names = header.names
    for name in ("m", "n", "k", "batch", "count"):
        if names.count(name) > 1:
            titles = [title for title, own in zip(header.titles, names, strict=True) if own == name]
            raise InputError(f"line {header.line}: the columns {titles} both give {name}; keep one")
    if ignored := [title for title, name in zip(header.titles, names, strict=True) if title and not name]:
        tally.ignored_columns |= dict.fromkeys(ignored)
    used = {name: place for place, name in reversed([*enumerate(names)]) if name}

    @lru_cache(REMEMBERED)
    def parsed(*cells: str) -> tuple[Counts, int] | None:
        row = {name: text for name, cell in zip(used, cells, strict=True) if (text := _bare(cell))}
        if not any(re.search(r"\d", row.get(name, "")) for name in "mnk"):
            return None
        sizes = _sizes(row, header.separator)
        return tally.counts_of(_call(row, sizes, usual_types)), sizes.get("count", 1)

    padding, pick = [""] * len(names), itemgetter(*used.values())
    for number, cells in rows:
        if not any(map(str.isdigit, cells)):
            later = Header(number, header.separator, list(map(_bare, cells)))
            if later.has_sizes and later.names != names:
                return later
        try:
            if not cells or cells[0].startswith("# "):
                continue
            if any(map(_TOTAL.fullmatch, cells[:2])):
                raise InputError("it is a total")
            if "".join(cells[len(names) :]).strip():
                raise InputError("it has more cells than the header; put a number with a comma in quotes")
            if found := parsed(*pick(cells + padding)):
                found[0][None] += found[1]
        except InputError as error:
            tally.fault(f"line {number}", error)
    return None


def _rows(lines: Iterable[str], separator: str, before: int = 0) -> Iterator[tuple[int, list[str]]]:
    """With the number of the line that each starts on."""
    tidy = (f"{line.strip() if separator == ' ' else line}\n" for line in lines)
    reader, start = csv.reader(tidy, delimiter=separator, skipinitialspace=True), before + 1
    try:
        for cells in reader:
            end = before + reader.line_num
            if end > start and re.search(
                rf"\d{re.escape(separator)}\d+{re.escape(separator)}", "\n".join(cells)
            ):
                raise csv.Error("a quote is not closed, so it takes in the next rows")
            yield start, cells
            start = end + 1
    except csv.Error as error:
        raise InputError(f"line {start}: {error}") from None


def _bare(cell: str) -> str:
    """With plain spaces and digits, and without the marks that make a cell text or bold."""
    plain = re.sub(r"\d", lambda digit: str(int(digit[0])), " ".join(cell.split()))
    return plain.strip("'=\"“”*`\ufeff")


def _sizes(row: dict[str, str], separator: str) -> dict[str, int]:
    """Sizes are whole, so 4.096 has a thousands separator. 4.000 may have three decimals instead."""
    sizes, has_decimals = {}, all(re.search(r"[.,]000$", row.get(name, "")) for name in "mnk")
    for name in ("m", "n", "k", "batch", "count", "lda", "ldb", "ldc"):
        if (cell := row.get(name)) is None:
            if name in "mnk":
                raise InputError(f"{name} is missing")
            continue
        with at(name):
            if _THREE_ZEROS.fullmatch(cell) and ("." in cell if separator == "," else has_decimals):
                raise InputError(f"{cell} may be {cell[:-4]} or {cell[:-4]}000; save it with digits alone")
            grouped = _GROUPED.match(cell)
            sizes[name] = as_size(re.sub(r"\D", "", grouped[0]) if grouped else cell.replace(",", "."))
    return sizes


def _call(row: dict[str, str], sizes: dict[str, int], usual_types: Sequence[str]) -> Call:
    def flag(name: str) -> bool:
        if (value := _FLAGS.get(re.sub(r"[.,]0+$", "", row[name].lower()))) is None:
            raise InputError(f"{name}: expected yes, no, 1, 0, T or N, found {row[name]!r}")
        return value

    def factor(name: str, usual: str) -> float:
        with at(name):
            return float(as_finite(row.get(name, usual).replace(",", ".")))

    if len(layout := row.get("layout", "nn")) != 2:
        raise InputError(f"layout: expected NN, NT, TN or TT, found {layout!r}")
    transposes = [
        flag(name) if name in row else is_transposed(letter)
        for name, letter in zip(("transa", "transb"), layout, strict=True)
    ]
    type = row.get("type", "").lower()
    pair = re.fullmatch("([usi]8)([usi]8)", type)
    a_type, b_type = pair.groups() if pair else (type, type) if type else usual_types[:2]
    out_type = row.get("outtype", "int32" if type_named(a_type) in ("int8", "uint8") else a_type)
    leading = [sizes.get(name, 0) for name in ("lda", "ldb", "ldc")]
    m, n, k = (sizes[name] for name in "mnk")
    by_column = _padding(leading, transposes, (m, k), (k, n), m) < _padding(
        leading, transposes, (k, m), (n, k), n
    )
    a, b, out = (
        Matrix(*stored, column_major=by_column)
        for stored in zip(
            (a_type, row.get("btype", b_type), out_type), (*transposes, False), leading, strict=True
        )
    )
    return blas_call(
        *((sizes.get("batch", 1), m, n, k), a, b, out),
        alpha=factor("alpha", "1"),
        beta=factor("beta", "0"),
        bias=out_type if "bias" in row and flag("bias") else None,
        tf32=type == "tf32",
        label=row.get("name", ""),
    )


def _padding(leading: list[int], transposes: list[bool], a: Shape, b: Shape, out: int) -> float:
    """A table does not say whether it is by row or by column, but its leading dimensions fit one better."""
    least = (a[transposes[0]], b[transposes[1]], out)
    return sum(own - fit if own >= fit else math.inf for own, fit in zip(leading, least, strict=True) if own)
