"""The Triton module, in a program that cannot import Tilewright. With no GPU, it is exported for an H100."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest
from cuda_devices import H100
from export.exported import CASES, DOUBLE, Exercise, export_kernels, faults

from tilewright.backends import backend_named, find_device
from tilewright.export.merging import merged_modules
from tilewright.formats.shorthand import gemm

pytestmark = pytest.mark.skipif(
    not (find_spec("triton") and find_spec("torch")), reason="needs the cuda extra"
)

USER = Path(__file__).with_name("triton_user.py")
HOPPER_CASES = [
    replace(gemm("f16", 72, 64, 128, "nt"), name="bulk"),
    replace(gemm("f32", 70, 40, 96), name="split"),
]
INTERPRETING = "TRITON_INTERPRET" in os.environ


def python(folder, *arguments, interpret=INTERPRETING):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    environment |= {"TRITON_INTERPRET": "1"} if interpret else {}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def export_with_hopper_winners(cases, device, folder):
    rankings = [backend_named("cuda").ranked(case.problem, device) for case in HOPPER_CASES]
    winners = [next((c for c in ranked if c.family.endswith("tma")), ranked[0]) for ranked in rankings]
    return export_kernels([*HOPPER_CASES, *cases], device, folder, winners)


@pytest.mark.parametrize("tuned_on", ["this GPU", "another GPU"])
def test_results_match_the_reference(tmp_path, tuned_on):
    if tuned_on == "this GPU" and INTERPRETING:
        pytest.skip("needs a GPU")
    device = H100 if INTERPRETING else find_device("cuda")
    if tuned_on == "another GPU":
        device = replace(device, architecture="sm_elsewhere")
    entries = export_with_hopper_winners([*CASES, DOUBLE], device, tmp_path)
    exercises = [Exercise(entry, tmp_path) for entry in entries]
    (tmp_path / "calls.json").write_text(json.dumps([exercise.as_json() for exercise in exercises]))
    refusal = python(tmp_path, USER, "run")
    assert faults(exercises) == {}
    assert "no kernel was exported for MatMul(a=float32[3, 4], b=float32[4, 5])" in refusal
    assert "MatMul(a=float32[2, 3, 9, 16]" in refusal
    assert python(tmp_path, "example.py", interpret=False).count("starting with") == 4


def test_hopper_gets_the_winners_and_another_card_plain_triton(tmp_path):
    export_with_hopper_winners([], H100, tmp_path)
    for architecture, on_hopper in (("sm_90", True), ("sm_80", False)):
        programs = json.loads(python(tmp_path, USER, "compile", architecture, interpret=False))
        assert ["cp.async.bulk.tensor" in "".join(launches) for launches in programs] == [on_hopper] * 2


def test_merged_modules_keep_their_own_names():
    functions = "def half(STEP):\n    return STEP / 2\n\n\ndef f():\n    return half(STEP=STEP)\n"
    source = "import math\n\nSTEP = {0}\n\n\n" + functions
    imports, bodies = merged_modules({source.format(2): 1, source.format(6): 2})
    names = {}
    exec("\n".join([*imports, *bodies]), names)
    assert (imports, names["f_1"](), names["f_2"]()) == (["import math"], 1, 3)
