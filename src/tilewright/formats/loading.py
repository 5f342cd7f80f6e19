"""From the inputs that a user names to cases."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tilewright.formats.bench import read_bench
from tilewright.formats.gemm_option import cases_from_sizes
from tilewright.formats.lenient_json import parse_json
from tilewright.formats.loaded import Loaded, Refused
from tilewright.formats.plan_file import is_plan, read_plan
from tilewright.formats.recording import is_recording, read_recording
from tilewright.formats.selection import Selection, select
from tilewright.formats.shape_lists.reader import read_shape_list
from tilewright.formats.shape_lists.weights import calls_in, merged, weighed
from tilewright.formats.shark import is_shark, shark_cases
from tilewright.formats.spelling import nearest
from tilewright.formats.suites import SUITES
from tilewright.formats.tensile.document import is_tensile, parse_config
from tilewright.formats.tensile.reader import is_size_list, read_tensile, takes_size_list
from tilewright.formats.text import opened
from tilewright.kernel.measuring import collector_paused
from tilewright.problem.case import Case
from tilewright.problem.errors import InputError, at

_BENCH = re.compile(r'"cases"\s*+:')
_CONFIG = re.compile(r'"cases"\s*+:\s*+\[|BenchmarkProblems|ProblemType\W?:|work_group_tile_sizes')
_STRAY_NULS = 100


@dataclass(frozen=True)
class _TensileFile:
    """Parsed, and not read yet: a config and its sizes may be two inputs."""

    source: str
    document: object
    notices: tuple[str, ...]


def load_cases(inputs: Sequence[str | Path], selection: Selection) -> Loaded:
    """Each input is a file or a built-in suite. With none, and no `gemm`, it is the demo suite."""
    parts = _with_configs_read([_load(name, selection) for name in dict.fromkeys(inputs)], selection)
    if selection.dtype is not None and not selection.gemm and not any(p.takes_dtype for p in parts):
        raise InputError("--dtype is the type of the --gemm problem, and needs --gemm MxNxK")
    if selection.gemm:
        sized = (
            cases_from_sizes(
                *x, selection.weights, selection.block_size, selection.out_dtype, selection.groups
            )
            for x in selection.typed_sizes
        )
        named = {case.name: case for cases in sized for case in cases}
        parts.append(Loaded(tuple(named.values())))
    parts = parts or [_suite("demo")]
    cases, renamings = _with_distinct_names(
        merged([*(case for p in parts for case in p.cases), *(case for p in parts for case in p.refused)])
    )
    chosen = select(cases, selection)
    runnable = weighed([case for case in chosen if isinstance(case, Case)], selection.max_sizes)
    refused = [case for case in chosen if isinstance(case, Refused)]
    every, kept = calls_in(cases), calls_in(runnable) + calls_in(refused)
    left_out = [f"the options leave out {every - kept:,} of the {every:,} calls"] * (kept < every)
    return Loaded(
        tuple(runnable),
        (*(notice for part in parts for notice in part.notices), *renamings, *left_out),
        tuple(dict.fromkeys(key for part in parts for key in part.ignored_keys)),
        refused=tuple(refused),
        keys=tuple(dict.fromkeys(key for part in parts for key in part.keys)),
        spaces=tuple(space for part in parts for space in part.spaces),
        sizes_left_out=sum(part.sizes_left_out for part in parts),
    )


def _suite(name: str) -> Loaded:
    return Loaded(tuple(replace(case, source=name) for case in SUITES[name]()))


def _load(name: str | Path, selection: Selection) -> Loaded | _TensileFile:
    if isinstance(name, str) and name in SUITES and not Path(name).is_file():
        return _suite(name)
    # A large suite is a million objects that all stay alive, and the collector would keep walking them.
    with collector_paused(), at(name):
        return _load_file(Path(name), str(name), selection)


def _load_file(path: Path, source: str, selection: Selection) -> Loaded | _TensileFile:
    try:
        with opened(path) as file:
            shapes = _may_be_shape_list(file.head) and read_shape_list(file.blocks(), source, selection.dtype)
            if shapes:
                return shapes
            text = file.whole()
    except FileNotFoundError:
        near = nearest(source, SUITES)
        advice = f"did you mean {near!r}?" if near else f"the suites are {', '.join(SUITES)}"
        raise InputError(f"no such file or built-in suite; {advice}") from None
    if is_recording(text):
        return read_recording(text, source)
    if is_plan(text):
        return read_plan(text, source).loaded
    if not _BENCH.search(text):
        if is_tensile(text):
            document, notices = parse_config(text)
            return _TensileFile(source, document, tuple(f"{source}: {notice}" for notice in notices))
        if is_shark(text):
            return shark_cases(text, source, selection.dtype)
        if "{" not in text:
            raise InputError(
                'is not bench.json, which is a JSON object with a list of "cases", '
                "and not a Tensile or SHARK config either. No line of it is a product from a library's log, "
                "or a header with M, N and K"
            )
    document, repairs = parse_json(text)
    loaded = read_bench(document, source)
    if not repairs:
        return loaded
    notice = f"{source}: repaired text copied from a web page: removed {', '.join(repairs)}"
    return replace(loaded, notices=(notice, *loaded.notices))


def _may_be_shape_list(head: str) -> bool:
    """A config may quote a log in its notes, and a program's output may look a little like a config."""
    is_config = _CONFIG.search(head) or is_recording(head) or is_plan(head)
    is_binary = head.count("\0") > _STRAY_NULS
    return not (is_config or is_binary)


def _with_configs_read(parts: list[Loaded | _TensileFile], selection: Selection) -> list[Loaded]:
    """Every size list goes with every config of the alternate format."""
    files = [part for part in parts if isinstance(part, _TensileFile)]
    lists = [file for file in files if is_size_list(file.document)]
    if lists and not any(takes_size_list(file.document) for file in files):
        raise InputError(
            f"{lists[0].source}: is a size list of Tensile's alternate format, and has no ProblemType; "
            "give its config as another input"
        )
    sizes = [size for file in lists if isinstance(file.document, list) for size in file.document]

    def read(file: _TensileFile) -> Loaded:
        with collector_paused(), at(file.source):
            loaded = (
                Loaded(()) if file in lists else read_tensile(file.document, sizes, selection, file.source)
            )
        return replace(loaded, notices=(*file.notices, *loaded.notices))

    return [part if isinstance(part, Loaded) else read(part) for part in parts]


def _with_distinct_names(cases: list[Case | Refused]) -> tuple[list[Case | Refused], list[str]]:
    """Results are looked up by name, so a repeated name gets a number."""
    taken = {case.name for case in cases}
    uses = Counter[str]()
    distinct, renamed = [], dict[tuple[str, str], list[str]]()
    for case in cases:
        uses[case.name] += 1
        if uses[case.name] > 1:
            while (name := f"{case.name}#{uses[case.name]}") in taken:
                uses[case.name] += 1
            taken.add(name)
            renamed.setdefault((case.source, case.name), []).append(name)
            case = replace(case, name=name)
        distinct.append(case)
    return distinct, [
        f"{source}: duplicate case name {name!r}; renamed to {names[0]!r}{' and so on' * (len(names) > 1)}"
        for (source, name), names in renamed.items()
    ]
