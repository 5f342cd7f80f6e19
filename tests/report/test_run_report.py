import json
import math
from dataclasses import replace

import pytest

from tilewright.kernel.device import Device
from tilewright.report.documents import run_document
from tilewright.report.progress import time_left
from tilewright.report.run_table import run_lines
from tilewright.report.summary import summarize
from tilewright.report.units import duration, figure
from tilewright.tuning.results import CaseResult, MetricResult, RunResult

DEVICE = Device("cuda", 0, "Some GPU", "sm_90", "1", "2", 132, 2**36)
FAST = CaseResult(
    name="fast",
    op="Gemm",
    dtype="float32",
    batch=1,
    m=1000,
    n=1000,
    k=1000,
    flops=2 * 10**9,
    bytes=12 * 10**6,
    kernel="split_f16",
    time_us=20.0,
    default_us=25.0,
    peer="cuBLAS",
    peer_us=80.0,
    metrics=(MetricResult("gflops", 100_000.0),),
)
SLOW = replace(FAST, name="slow", peer_us=5.0)
WRONG = replace(
    FAST, name="bad", status="wrong", reason="row 3 is off", time_us=None, peer_us=None, metrics=()
)


def printed(*cases, width=None):
    return run_lines("tune", RunResult(device=DEVICE, cases=cases), width)


def row(name, lines):
    return next(" ".join(line.split()) for line in lines if line.startswith(name))


def test_a_row_has_the_time_the_rates_and_both_ratios():
    assert row("fast", printed(FAST)) == "fast split_f16 20.0 µs 100 TFLOP/s 100000 GFLOP/s 1.25× 4.00×"


def test_work_that_memory_bounds_is_shown_in_bytes():
    assert "600 GB/s" in row("fast", printed(replace(FAST, op="Trilu", flops=0)))


def test_a_case_that_is_not_ok_shows_its_status_and_reason():
    lines = printed(FAST, WRONG)
    assert row("bad", lines) == "bad WRONG"
    assert "  row 3 is off" in lines


def test_each_mark_leads_to_its_note():
    marked = replace(SLOW, fits_cache=True, packed=True, peer_caveat="the bare product", peer="cuBLASLt")
    lines = printed(FAST, marked)
    notes = " | ".join(row(f"{mark}: ", lines) for mark in row("slow", lines).split()[-1])
    assert all(words in notes for words in ("cache", "packed", "cuBLASLt: the bare product"))
    assert row(f"{row('fast', lines).split()[-1]}: ", lines).endswith("the peer is cuBLAS")


def test_a_narrow_terminal_loses_nothing():
    name = "a-long-name-" * 6
    cases = (FAST, replace(SLOW, name=name, fits_cache=True), replace(WRONG, reason="so many words " * 20))
    narrow = printed(*cases, width=80)
    assert max(map(len, narrow)) <= 80
    assert set(" ".join(printed(*cases)).split()) <= set(" ".join(narrow).replace("case:", "case").split())


def test_a_name_is_only_ever_text():
    lines = printed(replace(FAST, name="[bold]x[/] :smile:\x1b[2J\n"))
    assert row("[bold]", lines).startswith(r"[bold]x[/] :smile:\x1b[2J\n split_f16")
    assert "".join(lines).isprintable()


def test_the_summary_is_a_geometric_mean_with_its_worst_case():
    half, packed = replace(FAST, dtype="float16", peer_us=160.0), replace(FAST, packed=True)
    summaries = summarize([FAST, SLOW, WRONG, half, packed])
    assert [(s.dtype, s.packed, s.compared, s.cases, s.worst, s.worst_case) for s in summaries] == [
        ("float32", False, 2, 3, 0.25, "slow"),
        ("float16", False, 1, 1, 8, "fast"),
        (None, False, 3, 4, 0.25, "slow"),
        ("float32", True, 1, 1, 4, "fast"),
    ]
    assert [s.geometric_mean for s in summaries] == pytest.approx([1, 8, 2, 4])
    assert row("Gemm float32", printed(FAST, SLOW, WRONG)) == "Gemm float32 2 of 3 1.00× 0.25× slow"


def test_the_json_is_strict():
    result = RunResult(device=DEVICE, cases=(FAST, replace(WRONG, error=math.nan, peer_error=math.inf)))
    document = json.loads(run_document("tune", result), parse_constant=pytest.fail)
    assert (document["format"], document["device"]["backend"]) == (1, "cuda")
    assert (document["cases"][1]["error"], document["cases"][1]["peer_error"]) == (None, None)
    assert document["summary"][0]["geometric_mean"] == pytest.approx(4)


def test_figures_keep_three_digits_across_unit_boundaries():
    assert [duration(us) for us in (1.2, 99.96, 999.6, 2.5e6)] == ["1.20 µs", "100 µs", "1.00 ms", "2.50 s"]
    assert [figure(value) for value in (0.105, 0.0421, 0)] == ["0.105", "0.042", "0"]


def test_time_left_follows_the_pace_so_far():
    assert [time_left(30, done, 4) for done in (0, 1, 4)] == ["-:-- left", "1:30 left", "0:00 left"]


def test_a_shape_lists_run_ends_with_the_time_of_all_its_calls():
    cases = (replace(FAST, calls=1000), replace(SLOW, calls=200))
    assert printed(*cases)[-1] == "Time for all 1,200 calls: 24.0 ms, against 81.0 ms for cuBLAS (3.38×)."
    cases += (replace(WRONG, calls=7), replace(FAST, name="alone", peer_us=None, calls=3), FAST)
    assert printed(*cases)[-1].startswith("Time for 1,200 of the 1,210 calls: 24.0 ms, against 81.0 ms")
    workload = json.loads(run_document("check", RunResult(device=DEVICE, cases=cases)))["workload"]
    assert workload == {"calls": 1210, "calls_left_out": 10, "time_us": 24_000, "peer_us": 81_000}
    assert printed(replace(FAST, peer_us=None, calls=3))[-1] == "Time for all 3 calls: 60.0 µs."
