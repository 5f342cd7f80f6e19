"""The reader of bench.json and test.json, the formats of Hugging Face's WebGPU kernels."""

from collections.abc import Collection
from dataclasses import dataclass, field

from tilewright.formats.bench_case import as_op, read_case, read_tunables
from tilewright.formats.fields import Fields, as_is, as_list, as_text
from tilewright.formats.json_references import References
from tilewright.formats.loaded import Loaded, Refused
from tilewright.formats.spelling import nearest
from tilewright.problem.case import Case
from tilewright.problem.errors import InputError


def read_bench(document: object, source: str) -> Loaded:
    """Errors name the case and the key. The caller adds the file."""
    remarks, references = _Remarks(), References(document)
    fields = Fields(document, "", remarks.ignore, references.follow)
    op, tunables = fields.get("op", as_op, None), read_tunables(fields)
    # The list itself is never a reference, so that an export can pin winners in it.
    entries = Fields(document, "", remarks.ignore).need("cases", as_list)
    if not entries:
        raise fields.error("cases", "lists no case")
    _pass_over(fields, "cases", "fixtureArrays", "usageCase")

    cases = []
    for index, entry in enumerate(entries):
        # The label comes from the raw entry, so that any fault of the entry can be reported under it.
        name = entry.get("name") if isinstance(entry, dict) else None
        remarks.place = f"case {name!r}" if isinstance(name, str) and name else f"case {index + 1}"
        try:
            case_fields = Fields(references.follow(entry), "", remarks.ignore, references.follow)
            name = case_fields.get("name", _as_name, f"case-{index + 1}")
            cases.append(read_case(case_fields, index, name, source, op, tunables, remarks.note))
            # These two say what upstream's own kernels need.
            _pass_over(case_fields, "skipGpu", "requires")
            case_fields.ignore_rest()
        except InputError as error:
            raise InputError(f"{remarks.place}: {error}") from None
    remarks.place = ""
    _pass_over(fields, *references.roots)
    fields.ignore_rest()
    return Loaded(
        tuple(case for case in cases if isinstance(case, Case)),
        remarks.notices(source),
        tuple(dict.fromkeys(path for path, _ in remarks.ignored_keys())),
        refused=tuple(case for case in cases if isinstance(case, Refused)),
    )


def _as_name(value: object) -> str:
    name = as_text(str(value) if type(value) is int else value)
    # JSON can spell half of a surrogate pair, which no file or terminal takes.
    return name.encode(errors="backslashreplace").decode()


def _pass_over(fields: Fields, *keys: str) -> None:
    for key in keys:
        fields.has(key)
    if isinstance(fields.get("provenance", as_is, None), dict):
        fields.child("provenance")  # Reports a repeated key.


@dataclass
class _Remarks:
    """Gathers what many cases share into one notice."""

    place: str = ""  # The case being read; empty at the top level.
    _ignored: dict[tuple[str, tuple[str, ...]], list[str]] = field(default_factory=dict)
    _notes: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    def ignore(self, path: str, known: Collection[str]) -> None:
        self._ignored.setdefault((path, tuple(known)), []).append(self.place)

    def note(self, text: str, advice: str) -> None:
        self._notes.setdefault((text, advice), []).append(self.place)

    def ignored_keys(self) -> list[tuple[str, tuple[str, ...]]]:
        """Each with the keys that were known in its place. The file's own come first."""
        return sorted(self._ignored, key=lambda key: bool(self._ignored[key][0]))

    def notices(self, source: str) -> tuple[str, ...]:
        notices = []
        for path, known in self.ignored_keys():
            places, near = self._ignored[path, known], nearest(path.rpartition(".")[2], known)
            where = f" in {_listed(places)}" if places[0] else ""
            guess = f"; did you mean {near!r}?" if near else ""
            notices.append(f"{source}: ignored the key {path!r}{where}{guess}")
        for (text, advice), places in self._notes.items():
            notices.append(f"{source}: {_listed(places)}: {text}{advice}")
        return tuple(notices)


def _listed(places: list[str]) -> str:
    return places[0] + f" and {len(places) - 1} more" * (len(places) > 1)
