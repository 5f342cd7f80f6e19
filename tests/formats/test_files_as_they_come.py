"""A file as people save, type or copy it gives the cases of the clean one, or a message."""

import html
import json
import re

import pytest
from bench_files import gemm_case, load, saved, suite, without_source
from hypothesis import given, settings
from hypothesis import strategies as st

from tilewright.formats.lenient_json import MAX_NESTING, parse_json
from tilewright.formats.loading import load_cases
from tilewright.formats.selection import Selection
from tilewright.formats.text import MAX_FILE_BYTES
from tilewright.problem.errors import InputError

# The names hold what the repairs look for, and must come through untouched.
DOCUMENT = suite(gemm_case("é | 1 2 3 4 // not a comment, ]"), gemm_case("/* # ``` */ |"))
CLEAN = json.dumps(DOCUMENT, indent=2, ensure_ascii=False)
LINES = CLEAN.split("\n")
NUMBERS = [str(number) for number in range(1, len(LINES) + 1)]

SAVED = {
    "utf-8 with a mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "comments": '// a "quote\n/* {\n"x": */' + CLEAN.replace("[\n", "[ # it's here\n") + " // end",
    "trailing commas": re.sub(r"(?<=[]}\d])\n", ", /* more */\n", CLEAN),
}
COPIED = {
    "fence": f'Here is the "suite":\n```json\n{CLEAN}\n```\nRun it:\n```sh\ntilewright tune\n```\n',
    "text around": f"repo/bench.json\n{len(LINES)} lines (1 KB)\n\n{CLEAN}\nFooter, 2026",
    "bars": "| | |\n|---|---|\n" + "".join(f"| {line} |\n" for line in LINES),
    "number row": f"Size: 1,024 Bytes\nabc123 | {' '.join(NUMBERS)} | {CLEAN}\n|",
    "number lines above": "\n".join([*NUMBERS, CLEAN]),
    "gutter": "".join(f"{n:>4}\t{line}\n" for n, line in zip(NUMBERS, LINES, strict=True)),
    "gutter in a table": "".join(f"| {n} | {line} |\n" for n, line in zip(NUMBERS, LINES, strict=True)),
    "no-break spaces": CLEAN.replace("  ", "\u00a0\u00a0"),
    "curly quotes": re.sub(r'"(.*?)"', "\u201c\\1\u201d", CLEAN),
    "entities": html.escape(CLEAN),
}


@pytest.mark.parametrize("variant", [*SAVED, *COPIED])
def test_a_variant_gives_the_clean_cases(tmp_path, variant):
    loaded = load(tmp_path, (SAVED | COPIED)[variant])
    assert without_source(loaded) == without_source(load(tmp_path, CLEAN))
    assert ["repaired" in notice for notice in loaded.notices] == [True] * (variant in COPIED)


@pytest.mark.parametrize("name", ["suite", "suite.yaml", "suite.txt"])
def test_the_extension_does_not_matter(tmp_path, name):
    assert len(load_cases([saved(tmp_path, CLEAN, name)], Selection()).cases) == 2


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "is not (a )?text"),
        ("some notes", "is not bench.json"),
        ('{"name": "x"}', "cases: missing"),
        ('{"cases": []}', "cases: lists no case"),
        ('{"cases": [3]}', "case 1: expected an object, found 3"),
        (CLEAN[:-4], "before it is complete"),
        (CLEAN[1:], "not valid JSON"),
        (CLEAN + "\n" + CLEAN, f"line {len(LINES) + 1}: more follows"),
        (f"```\n{CLEAN}\n```\n```\n{CLEAN}\n```", "2 fenced blocks"),
        ('title\n```\n| { |\n| "cases": [ |\n| oops |\n```', "line 5: expecting value at 'oops'"),
        ("GlobalParameters:\n  KernelTime: True\n", "has no BenchmarkProblems"),
        ('{"cases": ' + "[" * MAX_NESTING + "]" * MAX_NESTING + "}", "limit of 64 levels"),
        ('{"cases": ' + "[" * 500_000, "limit of 64 levels"),
        (CLEAN.replace("3,", "9" * 5000 + ",", 1), "inputs.b.shape: expected a finite number"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_what_cannot_be_read_is_refused_with_the_reason(tmp_path, contents, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, contents)


def test_a_tunable_is_the_same_number_however_it_is_typed(tmp_path):
    (case,) = load(tmp_path, suite(gemm_case(), tunableSpace={"TILE": [4, 8.0, "16", "wide", 0.5]})).cases
    assert list(map(repr, case.tunables["TILE"])) == ["4", "8", "16", "'wide'", "0.5"]


@pytest.mark.parametrize(("part", "counted"), [("\n", "lines"), ("1,", "values")])
def test_a_small_file_that_would_take_much_memory_is_refused(tmp_path, part, counted):
    with pytest.raises(InputError, match=f"limit of 1,500,000 {counted}"):
        load(tmp_path, '{"cases": [' + part * 1_500_001)


def test_a_file_past_the_size_limit_and_a_folder_are_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="larger than the limit of 32 MiB"):
        load_cases([tmp_path / "huge"], Selection())
    with pytest.raises(InputError, match="cannot be read"):
        load_cases([tmp_path], Selection())


seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
awkward_text = st.text('"\\/*#|,]}` 123\né', max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | awkward_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(awkward_text, inner, max_size=3),
    max_leaves=8,
)


@seeded
@given(values)
def test_repair_never_changes_a_value(value):
    document = {"cases": value}
    lines = json.dumps(document, indent=1).split("\n")
    assert parse_json("A title\n" + "".join(f"| {line} // note |\n" for line in lines))[0] == document


def slots(parent):
    for key in list(parent) if isinstance(parent, dict) else range(len(parent)):
        yield parent, key
        if isinstance(parent[key], (dict, list)):
            yield from slots(parent[key])


@seeded
@given(st.data())
def test_any_value_in_any_place_gives_cases_or_an_input_error(tmp_path_factory, data):
    case = gemm_case(
        preset="smoke",
        attrs={"alpha": 2, "transB": 0},
        args={"M": 2},
        tunables={"TILE": 8},
        outputs={"y": {"shape": [2, 4], "dtype": "f32"}},
        bench={"primary": True, "metrics": [{"type": "gflops", "value": "args.M * dim(shapes.a, 0)"}]},
    )
    case["inputs"]["a"] |= {"dist": "uniform", "min": 0, "max": 1, "seed": 1}
    case["inputs"]["b"] |= {"data": {"kind": "cycle", "values": [1, 2]}}
    document = suite(case, op="Gemm", tunableSpace={"TILE": [4]})
    parent, key = data.draw(st.sampled_from(list(slots(document))))
    parent[key] = data.draw(values)
    assert_cases_or_error(tmp_path_factory.getbasetemp(), document)


@seeded
@given(st.integers(0, len(CLEAN)), st.integers(0, 40), awkward_text)
def test_damaged_text_gives_cases_or_an_input_error(tmp_path_factory, start, length, insert):
    assert_cases_or_error(tmp_path_factory.getbasetemp(), CLEAN[:start] + insert + CLEAN[start + length :])


def assert_cases_or_error(folder, contents):
    try:
        outcome = load(folder, contents).cases[0].source
    except InputError as error:
        outcome = str(error)
    assert outcome.startswith(str(folder / "suite.json"))
