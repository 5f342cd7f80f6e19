"""From the inputs that a user names to cases."""

import gc
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tilewright.formats.bench import read_bench
from tilewright.formats.lenient_json import parse_json
from tilewright.formats.loaded import Loaded
from tilewright.formats.selection import Selection, select
from tilewright.formats.shorthand import case_from_sizes
from tilewright.formats.spelling import nearest
from tilewright.formats.suites import SUITES
from tilewright.formats.text import read_text
from tilewright.problem.case import Case
from tilewright.problem.errors import InputError

_BENCH = re.compile(r'"cases"\s*+:')
_NOT_READ_YET = {
    "Tensile": re.compile(
        r"\b(BenchmarkProblems|GlobalParameters|ProblemType|ProblemSizes|ForkParameters)\s*+:"
    ),
    "SHARK": re.compile(r'"(work_group_tile_sizes|work_group_sizes|options)"\s*+:'),
}


def load_cases(inputs: Sequence[str | Path], selection: Selection) -> Loaded:
    """Each input is a file or a built-in suite. With none, and no `gemm`, it is the demo suite."""
    if selection.dtype is not None and selection.gemm is None:
        raise InputError("--dtype is the type of the --gemm problem, and needs --gemm MxNxK")
    parts = [_load(name) for name in dict.fromkeys(inputs)]
    if selection.gemm is not None:
        parts.append(Loaded((case_from_sizes(selection.gemm, selection.dtype),)))
    parts = parts or [_load("demo")]
    cases, renamings = _with_distinct_names([case for part in parts for case in part.cases])
    return Loaded(
        select(cases, selection),
        (*(notice for part in parts for notice in part.notices), *renamings),
        tuple(dict.fromkeys(key for part in parts for key in part.ignored_keys)),
    )


def _load(name: str | Path) -> Loaded:
    if isinstance(name, str) and name in SUITES and not Path(name).is_file():
        return Loaded(tuple(replace(case, source=name) for case in SUITES[name]()))
    try:
        return _load_file(Path(name), str(name))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A large suite is a million objects that all stay alive, and the collector would keep walking them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def _load_file(path: Path, source: str) -> Loaded:
    try:
        text = read_text(path)
    except FileNotFoundError:
        near = nearest(source, SUITES)
        advice = f"did you mean {near!r}?" if near else f"the suites are {', '.join(SUITES)}"
        raise InputError(f"no such file or built-in suite; {advice}") from None
    if not _BENCH.search(text):
        for format_name, mark in _NOT_READ_YET.items():
            if mark.search(text):
                raise InputError(f"looks like a {format_name} config, and that format is not read yet")
        if "{" not in text:
            raise InputError('is not bench.json, which is a JSON object with a list of "cases"')
    document, repairs = parse_json(text)
    loaded = read_bench(document, source)
    if not repairs:
        return loaded
    notice = f"{source}: repaired text copied from a web page: removed {', '.join(repairs)}"
    return replace(loaded, notices=(notice, *loaded.notices))


def _with_distinct_names(cases: list[Case]) -> tuple[list[Case], list[str]]:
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
