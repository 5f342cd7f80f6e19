"""Plain text in columns. Nothing here reads markup, so a name from a file is only ever text."""

import textwrap
from collections.abc import Sequence

from rich.cells import cell_len

_GAP = "  "


class Row:
    def __init__(self, *cells: str, remark: str | None = None) -> None:
        self.cells, self.remark = cells, remark  # The remark is a sentence under the row.


def printable(text: str) -> str:
    """Control characters as escapes, so that they cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def paragraph(text: str, width: int | None, indent: str = "") -> list[str]:
    text = printable(" ".join(text.split()))
    if width is None:
        return [indent + text]
    return textwrap.wrap(
        text,
        width,
        initial_indent=indent,
        subsequent_indent=indent + _GAP,
        break_long_words=False,
        break_on_hyphens=False,
    )


def table_with_long_last_column(headings: Sequence[str], rows: Sequence[Row], width: int | None) -> list[str]:
    """Where the last column does not fit, each of its cells goes under its row."""
    lines = table(headings, rows, None)
    if width is None or max(map(cell_len, lines)) <= width:
        return lines
    remarks = [Row(*row.cells, remark=row.cells[-1] and f"{headings[-1]}: {row.cells[-1]}") for row in rows]
    return table(headings[:-1], remarks, width)


def table(headings: Sequence[str], rows: Sequence[Row], width: int | None) -> list[str]:
    """A heading that starts with > aligns its column to the right. Empty columns are left out.

    No cell is ever cut. Where `width` is too small, a first cell that does not fit gets a line of its own.
    """
    used = [index for index in range(len(headings)) if any(row.cells[index] for row in rows)]
    everything = [Row(*(heading.lstrip(">") for heading in headings)), *rows]
    grid = [[printable(row.cells[index]) for index in used] for row in everything]
    widths = [max(map(cell_len, column)) for column in zip(*grid, strict=True)]
    if width is not None:
        room = width - sum(widths[1:]) - len(_GAP) * (len(widths) - 1)
        if widths[0] > room:
            widths[0] = max((size for cells in grid if (size := cell_len(cells[0])) <= room), default=0)

    def padded(text: str, column: int) -> str:
        padding = " " * (widths[column] - cell_len(text))
        return padding + text if headings[used[column]].startswith(">") else text + padding

    lines = []
    for row, cells in zip(everything, grid, strict=True):
        if cell_len(cells[0]) > widths[0]:
            lines.append(cells[0])
            cells[0] = ""
        lines.append(_GAP.join(padded(text, column) for column, text in enumerate(cells)).rstrip())
        if row.remark:
            lines += paragraph(row.remark, width, _GAP)
    return lines
