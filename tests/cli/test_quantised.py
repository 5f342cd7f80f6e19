"""Quantised weights through the commands."""

import json

import numpy as np
import onnx
import pytest
from bench_files import load, saved, suite, tensor
from typer.testing import CliRunner

import tilewright as tw
from tilewright.cli.app import app

SHAPE = ("--gemm", "3x24x100", "--weights", "int4", "--block-size", "16")
INPUTS = {
    "aT": tensor([2, 40], "float16"),
    "bT": tensor([6, 3, 8], "uint8", dist="q4pair"),
    "scalesT": tensor([6, 3], "float16", dist="uniform", min=0.01, max=0.1),
    "zeroPointsT": tensor([6, 3], "float16"),
    "biasT": tensor([6], "float16"),
}
ATTRS = {"K": 40, "N": 6, "bits": 4, "block_size": 16}


def run(*arguments, status=0):
    done = CliRunner().invoke(app, list(map(str, arguments)))
    assert done.exit_code == status, done.output
    return done


def rows_of(*arguments):
    return json.loads(run(*arguments, "--json", "-").stdout)["cases"]


@pytest.mark.parametrize("precision", ["full", "int8"])
def test_a_shape_is_tuned_beside_onnx_runtime_and_its_winner_is_found_again(precision):
    options = (*SHAPE, "--precision", precision, "--backend", "cpu")
    (tuned,) = rows_of("tune", *options, "--trials", 2)
    described = [tuned[key] for key in ("status", "op", "weights", "block_size", "precision", "peer")]
    assert described == ["ok", "MatMulNBits", "int4", 16, precision, "ONNX Runtime"]
    assert tuned["bytes"] == 4 * 3 * (100 + 24) + 24 * (7 * 8 + 7 * 4 + 4)
    assert rows_of("check", *options)[0]["choice"] == "the library's winner"
    assert "float32,int4" in run("library", "list").stdout


def test_a_bench_json_names_the_operator_and_is_written_back(tmp_path):
    case = {"name": "layer", "attrs": ATTRS | {"accuracy_level": 4}, "inputs": INPUTS}
    case["bench"] = {"metrics": [{"type": "gflops", "value": "2 * numel(shapes.yT) * 40"}]}
    path = saved(tmp_path, suite(case, op="com.microsoft.MatMulNBits"))
    (row,) = rows_of("bench", path, "--backend", "cpu")
    assert [row[key] for key in ("status", "m", "n", "k", "precision")] == ["ok", 2, 6, 40, "int8"]
    run("export", *SHAPE, "--backend", "cpu", "--format", "bench", "-o", tmp_path / "out")
    (written,) = (tmp_path / "out").glob("*.json")
    assert rows_of("show", written)[0]["inputs"] == rows_of("show", *SHAPE)[0]["inputs"]


@pytest.mark.parametrize(
    ("attrs", "inputs", "message"),
    [
        ({"block_size": 32}, {}, r"it must be \[6, 2, 16\]"),
        ({"N": 5}, {}, r"with N=5 it must be \[5, 3, 8\]"),
        ({"accuracy_level": 5}, {}, "accuracy_level is from 0 to 4"),
        ({}, {"scalesT": tensor([3, 6], "float16")}, r"it must be \[6, 3\] or \[18\]"),
    ],
)
def test_a_bench_json_that_does_not_fit_gives_the_expected_shape(tmp_path, attrs, inputs, message):
    with pytest.raises(tw.InputError, match=message):
        load(tmp_path, suite({"attrs": ATTRS | attrs, "inputs": INPUTS | inputs}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--weights", "int4"], "needs --gemm"),
        (["--gemm", "1x2x3", "--weights", "int3"], "one of int2, int4, int8"),
        (["--gemm", "1x2x3", "--weights", "int4", "--dtype", "s8"], "f32, f16 or bf16"),
        (["--gemm", "1x2x3", "--block-size", "16"], "needs --weights"),
        (["--gemm", "1x2x3", "--precision", "int8"], "--precision is 'full', 'tf32' or 'fp8'"),
    ],
)
def test_options_that_do_not_fit_are_refused(arguments, message):
    assert message in run("show", *arguments, status=2).output


def test_a_saved_plan_is_read_again_and_exported(tmp_path):
    node = "com.microsoft.MatMulNBits<K = 40, N = 6, block_size = 16>(x, b, scales)"
    imports = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{imports} g (float[3, 40] x) => (float[] y) {{ y = {node} }}")
    weights = {"b": np.arange(144, dtype="uint8").reshape(6, 3, 8), "scales": np.arange(18, dtype="float32")}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    onnx.save(model, tmp_path / "model.onnx")
    run(
        "plan",
        tmp_path / "model.onnx",
        "--backend",
        "cpu",
        "--trials",
        1,
        "-o",
        plan := tmp_path / "plan.json",
    )
    assert [(row["op"], row["weights"], row["k"]) for row in rows_of("show", plan)] == [
        ("MatMulNBits", "int4", 40)
    ]
    run("export", plan, "--backend", "cpu", "-o", tmp_path / "out")
    assert "tuned_select_matmul_nbits" in (tmp_path / "out" / "tuned.h").read_text()


def test_a_programs_calls_are_recorded_and_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_RECORD", str(path := tmp_path / "calls.jsonl"))
    a, values = np.ones((3, 47), "float32"), np.ones((47, 5), "int8")
    tw.matmul(a, tw.quantize(a.T, bits=2))
    tw.matmul(a, tw.Scaled(values, 0.5))
    tw.matmul(tw.Scaled(values.T, 2.0), tw.Scaled(values, 0.5, 1))
    monkeypatch.delenv("TILEWRIGHT_RECORD")
    rows = rows_of("check", path, "--backend", "cpu")
    assert [(row["status"], row["weights"]) for row in rows] == [("ok", "int2"), ("ok", "int8"), ("ok", None)]
