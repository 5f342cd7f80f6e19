"""The JavaScript module, in headless Chromium."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from chromium import browser_page, served
from export.exported import CASES, LARGE_GPU, Exercise, export_kernels, faults

from tilewright.backends import backend_named
from tilewright.formats.shorthand import gemm, trilu
from tilewright.kernel.candidate import Candidate

USER = Path(__file__).with_name("browser_user.js").read_text()


@pytest.fixture(scope="module")
def browser():
    with browser_page() as opened:
        yield opened


@pytest.fixture
def page(browser, tmp_path):
    """Of the test's folder."""
    page, errors = browser
    (tmp_path / "index.html").write_text('<link rel="icon" href="data:,">')
    with served(tmp_path) as address:
        page.goto(address)
        yield page
    assert errors == []


def use(page, folder, entries, *, plain_device=False, on_gpu=False):
    """Checks every result, and gives each call's kernel."""
    exercises = [Exercise(entry, folder) for entry in entries]
    calls = [exercise.as_json() for exercise in exercises]
    answer = page.evaluate(USER, {"calls": calls, "plainDevice": plain_device, "onGpu": on_gpu})
    for name, result in answer["results"].items():
        (folder / f"{name}.out").write_bytes(bytes(result["bytes"]))
    assert faults(exercises) == {}
    assert answer["refusal"].startswith("no kernel was exported for MatMul(a=float32[2,2], b=float32[2,2])")
    return [result["config"] for result in answer["results"].values()]


@pytest.mark.slow
def test_results_match_the_reference_and_the_example_runs(page, tmp_path):
    entries = export_kernels(CASES, LARGE_GPU, tmp_path)
    use(page, tmp_path, entries)
    use(page, tmp_path, entries, plain_device=True, on_gpu=True)
    example, address = (tmp_path / "example.html").read_text(), page.url
    (tmp_path / "faulty.html").write_text(example.replace("const axes =", "y.data[1] += 256; const axes ="))
    for name, verdict in (("example", ", right"), ("faulty", ", WRONG in 1 elements")):
        page.goto(f"{address}{name}.html")
        log = page.locator("#log", has_text=re.compile("done|failed")).inner_text()
        assert (log.count(verdict), log.split()[-1]) == (7, "done"), log


def test_a_winner_runs_only_where_the_device_offers_what_it_needs(page, tmp_path):
    cases = [CASES[4], gemm("f32", 40, 40, 40), gemm("f16", 64, 64, 64)]
    dotted, _, halves = (backend_named("webgpu").ranked(case.problem, LARGE_GPU) for case in cases)
    many_threads = Candidate.of("square", {"tile": 32})
    winners = [dotted[0], many_threads, next(c for c in halves if "matrix" in c.family)]
    entries = export_kernels(cases, LARGE_GPU, tmp_path, winners)
    assert [entry.candidate for entry in entries] == winners
    used = use(page, tmp_path, entries, plain_device=True)
    assert [config == str(winner) for config, winner in zip(used, winners, strict=True)] == [
        True,
        False,
        False,
    ]


@pytest.mark.slow
def test_a_winner_past_the_default_limits_runs_where_the_adapter_allows_it(page, tmp_path):
    case, backend = gemm("f32", 128, 128, 128), backend_named("webgpu")
    default_limits, raised = (replace(LARGE_GPU, shared_bytes=n << 10, group_threads=256) for n in (16, 32))
    ranked = backend.ranked(case.problem, raised)
    winner = next(
        c for c in ranked if c.family == "tiled" and backend.why_illegal(case.problem, c, default_limits)
    )
    entries = export_kernels([case], raised, tmp_path, [winner])
    assert use(page, tmp_path, entries) == [str(winner)]
    assert use(page, tmp_path, entries, plain_device=True) != [str(winner)]


@pytest.mark.slow
def test_tensors_past_the_largest_binding_are_cut_up(page, tmp_path):
    cases = [CASES[0], CASES[4], CASES[6], CASES[8], trilu("f32", (2, 40, 50), "upper")]
    entries = export_kernels(cases, replace(LARGE_GPU, binding_bytes=1024), tmp_path)
    assert '"regions": null' not in (tmp_path / "tuned-calls.js").read_text()
    use(page, tmp_path, entries)
