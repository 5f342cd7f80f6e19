"""The lines of a program's output that tell of a product. Each distinct one is parsed once."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from tilewright.formats.shape_lists import cublaslt, onednn, rocm, tunableop
from tilewright.formats.shape_lists.call import Call
from tilewright.formats.shape_lists.tally import REMEMBERED, Counts, Tally
from tilewright.problem.errors import InputError


class LineFormat(NamedTuple):
    mark: str  # In every such line, and quick to look for.
    find: Callable[[str], str | None]  # The part of a line that is the same in every repeat.
    read: Callable[[str], tuple[Call, int] | None]  # With its count. None is another function.


LINE_FORMATS = (
    *(LineFormat(mark, tunableop.entry_in, tunableop.read_entry) for mark in ("TunableOp_", "_ld_", "_LD_")),
    LineFormat("unable Op ", tunableop.words_in, tunableop.read_entry),
    LineFormat("-bench", rocm.command_in, rocm.read_command),
    LineFormat("atmul]", cublaslt.trace_in, cublaslt.read_trace),
    LineFormat("_verbose,", onednn.execution_in, onednn.read_execution),
    LineFormat("function", rocm.profile_entry_in, rocm.read_profile_entry),
)
_LONGEST_ENTRY = 4000
_COMMENT = re.compile(r"\s*+#(?!\d)")  # With a digit, it is a launcher's prefix.
_COLOUR = re.compile(r"\x1b\[[\d;]*+[A-Za-z]")
_YAML_ITEM = re.compile(r"^- (\w++: .*+(?:\n  \w++: .*+)*+)", re.MULTILINE)
_UNIQ_COUNT = re.compile(r" (?=[ \d]{6} \S) *\d+ ")  # As `uniq -c` writes it.


class Log:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._parsed = lru_cache(REMEMBERED)(self._parse)
        self._next_line = 1
        self._held, self._held_from = "", 0
        self._open_item = ""

    def read(self, block: str) -> None:
        """A block is whole lines."""
        block, self._open_item = self._open_item + _COLOUR.sub("", block), ""
        if "rocblas_function: " in block:
            block = _YAML_ITEM.sub(self._on_one_line, block)
        kinds = [kind for kind in LINE_FORMATS if kind.mark in block or kind.mark in self._held]
        for number, line in self._lines(block) if kinds else ():
            for kind in kinds:
                if kind.mark in line and (entry := kind.find(line)) is not None:
                    self._count(kind, entry[:_LONGEST_ENTRY], line, number)
                    break
        self._next_line += block.count("\n") - bool(self._open_item)

    def _on_one_line(self, item: re.Match[str]) -> str:
        """A profile that a YAML library wrote again has a line for each key."""
        if item.end() + 1 == len(item.string):  # It may go on in the next block.
            self._open_item = f"{item[0]}\n"
            return ""
        return "{" + item[1].replace("\n", ",") + "}" + "\n" * item[1].count("\n")

    def _lines(self, block: str) -> Iterator[tuple[int, str]]:
        """A command goes on after a backslash, and a profile's entry until its brace."""
        for number, line in enumerate(block.removesuffix("\n").split("\n"), self._next_line):
            if self._held:
                number, line, self._held = self._held_from, f"{self._held} {line}", ""
            if line.endswith(("\\", ",")) and len(line) < _LONGEST_ENTRY and _goes_on(line):
                self._held, self._held_from = line.removesuffix("\\"), number
            else:
                yield number, line

    def _count(self, kind: LineFormat, entry: str, line: str, number: int) -> None:
        if _COMMENT.match(line) or (parsed := self._parsed(kind, entry)) is None:
            return
        if isinstance(parsed, str):
            self._tally.fault(f"line {number}", parsed)
        else:
            counts, count = parsed
            counts[kind.read.__name__] += count * int(line[:7]) if _UNIQ_COUNT.match(line) else count

    def _parse(self, kind: LineFormat, entry: str) -> tuple[Counts, int] | str | None:
        try:
            found = kind.read(entry)
        except InputError as error:
            return str(error)
        return found and (self._tally.counts_of(found[0]), found[1])


def _goes_on(line: str) -> bool:
    return "-bench" in line if line.endswith("\\") else "function" in line and "{" in line and "}" not in line
