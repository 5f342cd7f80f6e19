"""`plan` as a user runs it, and what becomes of the file that it saves."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from cuda_devices import H100
from typer.testing import CliRunner

from tilewright.backends import backend_named
from tilewright.cli.app import app
from tilewright.dispatch.dispatcher import Dispatcher
from tilewright.formats.plan_file import read_plan
from tilewright.formats.saved_call import call_members
from tilewright.kernel.asked import asked_candidate
from tilewright.plan.configs import assign, read_config
from tilewright.plan.sources import open_model
from tilewright.problem.errors import InputError

GRAPH = """g (float[batch, 32] x) => (float[batch, batch] y) {
    first = MatMul(x, w)
    second = MatMul(first, w)
    turned = Transpose(x)
    y = MatMul(second, turned)
}"""
VERSION_1 = """{"format": 1, "command": "plan", "model": "m.onnx",
 "device": {"backend": "cuda", "index": 0, "name": "H100", "architecture": "sm_90", "units": 132,
  "memory_bytes": 1000, "cache_bytes": [1000], "shared_bytes": 232448, "features": ["tf32"],
  "group_threads": 0, "binding_bytes": 0},
 "cases": [{"name": "up", "op": "Gemm", "status": "ok", "kernel": "tiled",
  "config": {"rows": 32, "columns": 64, "depth": 32, "warps": 4, "stages": 3, "sliced": false, "swap": false},
  "call": {"inputs": {"a": {"dtype": "float32", "shape": [8, 64], "strides": [64, 1], "aligned": true},
                      "b": {"dtype": "float32", "shape": [96, 64], "strides": [64, 1], "aligned": true}},
   "trans_a": false, "trans_b": true, "upper": true, "packed": true, "extended": true, "precision": "full",
   "activation": "gelu", "alpha": 0.5, "beta": 1.0, "diagonal": 0}}]}"""


def tilewright(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def test_a_model_is_planned_beside_a_config_saved_and_exported(onnx_file, tmp_path):
    model = onnx_file(GRAPH, w=np.random.default_rng(0).standard_normal((32, 32), np.float32))
    entry = {"work_group_tile_sizes": [4, 16, 16]}
    (config := tmp_path / "c.json").write_text(json.dumps({"options": [entry, entry, None]}))
    options = ["--shape", "batch=8", "--backend", "cpu", "--trials", 2, "--threads", 1]
    result = tilewright("plan", model, *options, "--config", config, "-o", saved := tmp_path / "plan.json")
    assert "3 operators, 2 distinct problems" in result.stdout
    assert "which is to be expected" in " ".join(result.stdout.split())
    assert "on cpu, the file's tile sizes" in result.stdout

    document = json.loads(saved.read_text())
    cases = document["cases"]
    assert [(c["name"], c["count"], c["entry"], c["status"], bool(c["space_us"])) for c in cases] == [
        ("first", 2, 0, "ok", True),
        ("second", 2, 1, "ok", True),
        ("y", 1, 2, "ok", False),
    ]
    assert [bool(case["trials"]) for case in cases] == [True, False, True]
    assert cases[0]["time_us"] <= cases[0]["space_us"]
    assert sum(case["share"] for case in cases) == pytest.approx(1)
    assert document["totals"]["peer_us"] == pytest.approx(sum(case["peer_us"] for case in cases))
    assert [(c["plan"], c["checked"], c["wrong"]) for c in document["checks"]] == [
        ("tuned", 3, 0),
        ("file", 2, 0),
    ]

    operators = open_model(model, {"batch": 8}).operators
    assignments, notices = assign(read_config(str(saved)), operators, "plan.json")
    assert [dict(assignments[place].asked.settings) for place in range(3)] == [c["config"] for c in cases]
    assert notices == []
    shown = json.loads(tilewright("show", saved, "--json", "-").stdout)
    assert [case["name"] for case in shown["cases"]] == ["first", "y"]

    tilewright("export", saved, "--format", "shark", "--backend", "cpu", "-o", tmp_path / "out")
    exported, _ = assign(read_config(str(tmp_path / "out/tuned.shark.json")), operators, "exported")
    assert [exported[place].asked.depth for place in range(3)] == [case["config"]["depth"] for case in cases]


def test_an_illegal_entry_is_reported_by_entry_and_operator_and_the_run_goes_on(onnx_file, tmp_path):
    model = onnx_file("g (float[2, 8] x) => (float[2, 8] y) { y = MatMul(x, w) }", w=np.eye(8, dtype="f4"))
    saved = json.loads(VERSION_1)
    saved["cases"][0] |= {"op": "MatMul", "call": call_members(open_model(model, {}).operators[0])}
    (config := tmp_path / "gpu.json").write_text(json.dumps(saved))
    result = tilewright("plan", model, "--backend", "cpu", "--trials", 1, "--config", config, "--json", "-")
    assert "entry 0 for y (2×8×8): illegal here: it is a kernel of the cuda back end" in result.stderr
    assert [(case["status"], case["space_us"]) for case in json.loads(result.stdout)["cases"]] == [
        ("ok", None)
    ]


def test_a_difference_beyond_rounding_is_called_unexpected(onnx_file, monkeypatch):
    model = onnx_file("g (float[2, 8] x) => (float[2, 8] y) { y = MatMul(x, w) }", w=np.eye(8, dtype="f4"))
    matmul = Dispatcher.matmul
    monkeypatch.setattr(
        Dispatcher, "matmul", lambda *args, **options: matmul(*args, **options) * np.float32(2)
    )
    result = tilewright("plan", model, "--backend", "cpu", "--trials", 1, status=1)
    assert "by 1.0e+00, which is more than expected" in " ".join(result.stdout.split())


def test_bad_input_ends_before_any_tuning(attention_file, tmp_path):
    shape = ["--shape", "batch=1,sequence=2", "--backend", "cpu"]
    assert "sequence_length" in tilewright("plan", attention_file, "--shape", "batch=1", status=2).stderr
    assert (
        "no such file"
        in tilewright("plan", attention_file, *shape, "--config", tmp_path / "c", status=2).stderr
    )
    assert "is an input" in tilewright("plan", attention_file, *shape, "-o", attention_file, status=2).stderr


def test_the_first_version_of_the_plan_file_is_read():
    (case,) = read_plan(VERSION_1, "p").operators
    problem = case.problem
    assert (problem.m, problem.n, problem.k, problem.packed) == (8, 96, 64, True)
    assert problem.epilogue.activation == "gelu"
    assert (case.alpha, case.asked.family, dict(case.asked.settings)["columns"]) == (0.5, "tiled", 64)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"format": 1', '"format": 2', "format 2, and this release reads 1"),
        ("[96, 64]", "[96, 65]", r"cases\[0\].call: .*do not multiply"),
        ('"gelu"', '"tanh"', "activation: unknown value"),
        ('"warps": 4', '"warps": [4]', "config: expected"),
    ],
)
def test_a_newer_or_damaged_plan_is_refused(old, new, complaint):
    with pytest.raises(InputError, match=complaint):
        read_plan(VERSION_1.replace(old, new), "p")


@pytest.mark.parametrize("batch", [1, 32])
def test_any_h100_winner_exports_as_an_entry_that_is_legal_there(minilm, tmp_path, batch):
    cuda, cases, operators = backend_named("cuda"), [], []
    for case in (*minilm.operators[:8], minilm.operators[-1]):
        a = case.signature.a
        a = replace(a, shape=(batch, *a.shape[1:]), strides=(a.span, *a.strides[1:]))
        case = replace(case, signature=replace(case.signature, a=a))
        for kernel in {each.family: each for each in reversed(cuda.ranked(case.problem, H100))}.values():
            row = {"name": case.name, "op": case.signature.op, "status": "ok", "call": call_members(case)}
            cases.append(row | {"kernel": kernel.family, "config": kernel.config})
            operators.append(case)
    document = {"format": 1, "command": "plan", "model": "m", "device": asdict(H100), "cases": cases}
    (saved := tmp_path / "plan.json").write_text(json.dumps(document))
    tilewright("export", saved, "--format", "shark", "--backend", "cpu", "-o", tmp_path / "c.json")
    assignments, notices = assign(read_config(str(tmp_path / "c.json")), operators, "c")
    assert notices == []
    for place, case in enumerate(operators):
        assert asked_candidate(cuda, case.problem, assignments[place].asked, H100)[0].family == "as_written"


def test_other_inputs_export_as_a_keyed_config(tmp_path):
    tilewright("export", "--gemm", "8x16x32", "--format", "shark", "--backend", "cpu", "-o", tmp_path)
    assert [entry.sizes for entry in read_config(str(tmp_path / "tuned.shark.json")).entries] == [
        (1, 8, 16, 32)
    ]
