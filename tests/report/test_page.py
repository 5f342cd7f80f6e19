"""The HTML report of a run, in headless Chromium with no network."""

from dataclasses import replace

import pytest
from chromium import browser_page
from cuda_devices import H100
from report.results import tilewright

from tilewright.backends import backend_named, find_device
from tilewright.formats.shorthand import gemm, trilu
from tilewright.kernel.trial import Timing, Trial
from tilewright.library.ledger import Ledger
from tilewright.library.store import Library
from tilewright.report.documents import run_document
from tilewright.tuning.results import RunResult, describe

MARKUP = '</script><img src=x onerror="document.title=1">$x^$ {{7*7}} 矩陣'
CASES = [
    replace(gemm("f16", 512, 512, 512), name=MARKUP),
    replace(gemm("f32", 64, 128, 256), name="small"),
    replace(trilu("f32", (4, 64, 64), "lower"), name="mask"),
]


def write_report(folder, device):
    """Of a run with made-up times, in which the fifth candidate of each search was wrong."""
    backend, library = backend_named(device.backend), Library(folder / "library")
    ledger, rows, sources = Ledger(library, device), [], []
    for case, time_us in zip(CASES, (90.0, 1100.0, 5.0), strict=True):
        ranked = backend.ranked(case.problem, device)[:5]
        for number, candidate in enumerate(ranked):
            timed = Trial(candidate, "ok", timing=Timing(time_us * (1.4 - number / 10), 1, 9))
            trial = Trial(candidate, "wrong", "an edge is <b>off</b>") if number == 4 else timed
            ledger.record(case.problem, trial, backend.source_hash(case.problem, candidate, device))
        figures = {"time_us": time_us, "peer": "A peer", "peer_us": 180.0}
        rows.append(replace(describe(case), kernel=ranked[1].family, config=ranked[1].config, **figures))
        sources.append(backend.source(case.problem, ranked[1], device))
    ledger.close()
    rows.append(replace(describe(CASES[1]), name="huge", status="skipped", reason="needs 9 TiB"))
    result = RunResult(device=device, cases=tuple(rows))
    (folder / "result.json").write_text(run_document("tune", result, CASES, library.path))
    library.path.unlink()  # The result alone is enough.
    assert tilewright("report", folder / "result.json", "-o", folder / "report.html").exit_code == 0
    return sources


@pytest.fixture(scope="module")
def browser():
    with browser_page(offline=True) as opened:
        yield opened


@pytest.fixture
def open_report(browser, tmp_path):
    (page, errors), requests = browser, []

    def opened(device):
        sources = write_report(tmp_path, device)
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        return page, sources

    yield opened
    assert (errors, requests) == ([], [(tmp_path / "report.html").as_uri()])


def test_the_page_shows_the_run_and_its_table_sorts_and_filters(open_report):
    page, sources = open_report(H100)
    expected = {
        "summary": "Gemm float16",
        "machine": "sm_90",
        "speed": "36.00×",
        "roofline": "FLOPs for each byte moved",
        "search": "geometric mean",
        "parameters": "Typical effect",
        "rejected": "an edge is <b>off</b>",
    }
    assert [name for name, text in expected.items() if text not in page.text_content(f"#{name}")] == []
    assert all(text in page.text_content("#rejected") for text in ("needs 9 TiB", "bytes of shared memory"))
    assert (page.title(), page.locator("img, b").count()) == ("Tilewright on H100", 0)

    def names():
        return page.locator("#cases tbody tr:visible td:first-child").all_text_contents()

    assert names() == [MARKUP, "small", "mask", "huge"]
    page.click("#cases th:has-text('Time')")
    assert names() == ["mask", MARKUP, "small", "huge"]
    page.click("#cases th:has-text('Time')")
    assert names() == ["small", MARKUP, "mask", "huge"]
    page.fill("#filter", "GEMM 64x128 ok")
    assert names() == ["small"]
    page.click("#cases tr:visible a")
    assert page.locator("#sources pre:visible").all_text_contents() == [sources[1]]


def test_a_long_source_unfolds_when_it_is_opened(open_report):
    page, sources = open_report(find_device("cpu"))
    assert len(page.text_content("#source-0 pre")) < len(sources[0])
    page.click("#source-0 summary")
    page.locator("#source-0 pre", has_not_text="needs JavaScript").wait_for()
    assert page.text_content("#source-0 pre") == sources[0]
