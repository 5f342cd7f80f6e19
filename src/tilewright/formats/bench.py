"""The reader of bench.json, the format of Hugging Face's WebGPU kernel benchmarks."""

from collections.abc import Collection
from dataclasses import dataclass, field

from tilewright.formats.bench_case import as_op, read_case, read_tunables
from tilewright.formats.fields import Fields, as_is, as_list, as_text
from tilewright.formats.loaded import Loaded
from tilewright.formats.spelling import nearest
from tilewright.problem.errors import InputError


def read_bench(document: object, source: str) -> Loaded:
    """Errors name the case and the key. The caller adds the file."""
    ignored = _IgnoredKeys()
    fields = Fields(document, "", ignored.add)
    op, tunables = fields.get("op", as_op, None), read_tunables(fields)
    entries = fields.need("cases", as_list)
    if not entries:
        raise fields.error("cases", "lists no case")
    _pass_over_notes(fields)
    fields.ignore_rest()

    cases = []
    for position, entry in enumerate(entries, 1):
        # The label comes from the raw entry, so that any fault of the entry can be reported under it.
        name = entry.get("name") if isinstance(entry, dict) else None
        ignored.place = f"case {name!r}" if isinstance(name, str) and name else f"case {position}"
        try:
            case_fields = Fields(entry, "", ignored.add)
            name = case_fields.get("name", _as_name, f"case-{position}")
            cases.append(read_case(case_fields, name, source, op, tunables))
            _pass_over_notes(case_fields)
            case_fields.ignore_rest()
        except InputError as error:
            raise InputError(f"{ignored.place}: {error}") from None
    return Loaded(tuple(cases), ignored.notices(source), tuple(dict.fromkeys(p for p, _ in ignored.places)))


def _as_name(value: object) -> str:
    name = as_text(str(value) if type(value) is int else value)
    # JSON can spell half of a surrogate pair, which no file or terminal takes.
    return name.encode(errors="backslashreplace").decode()


def _pass_over_notes(fields: Fields) -> None:
    if isinstance(fields.get("provenance", as_is, None), dict):
        fields.child("provenance")  # Reports a repeated key.


@dataclass
class _IgnoredKeys:
    """Gathers a key that many cases share into one notice."""

    place: str = ""  # The case being read; empty at the top level.
    places: dict[tuple[str, tuple[str, ...]], list[str]] = field(default_factory=dict)

    def add(self, path: str, known: Collection[str]) -> None:
        self.places.setdefault((path, tuple(known)), []).append(self.place)

    def notices(self, source: str) -> tuple[str, ...]:
        notices = []
        for (path, known), places in self.places.items():
            where = f" in {places[0]}" if places[0] else ""
            more = f" and {len(places) - 1} more" if len(places) > 1 else ""
            near = nearest(path.rpartition(".")[2], known)
            guess = f"; did you mean {near!r}?" if near else ""
            notices.append(f"{source}: ignored the key {path!r}{where}{more}{guess}")
        return tuple(notices)
