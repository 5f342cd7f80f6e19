"""Runs in a process of their own: interrupted, killed, and side by side."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import planted_backend
import psutil
import pytest
from planted_backend import Plant, gemm_case

import tilewright

# It has no `__main__` guard, and only it knows where the planted back end lies.
SCRIPT = """
import json, pickle, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.path.append({tests!r})
plant, cases = pickle.loads({payload!r})
result = plant.run("tune", cases)
print(json.dumps([result.interrupted, [[row.status, row.trials, row.time_us] for row in result.cases]]))
"""


@pytest.fixture
def start_run(tmp_path):
    runs = []

    def start(plant, cases):
        script = tmp_path / f"script{len(runs)}.py"
        tests = str(Path(planted_backend.__file__).parent)
        script.write_text(SCRIPT.format(tests=tests, payload=pickle.dumps((plant, cases))))
        environment = {**os.environ, "PYTHONPATH": str(Path(tilewright.__file__).parents[1])}
        command = [sys.executable, script]
        runs.append(subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, process_group=0))
        return runs[-1]

    yield start
    for run in runs:
        with run:
            run.kill()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("stage", ["random", "compile"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["SIGINT", "SIGKILL"])
@pytest.mark.slow
def test_a_signal_leaves_no_process_and_loses_no_trial(tmp_path, start_run, stage, number):
    # On the host, 12 trials open with 8, so tile 9 is compiled after those are stored.
    plant = Plant(tmp_path, tiles=10, runs_on_host=True, faults={(stage, 9): "hang"})
    run = start_run(plant, [gemm_case()])
    wait_until(lambda: plant.subjects("hanging"))
    descendants = psutil.Process(run.pid).children(recursive=True)
    assert len(descendants) >= 5, "a worker and a compiler with their guards, and the hung one's child"

    os.killpg(run.pid, number)
    printed, _ = run.communicate(timeout=60)
    wait_until(lambda: not any(map(is_running, descendants)))
    if number == signal.SIGINT:
        assert json.loads(printed) == [True, [["skipped", 8, None]]]

    (row,) = Plant(tmp_path, tiles=10, runs_on_host=True).run("tune", [gemm_case()]).cases
    assert (row.status, row.trials, row.config) == ("ok", 2, {"tile": 10})


@pytest.mark.slow
def test_two_runs_share_a_library(tmp_path, start_run):
    plant = Plant(tmp_path, trial_s=0.005)
    cases = [gemm_case(f"m{m}", m=m) for m in range(1, 9)]
    runs = [start_run(plant, cases[:6]), start_run(plant, cases[:1:-1])]
    for run in runs:
        interrupted, rows = json.loads(run.communicate(timeout=60)[0])
        assert not interrupted
        assert [(status, time_us) for status, _, time_us in rows] == [("ok", 92.0)] * 6
    assert [row.trials for row in plant.run("tune", cases).cases] == [0] * 8
