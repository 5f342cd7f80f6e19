"""benchdnn's batch files and command lines. An option holds for every later shape, until `--reset`."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from tilewright.formats.shape_lists.call import Call, as_size
from tilewright.formats.shape_lists.onednn import bias_of, call_of, shapes_of, tensor_of
from tilewright.formats.shape_lists.tally import REMEMBERED, Counts, Tally
from tilewright.formats.text import read_text
from tilewright.problem.errors import InputError, at

_MARK = re.compile(r"^[^#\n]*?(?:(?<![^\s\"'])\d++(?:x\d++)++:\d++x\d|(?<!\S)--batch=[A-Za-z])", re.MULTILINE)
_WORD = re.compile(r"""(?:"[^"]*+"|\S)++""")
_QUOTE = re.compile(r"""\\?["'“”]""")
_LIKE_A_SHAPE = re.compile(r"-?\d+x[^\s:]*:")
_SHAPE = re.compile(r"([\dx:]++)(?:_?n(.*))?")
_DRIVERS = re.compile(
    r"--(matmul|ip|(?:de)?conv|binary|brgemm|concat|eltwise|[blg]norm|lrn|pool|prelu|reduction|reorder"
    r"|resampling|rnn|sdpa|shuffle|softmax|sum|graph)"
)
_HONOURED = {
    *("--dt", "--cfg", "--stag", "--wtag", "--dtag", "--strides", "--bia-dt", "--bia-mask", "--encoding"),
    *(
        "--attr-post-ops",
        "--attr-fpmath",
        "--attr-scales",
        "--attr-oscale",
        "--attr-zero-points",
        "--grouped",
    ),
}
_MOST_COMBINATIONS, _MOST_FILES, _DEEPEST = 10_000, 1000, 16


def is_benchdnn(text: str) -> bool:
    return ("--batch=" in text or bool(re.search(r":(?<=\d:)\d++x\d", text))) and bool(_MARK.search(text))


class Batch:
    def __init__(self, tally: Tally, folder: Path, usual_type: str) -> None:
        self._tally, self._folder, self._usual_type = tally, folder, usual_type
        self._options: dict[str, tuple[str, ...]] = {}
        self._parsed = lru_cache(REMEMBERED)(self._parse)
        self._driver, self._files = "matmul", 0

    def read(self, lines: Iterable[str], within: tuple[str, ...] = ()) -> None:
        for number, word in _words(lines):
            try:
                if word.startswith("--batch=") and self._driver == "matmul":
                    self._include(word.removeprefix("--batch="), (*within, f"line {number}"))
                else:
                    self._take(word)
            except InputError as error:
                self._tally.fault(": ".join([*within, f"line {number}"]), error)

    def _take(self, word: str) -> None:
        name, _, value = word.partition("=")
        if word.endswith(("--reset", "benchdnn", "benchdnn.exe", "__REPRO:")):
            self._options.clear()
        elif (option := name.replace("_", "-")) in _HONOURED:
            self._options[option[2:]] = tuple(value.split(","))
        elif driver := _DRIVERS.fullmatch(word):
            self._driver = driver[1]
        elif self._driver == "matmul" and _LIKE_A_SHAPE.match(word):
            for counts, count in self._parsed(word, *self._options.items()):
                counts[None] += count

    def _include(self, name: str, place: tuple[str, ...]) -> None:
        self._files += 1
        with at(f"--batch={name}"):
            if self._files > _MOST_FILES or len(place) > 2 * _DEEPEST or name in place:
                raise InputError("includes itself, or passes the limit on included files")
            if not (path := self._folder / Path(name).name).is_file():
                raise InputError("there is no such file beside this one")
            lines = read_text(path).split("\n")
        self.read(lines, (*place, name))

    def _parse(self, word: str, *options: tuple[str, tuple[str, ...]]) -> list[tuple[Counts, int]]:
        """One call for each combination of the options' values."""
        if not (found := _SHAPE.fullmatch(word)):
            raise InputError(f"{word!r} is not MxK:KxN")
        choices = [[(name, value) for value in values] for name, values in options]
        if math.prod(map(len, choices)) > _MOST_COMBINATIONS:
            raise InputError(f"the options have more than the limit of {_MOST_COMBINATIONS:,} combinations")
        label, star, count = (found[2] or "").rpartition("*")
        label, count = (label, count) if star and count.isdecimal() else (found[2] or "", "1")
        times, combinations = as_size(count), itertools.product(*choices)
        calls = [self._call(found[1], label, {k: v for k, v in chosen if v}) for chosen in combinations]
        return [(self._tally.counts_of(call), times) for call in calls]

    def _call(self, sizes: str, label: str, options: dict[str, str]) -> Call:
        joined = ":".join(re.findall(r"[a-z]+\d+", options.get("cfg", ""))) or self._usual_type
        types, strides = options.get("dt", joined).split(":"), options.get("strides", "::").split(":")
        if len(types) not in (1, 3) or len(strides) != 3:
            raise InputError("--dt and --strides have one value each for src, weights and dst")
        tags = [options.get(name, "any") for name in ("stag", "wtag", "dtag")]
        if "grouped" in options:
            raise InputError("grouped products are not supported")
        a, b, out = map(tensor_of, (types * 3)[:3], shapes_of(sizes), tags, strides)
        type, mask = options.get("bia-dt", "undef"), as_size(options.get("bia-mask", 2))
        bias = None if type == "undef" else bias_of(type, out.shape, mask)
        attributes = " ".join(f"{name}={value}" for name, value in options.items())
        return call_of(a, b, out, bias, options.get("attr-post-ops", ""), attributes, label)


def _words(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """As a shell splits them: a backslash at the end joins a word to the next one."""
    held = ""
    for number, line in enumerate(lines, 1):
        has_quotes = _QUOTE.search(line)
        for word in _WORD.findall(line) if has_quotes else line.split():
            if word[0] == "#":
                break
            held += _QUOTE.sub("", word) if has_quotes else word
            if held.endswith("\\"):
                held = held[:-1]
            else:
                yield number, held
                held = ""
