"""A program that was written against a release runs unchanged."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from report.results import tilewright

HERE = Path(__file__).parent
NOT_IN_EVERY_RUN = (".notices", ".searches.rejected.", ".warnings")  # Lists that may be empty.


@pytest.mark.thorough
def test_the_program_of_e64f138_runs_and_meets_every_name_again(tmp_path):
    pytest.importorskip("torch")
    done = subprocess.run([sys.executable, HERE / "program.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    then, now = (json.loads((x / "interface.json").read_text()) for x in (HERE / "e64f138", tmp_path))
    lost = {(of, name) for of, names in then.items() for name in names if name not in now.get(of, ())}
    assert {(of, name) for of, name in lost if not name.startswith(NOT_IN_EVERY_RUN)} == set()


def test_the_noisy_result_of_e64f138_still_gets_a_warning():
    result = HERE / "e64f138" / "result.json"
    (warning,) = json.loads(tilewright("compare", result, result, "--json", "-").stdout)["warnings"]
    assert "quieter machine" in warning
