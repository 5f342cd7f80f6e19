"""Shape lists through the commands that run and export kernels."""

import json
import os
import subprocess
import sys

import pytest
from bench_files import load, saved
from typer.testing import CliRunner

import tilewright as tw
from tilewright.cli.app import app

LOG = """\
hipblaslt-bench -m 40 -n 24 -k 32 --transA T --lda 48 --ldd 50 --bias_vector --activation_type gelu
hipblaslt-bench -m 40 -n 24 -k 32 --beta 0.5 --bias_vector --batch_count 2 --c_type f32_r --d_type f32_r
rocblas-bench -f gemm_ex -m 40 -n 24 -k 32 --transposeA T --a_type i8_r --b_type i8_r --d_type i32_r
rocblas-bench -f gemm -r z -m 40 -n 24 -k 32
GemmAndBiasTunableOp_float_TN,tn_40_24_32_ld_32_32_40
"""
LAYER = """
import torch
from torch.utils.mkldnn import to_mkldnn
layer = to_mkldnn(torch.nn.Linear(64, 96))
for _ in range(3):
    layer(torch.ones(32, 64))
"""


def tilewright(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments), "--backend", "cpu"], catch_exceptions=False)


def test_each_kind_of_call_is_checked(tmp_path):
    run = tilewright("check", saved(tmp_path, LOG), "--json", tmp_path / "result.json")
    cases = json.loads((tmp_path / "result.json").read_text())["cases"]
    assert (run.exit_code, [case["status"] for case in cases]) == (1, ["ok"] * 4 + ["unsupported"])
    assert {(case["m"], case["n"], case["k"], case["calls"]) for case in cases} == {(40, 24, 32, 1)}


def test_exports_in_other_formats(tmp_path):
    log = saved(tmp_path, LOG, "products.log")
    run = tilewright("export", log, "--format", "tensile", "-o", tmp_path / "logic")
    assert (run.exit_code, "no input is one" in run.output) == (2, True)
    run = tilewright("export", log, "--format", "bench", "-o", tmp_path / "out.json")
    assert run.output.count("is left out") == 4
    (written,) = load(tmp_path, (tmp_path / "out.json").read_text()).cases
    assert written.signature == load(tmp_path, LOG).cases[-1].signature


@pytest.mark.slow
def test_a_real_programs_log_is_tuned(tmp_path):
    if not pytest.importorskip("torch").backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    output = subprocess.check_output([sys.executable, "-c", LAYER], env=os.environ | {"ONEDNN_VERBOSE": "1"})
    (row,) = tw.tune(saved(tmp_path, output), trials=1, backend="cpu").cases
    assert (row.status, row.m, row.n, row.k, row.calls) == ("ok", 32, 96, 64, 3)
