"""The sizes that `--shape` gives to a model's free dimensions."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from tilewright.formats.spelling import nearest
from tilewright.problem.errors import InputError

_BINDING = re.compile(r"\s*([^=]*[^=\s])\s*=\s*([0-9]{1,10})\s*(?:\.\.\s*([0-9]{1,10})\s*)?")
_SAMPLE_RATIO = 4


def parse_ranges(texts: Iterable[str]) -> dict[str, range]:
    given: dict[str, range] = {}
    for part in (part for text in texts for part in text.split(",") if part.strip()):
        if not (match := _BINDING.fullmatch(part)):
            raise InputError(f"--shape takes NAME=SIZE pairs, such as batch=1,sequence=128, not {part!r}")
        if not (sizes := range(int(match[2]), int(match[3] or match[2]) + 1)):
            raise InputError(f"--shape {part.strip()}: a range goes from the smaller size to the larger")
        if given.setdefault(match[1], sizes) != sizes:
            raise InputError(f"--shape gives {match[1]} two sizes")
    return given


def sample_shapes(given: Mapping[str, range]) -> list[dict[str, int]]:
    """From the smallest sizes to the largest. Ranges of one length keep their distance, as sums need."""
    steps = math.ceil(math.log(max(map(len, given.values()), default=1), _SAMPLE_RATIO))
    return [
        {name: sizes[round(len(sizes) ** (step / (steps or 1))) - 1] for name, sizes in given.items()}
        for step in range(steps + 1)
    ]


def bind_dimensions(
    names: Sequence[str], given: Mapping[str, int], defaults: Mapping[str, int] | None = None
) -> tuple[dict[str, int], list[str]]:
    """The size of each name, and notices. `batch` also binds `batch_size`: a name's first words will do."""
    sizes, used = dict[str, int](), set[str]()
    for name in names:
        keys = [key for key in given if _words(name)[: len(_words(key))] == _words(key)]
        if key := name if name in given else max(keys, key=len, default=None):
            sizes[name] = given[key]
            used.add(key)
        elif defaults and name in defaults:
            sizes[name] = defaults[name]
    for name in names:
        # Exporters name a derived dimension by its sum, such as `past_sequence_length + 1`.
        terms = [term.strip() for term in name.split("+")]
        if len(terms) > 1 and name not in given and all(t.isdecimal() or t in sizes for t in terms):
            sizes[name] = sum(int(term) if term.isdecimal() else sizes[term] for term in terms)
    spare = [key for key in given if key not in used]
    if unbound := [name for name in names if name not in sizes]:
        guesses = [f"; is {near!r} meant for {name!r}?" for name in unbound if (near := nearest(name, spare))]
        raise InputError(
            f"no size for the model's dimension{'s' * (len(unbound) > 1)} {', '.join(unbound)}; "
            f"add --shape {','.join(f'{name}=N' for name in unbound)}{''.join(guesses[:1])}"
        )
    known = f"its dimensions are {', '.join(names)}" if names else "its shapes are fixed"
    return sizes, [f"--shape: the model has no dimension {key!r}; {known}" for key in spare]


def _words(name: str) -> list[str]:
    return re.split(r"[_\s]+", name.lower())
