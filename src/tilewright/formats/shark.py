"""The reader of SHARK configs, which give each matmul of a model a tiling: by position, or by its sizes."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from math import prod

from tilewright.formats.fields import Fields, Ignore, as_integer, as_list, as_text, one_of
from tilewright.formats.gemm_option import case_from_sizes
from tilewright.formats.lenient_json import MAX_NESTING, parse_json, too_deep
from tilewright.formats.loaded import Loaded
from tilewright.formats.repair import unwrap
from tilewright.formats.spelling import hint, nearest
from tilewright.problem.asked import AskedTiling
from tilewright.problem.case import Case
from tilewright.problem.errors import InputError, at
from tilewright.problem.signature import Layout, Signature

Sizes = tuple[int, int, int, int]  # Batch, M, N and K.

_MARK = re.compile(r"""(?:["”]|&quot;)\s*+:""")
_KEYS = re.compile(rf"(?:work_group_tile_sizes|options){_MARK.pattern}")
_CASES = re.compile(rf"cases{_MARK.pattern}")
_BRACKET = re.compile(r'"(?:[^"\\\n]++|\\.)*+"|(?://|#)[^\n]*+|/\*(?s:.*?)\*/|[\[\]{}]')
_STEPS = {"{": 1, "[": 1, "}": -1, "]": -1}
_IDENTIFIERS = ("matmul", "bmm", "batch_matmul", "generic", "conv")
_INNER_KEYS = ("l1_tile_sizes", "vector_tile_sizes", "parallel_tile_sizes", "subgroup_size", "store_stage")
_LARGEST = 2**31 - 1


@dataclass(frozen=True, slots=True)
class Entry:
    number: int  # From 0, in the file's order.
    tiling: AskedTiling | None
    batched: bool | None = None  # None where its form does not tell.
    sizes: Sizes | None = None  # Only a keyed entry has them.


@dataclass(frozen=True, slots=True)
class SharkConfig:
    entries: tuple[Entry, ...]
    keyed: bool
    notices: tuple[str, ...]
    ignored_keys: tuple[str, ...]


def is_shark(text: str) -> bool:
    return bool(_KEYS.search(text)) and not _CASES.search(text)


def read_shark(text: str, source: str) -> SharkConfig:
    """Errors name the entry and the key. The caller adds the file."""
    documents, repairs = _documents(text)
    notices = [f"repaired text copied from a web page: removed {', '.join(repairs)}"] if repairs else []
    ignored: dict[str, str | None] = {}

    def ignore(path: str, known: Collection[str]) -> None:
        key = path.rpartition(".")[2]
        ignored.setdefault(key, None if key in _INNER_KEYS else nearest(key, known))

    records = [Fields(document, "", ignore) for document in documents]
    keyed = len(records) > 1 or any(records[0].has(key) for key in ("identifier", "m", "n", "k"))
    options = () if keyed else records[0].need("options", as_list)
    entries, convolutions = [], []
    for number in range(len(records) if keyed else len(options)):
        with at(f"entry {number}"):
            if not keyed:
                entries.append(_entry(number, options[number], ignore))
            elif (entry := _keyed_entry(number, records[number], ignore)) is not None:
                entries.append(entry)
            else:
                convolutions.append(str(number))
    if not keyed:
        records[0].ignore_rest()
    if not entries:
        raise InputError("has no entry for a matmul")
    if convolutions:
        notices.append(f"left out the entries for convolutions: {', '.join(convolutions)}")
    if inner := [key for key in ignored if key in _INNER_KEYS]:
        notices.append(f"these keys have no counterpart here: {', '.join(inner)}")
    notices += [
        f"ignored the key {key!r}" + (f"; did you mean {near!r}?" if near else "")
        for key, near in ignored.items()
        if key not in _INNER_KEYS
    ]
    return SharkConfig(tuple(entries), keyed, tuple(f"{source}: {n}" for n in notices), tuple(ignored))


def shark_cases(text: str, source: str, dtype: str | None) -> Loaded:
    """The problems of a keyed config. It names no type, so they are float32 unless `dtype` says otherwise."""
    config = read_shark(text, source)
    if not config.keyed:
        raise InputError(
            f"is a positional SHARK config: its {len(config.entries)} entries hold no shapes, so it needs "
            f"its model. Run `tilewright plan MODEL --shape batch=1,sequence=128 --config {source}`"
        )
    cases = tuple(_case(entry, source, dtype) for entry in config.entries)
    advice = () if dtype else (f"{source}: a SHARK config names no type; using float32 (see --dtype)",)
    return Loaded(cases, (*config.notices, *advice), config.ignored_keys, takes_dtype=True)


def _case(entry: Entry, source: str, dtype: str | None) -> Case:
    assert entry.sizes is not None
    batch, m, n, k = entry.sizes
    plain = case_from_sizes(f"{m}x{n}x{k}", dtype).signature
    assert plain.b is not None
    axes = (batch,) if entry.batched else ()
    a, b = Layout.dense(plain.a.dtype, (*axes, m, k)), Layout.dense(plain.b.dtype, (*axes, k, n))
    signature = Signature("MatMulInteger" if plain.is_integer else "MatMul", a, b)
    name = f"entry{entry.number}-{'x'.join(map(str, (*axes, m, n, k)))}"
    return Case(name, signature, source=source, asked=entry.tiling)


def _documents(text: str) -> tuple[list[object], list[str]]:
    """One JSON value, or several one after another, as in JSON Lines."""
    plain, repairs = unwrap(text)
    ends, level = [], 0
    for token in _BRACKET.finditer(plain):
        level += _STEPS.get(token[0], 0)
        if level > MAX_NESTING:
            raise too_deep()
        if level == 0 and token[0] == "}":
            ends.append(token.end())
    documents, start, line = list[object](), 0, 0
    for end in (*ends[:-1], len(plain)):
        piece = plain[start:end].removeprefix(",")
        try:
            document, more = parse_json(piece)
        except InputError:
            parse_json("\n" * line + piece)  # The same fault, at its line of the file.
            raise
        documents += document if isinstance(document, list) and document else [document]
        repairs += more
        start, line = end, line + piece.count("\n")
    return documents, list(dict.fromkeys(repairs))


def _keyed_entry(number: int, record: Fields, ignore: Ignore) -> Entry | None:
    identifier = record.get("identifier", one_of(*_IDENTIFIERS), None)
    if identifier == "conv":
        return None
    batch = record.get("b", _as_size, 0)
    m, n, k = (record.need(key, _as_extent) for key in "mnk")
    if identifier in ("bmm", "batch_matmul") and not batch:
        raise record.error("b", f"a {identifier} needs a batch of at least 1")
    options = record.need("options", as_list)
    if len(options) > 1:
        raise record.error("options", f"a keyed entry has one tiling, and this has {len(options)}")
    record.ignore_rest()
    tiling = _entry(number, options[0] if options else None, ignore).tiling
    return Entry(number, tiling, batch > 1 or identifier in ("bmm", "batch_matmul"), (batch or 1, m, n, k))


def _entry(number: int, members: object, ignore: Ignore) -> Entry:
    if members is None:
        return Entry(number, None)
    fields = Fields(members, "", ignore)
    tile = fields.need("work_group_tile_sizes", _as_sizes)
    # The SPIR-V variants list K apart, and leave it out of the tile.
    reduction = fields.get("reduction_tile_sizes", _as_sizes, ())
    sizes = (*tile, reduction[-1]) if reduction else (*tile, 0) if len(tile) == 2 else tile
    if len(sizes) not in (3, 4):
        raise fields.error("work_group_tile_sizes", f"expected [M,N,K] or [1,M,N,K], found {list(tile)}")
    if len(sizes) == 4 and sizes[0] > 1:
        raise fields.error("work_group_tile_sizes", f"a tile spans one matrix of a batch, not {sizes[0]}")
    group = fields.get("work_group_sizes", _as_sizes, ())
    if 0 in group or len(group) > 3:
        raise fields.error("work_group_sizes", f"expected [x,y,z], each at least 1, found {list(group)}")
    split = fields.get("split_k", _as_size, 1) or 1
    stages = fields.get("pipeline_depth", _as_size, None)
    rows, columns, depth = (size or None for size in sizes[-3:])  # SHARK's 0 leaves an axis untiled.
    tiling = AskedTiling(
        rows,
        columns,
        depth,
        threads=prod(group) if group else None,
        stages=None if stages is None else max(stages, 1),
        split=split,
        tensor_cores=fields.get("pipeline", _uses_tensor_cores, None),
    )
    fields.ignore_rest()
    # A split matmul is written as a batch of its parts.
    return Entry(number, tiling, None if split > 1 else len(sizes) == 4)


def _uses_tensor_cores(value: object) -> bool:
    name = as_text(value).upper()
    if name.startswith("SPIRV"):
        return "COOPERATIVE" in name
    if name not in (known := ("GPU", "GPU_TENSORCORE", "CPU")):
        raise InputError(f"unknown pipeline {value!r}{hint(name, known)}")
    return name == "GPU_TENSORCORE"


def _as_size(value: object) -> int:
    if not 0 <= (size := as_integer(value)) <= _LARGEST:
        raise InputError(f"expected a size from 0 to {_LARGEST}, found {size}")
    return size


def _as_extent(value: object) -> int:
    if not (size := _as_size(value)):
        raise InputError("expected a size of at least 1, found 0")
    return size


def _as_sizes(value: object) -> tuple[int, ...]:
    return tuple(map(_as_size, as_list(value)))
