"""The commands as a user runs them, on the cpu back end."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from bench_files import gemm_case, saved, suite, tensor

COMMAND = [sys.executable, "-m", "tilewright"]
CONTRACT = "name op dtype batch m n k status reason kernel config trials time_us default_us peer peer_us"


def tilewright(*arguments, **environment):
    command = [*COMMAND, *map(str, arguments)]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, timeout=300
    )
    assert result.returncode == 0, result.stderr
    return result


def results(*arguments):
    return json.loads(tilewright(*arguments, "--backend", "cpu", "--json", "-").stdout)


def test_devices_lists_the_processor():
    (device,) = results("devices", "--threads", "1")["devices"]
    assert (device["backend"], device["units"]) == ("cpu", 1)


def test_check_passes_the_demo():
    cases = results("check")["cases"]
    assert [(case["status"], case["time_us"]) for case in cases] == [("ok", None)] * 6


@pytest.mark.slow
def test_tune_stores_a_winner_that_bench_uses_and_a_second_tune_resumes(tmp_path):
    case = gemm_case(
        inputs={"a": tensor([48, 64]), "b": tensor([64, 80])},
        tunableSpace={"TILE": [4, 8]},
        bench={"metrics": [{"type": "gflops", "value": 1000}]},
    )
    path = saved(tmp_path, suite(case))
    document = results("tune", path, "--trials", 2)
    (tuned,) = document["cases"]
    assert set(CONTRACT.split()) <= tuned.keys()
    assert (tuned["status"], tuned["trials"]) == ("ok", 2)
    assert 0 < tuned["time_us"] <= tuned["default_us"]
    assert tuned["metrics"] == [{"type": "gflops", "value": pytest.approx(1 / tuned["time_us"])}]
    assert document["summary"][0]["worst"] == pytest.approx(tuned["peer_us"] / tuned["time_us"])
    assert sum("TILE" in notice for notice in document["notices"]) == 1

    (benched,) = results("bench", path)["cases"]
    assert (benched["kernel"], benched["config"]) == (tuned["kernel"], tuned["config"])
    assert results("tune", path, "--trials", 2)["cases"][0]["trials"] == 0


def test_a_case_too_large_is_skipped_and_the_others_run(tmp_path):
    huge = gemm_case("huge", inputs={"a": tensor([10**7, 10**7]), "b": tensor([10**7, 10**7])})
    path = saved(tmp_path, suite(huge, gemm_case("small")))
    table = tilewright("bench", path, "--backend", "cpu", "--packed", PYTHONIOENCODING="ascii").stdout
    words = {line.split()[0]: line.split() for line in table.splitlines() if line}
    assert words["huge"][1] == "SKIPPED"
    assert words["small"][3] in ("us", "ms")
    assert "packed beforehand" in table


def test_ctrl_c_gives_status_130_and_the_results_so_far(tmp_path):
    path, library = tmp_path / "result.json", Path(os.environ["TILEWRIGHT_LIBRARY"])
    command = [*COMMAND, "tune", "--backend", "cpu", "--trials", "500", "--json", path]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as process:
        try:
            while process.poll() is None and not (
                library.exists() and psutil.Process(process.pid).children()
            ):
                time.sleep(0.1)
            time.sleep(1)
            os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
            table, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, "Traceback" in errors) == (130, False), errors
    assert "Interrupted" in table
    assert len(json.loads(path.read_text())["cases"]) == 6
