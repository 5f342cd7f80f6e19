"""`plan` over a range of sizes, and the export of that plan."""

import ctypes
import errno
import json

import numpy as np
import pytest
from export.test_row_ranges import NEEDS_CC, A, B, N, command, linked

LAYERS = """g (float[batch, sequence, 50] x) => (float[batch, sequence, sequence] y) {
    up = MatMul(x, w)
    turned = Transpose<perm=[0, 2, 1]>(up)
    y = MatMul(up, turned)
}"""


def planned(model, shape, saved):
    result = command("plan", model, "--shape", shape, "--backend", "cpu", "--trials", 1, "-o", saved)
    assert result.exit_code == 0, result.stderr
    return result, json.loads(saved.read_text())


@NEEDS_CC
def test_a_layer_is_exported_as_one_call_for_all_its_rows(onnx_file, tmp_path):
    result, plan = planned(onnx_file(LAYERS, w=B), "batch=2,sequence=1..10", saved := tmp_path / "plan.json")
    assert "Rows go from 2 to 20 in 1 operator" in result.stdout
    assert "y: more than the rows change" in result.stderr
    assert [case.get("rows") for case in plan["cases"]] == [[2, 20], None]
    result = command("export", saved, "--backend", "cpu", "-o", tmp_path)
    assert (result.exit_code, "not tuned" in result.stderr) == (0, False)
    function = linked(tmp_path)["tuned_run_up"]
    for rows in range(1, 22):
        out = np.zeros((rows, N), np.float32)
        status = function(ctypes.c_int64(rows), A.ctypes, B.ctypes, out.ctypes)
        assert status == (0 if 2 <= rows <= 20 else errno.ERANGE)
        np.testing.assert_allclose(out, A[:rows] @ B * (status == 0), atol=1e-4)

    for plan["cases"][0]["rows"] in ([2, 21], [0, 20], [20]):
        saved.write_text(json.dumps(plan))
        result = command("show", saved)
        assert (result.exit_code, "cases[0].rows" in result.stderr) == (2, True)


@pytest.mark.slow
def test_every_weight_of_a_transformer_takes_the_range(model_folder, tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_hidden_layers": 1}
    model = model_folder({"model_type": "bert", "architectures": ["BertModel"], **sizes})
    _, plan = planned(model, "batch=1,sequence=1..6", tmp_path / "plan.json")
    weights = [case for case in plan["cases"] if case["call"]["packed"] and case["m"] == 6]
    assert [case.get("rows") for case in weights] == [[1, 6]] * 6
