"""`report`: reading a result, and writing it as CSV and Markdown."""

import contextlib
import csv
import html
import io
import itertools
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from report.results import DEVICE, case, result_file, tilewright

from tilewright.problem.errors import InputError
from tilewright.report.changes import change_lines, changes
from tilewright.report.influence import influences
from tilewright.report.markdown import as_markdown
from tilewright.report.saved import Attempt, Search, read_result
from tilewright.report.spreadsheet import as_csv

FORMULAS = ["=1+1", "+x", "-2+3", "@SUM(A1)", "  =x", "\uff1dx"]
MARKUP = ["a|b", "<b>x</b>", "[x](y) ![z](y)", "*a* _b_ `c` ~~d~~", "&amp; \\", "snake_case-1", "<http://x>"]


def test_csv_keeps_numbers_as_numbers_and_names_as_text(tmp_path):
    names = [*FORMULAS, 'a;=b,"c"', "\t=x\ny"]
    path = result_file(tmp_path / "r.json", *(case(name, k=-3) for name in names))
    assert tilewright("report", path, "-o", tmp_path / "r.csv").exit_code == 0
    rows = list(csv.DictReader(io.StringIO((tmp_path / "r.csv").read_text(encoding="utf-8"))))
    assert [row["name"] for row in rows] == [*(f"'{name}" for name in FORMULAS), 'a;=b,"c"', r"\t=x\ny"]
    assert {(row["k"], row["time_us"], row["speed_vs_peer"]) for row in rows} == {("-3", "100.0", "2.0")}


def test_markdown_renders_names_as_they_are(tmp_path):
    path = result_file(tmp_path / "r.json", *map(case, MARKUP))
    text = tilewright("report", path, "-o", "-", "--format", "markdown").stdout
    rendered = MarkdownIt().enable(["table", "strikethrough"]).render(text)
    first_cells = re.findall(r"<tr>\n<td>(.*)</td>", rendered)
    assert first_cells == ["Gemm float32", *map(html.escape, MARKUP)]
    assert "| 100 µs | 2.0% |" in text


def test_a_result_with_only_the_promised_fields_and_unknown_ones_is_read(tmp_path):
    promised = {key: value for key, value in case("x").items() if key not in ("flops", "bytes", "spread_us")}
    path = result_file(tmp_path / "r.json", promised | {"later": [1]}, later={})
    path.write_bytes(path.read_text().encode("utf-16"))  # As PowerShell redirects it.
    assert tilewright("report", path, "-o", tmp_path / "r.html").exit_code == 0
    assert "2.00×" in (tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("members", "options", "message"),
    [
        ({"format": 2}, [], "has format 2, and this Tilewright reads format 1; upgrade"),
        ({"cases": [case("x") | {"time_us": "fast"}]}, [], 'cases[0].time_us: "fast"'),
        ({"cases": [case("x", -1)]}, [], "cases[0].time_us: -1"),
        ({"cases": [case("x"), case("x")]}, [], "'x' appears twice"),
        ({"device": {}}, [], "device.backend: missing"),
        ({}, ["-o", "r.pdf"], "end the name with .html"),
        ({}, ["-o", "r.json", "--format", "csv"], "that is an input"),
        ({}, ["-o", "nowhere/r.html"], "cannot be written"),
    ],
)
def test_refusals(tmp_path, monkeypatch, members, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "r.json").write_text(json.dumps({"format": 1, "device": DEVICE, "cases": [], **members}))
    run = tilewright("report", "r.json", *options)
    assert (run.exit_code, [path.name for path in tmp_path.iterdir()]) == (2, ["r.json"])
    assert message in run.stderr


def test_a_suite_is_not_a_result(tmp_path):
    (tmp_path / "suite.json").write_text('{"cases": []}')
    assert (
        "make one with `tilewright tune --json"
        in tilewright("report", tmp_path / "suite.json", "-o", "-").stderr
    )


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    st.sampled_from([*case("x"), "config", "notes", "metrics", "default_us", "trials"]),
    st.none()
    | st.integers()
    | st.floats()
    | st.text(max_size=3)
    | st.lists(st.none() | st.just({}), max_size=1),
)
def test_any_value_in_a_result_is_reported_or_refused(tmp_path_factory, field, value):
    path = result_file(tmp_path_factory.getbasetemp() / "any.json", case("x") | {field: value}, case("y y y"))
    with contextlib.suppress(InputError):
        run = read_result(path)
        for text in (as_csv(run), as_markdown(run), "".join(change_lines(changes(run, run, 0.1), 80))):
            assert "y y y" in text


def test_the_fit_finds_the_parameters_that_were_planted():
    trials = [
        Attempt("tiled", {"rows": rows, "warps": warps, "idle": idle}, "ok", None, rows_cost * warps_cost)
        for (rows, rows_cost), (warps, warps_cost), idle in itertools.product(
            [(16, 3), (32, 1), (64, 2)], [(4, 15), (8, 10)], [False, True]
        )
    ]
    found = influences([Search(("x",), tuple(trials[:-1]))])
    assert [entry.parameter for entry in found] == ["rows", "warps", "idle"]
    assert [entry.typical for entry in found] == pytest.approx([3, 1.5, 1], rel=0.05)
    assert [entry.best_value for entry in found[:2]] == ["32", "8"]


@pytest.mark.parametrize("kind", ["html", "markdown"])
def test_a_report_has_the_whole_logs_time(tmp_path, kind):
    path = result_file(tmp_path / "r.json", case("x", calls=30), case("y", 50, calls=20))
    text = tilewright("report", path, "-o", "-", "--format", kind).stdout
    assert "Time for all 50 calls: 4.00 ms, against 10.0 ms for A peer" in text
