"""The roofline's roofs come from the device's measured peaks, and not from the run's kernels."""

import json

import pytest
from report.results import case, result_file, tilewright


def roofline_of(path):
    page = tilewright("report", path, "-o", "-").stdout
    return page[page.index('<section id="roofline">') :].partition("</section>")[0]


def test_the_roofs_are_the_peaks_however_fast_the_kernels_were(tmp_path):
    peaks = {"memory_gbs": 3000.0, "gflops": {"float32": 250000.0, "tf32": 400000.0}}
    cases = [case("x"), case("lossy", precision="tf32"), case("unmeasured", dtype="float64")]
    drawn = roofline_of(result_file(tmp_path / "r.json", *cases, peaks=peaks))
    for label in (
        "float32, peak 250,000 GFLOP/s",
        "tf32, peak 400,000 GFLOP/s",
        "peak 3,000.0 GB/s",
        "float64<",
    ):
        assert label in drawn


def test_a_result_without_peaks_has_no_roofs_and_says_so(tmp_path):
    drawn = roofline_of(result_file(tmp_path / "r.json", case("x"), case("mask", op="Trilu", flops=0)))
    assert ("<svg" in drawn, "peak " in drawn, "no roofs" in drawn) == (True, False, True)


def test_a_peak_that_no_device_has_is_refused(tmp_path):
    run = tilewright(
        "report", result_file(tmp_path / "r.json", case("x"), peaks={"memory_gbs": -1}), "-o", "-"
    )
    assert (run.exit_code, "peaks.memory_gbs" in run.stderr) == (2, True)


@pytest.mark.parametrize(("command", "types"), [("bench", {"float16", "int8"}), ("check", set())])
def test_a_run_that_times_measures_the_peak_of_each_of_its_types(command, types):
    problems = ["--gemm", "8x8x8", "--dtype", "f16", "--gemm", "8x8x8", "--dtype", "s8"]
    peaks = json.loads(tilewright(command, *problems, "--backend", "cpu", "--json", "-").stdout)["peaks"]
    assert {name for name, rate in peaks["gflops"].items() if rate > 0} == types
    assert bool(peaks["memory_gbs"]) == bool(types)
