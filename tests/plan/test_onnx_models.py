"""Finding the operators of ONNX files, and running a model with a plan's kernels."""

import numpy as np
import pytest
from onnx_plans import checked, summary

from tilewright.backends import find_device
from tilewright.dispatch.dispatcher import Dispatcher
from tilewright.plan.dimensions import bind_dimensions, parse_ranges, sample_shapes
from tilewright.plan.onnx import check
from tilewright.plan.run import importance_of
from tilewright.plan.sources import open_model
from tilewright.problem.errors import InputError

SHAPE = {"batch": 2, "sequence": 5}


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def test_operators_come_depth_first_with_their_shapes_and_constants(attention_file):
    model = open_model(attention_file, SHAPE)
    assert summary(model) == [
        ("q", "2×5×16×16", True),
        ("k", "2×5×16×16", True),
        ("scores", "2×5×5×16", False),
        ("masked", "2×5×5", False),
        ("v", "2×5×16×16", True),
        ("mixed", "2×5×16×5", False),
        ("y", "10×16×16", True),
    ]
    trilu, gemm = model.operators[3], model.operators[-1]
    assert (trilu.signature.upper, trilu.diagonal) == (False, 1)
    assert (gemm.alpha, gemm.signature.trans_b, gemm.signature.bias.shape) == (0.5, True, (16,))
    assert (model.shape, model.notices) == ({"batch_size": 2, "sequence_length": 5}, ())


def test_an_unbound_dimension_is_named(attention_file, onnx_file):
    with pytest.raises(InputError, match=r"dimension sequence_length; add --shape sequence_length=N"):
        open_model(attention_file, {"batch": 1})
    unnamed = onnx_file("g (float[?, 4] x) => (float[?, 3] y) { y = MatMul(x, w) }", w=ones(4, 3))
    with pytest.raises(InputError, match=r"--shape x\.0=N"):
        open_model(unnamed, {})
    assert summary(open_model(unnamed, {"x.0": 7})) == [("y", "7×3×4", True)]


def test_names_bind_by_their_first_words_and_sums_follow():
    names = ["batch_size", "sequence_length", "past_sequence_length", "past_sequence_length + 1"]
    (given,) = sample_shapes(parse_ranges(["batch=2, sequence=3", "past=9,heigth=4"]))
    sizes, notices = bind_dimensions(names, given)
    assert list(sizes.values()) == [2, 3, 9, 10]
    assert ["'heigth'" in notice for notice in notices] == [True]


@pytest.mark.parametrize("text", ["batch", "batch=-1", "batch=1.5", "=3", "batch=1,batch=2"])
def test_a_malformed_shape_is_refused(text):
    with pytest.raises(InputError, match="--shape"):
        parse_ranges([text])


def test_a_weight_stays_constant_through_other_nodes(onnx_file):
    graph = """g (float[2, 64] x) => (float[2, 32] y) {
        scale = Constant<value_float = 0.5>()
        wide = DequantizeLinear(w, scale)
        turned = Transpose(wide)
        y = MatMul(x, turned)
    }"""
    model = open_model(onnx_file(graph, opset=13, w=ones(32, 64, dtype=np.int8)), {})
    assert summary(model) == [("y", "2×32×64", True)]
    assert [(each.checked, each.wrong) for each in checked(model).checks] == [(1, 0)]


def test_a_switch_among_the_inputs_chooses_the_branch(onnx_file):
    graph = """g (float[2, 4] x, bool[1] cached) => (float[2, ?] y) {
        y = If(cached) <
            then_branch = a () => (float[2, 3] short) { short = MatMul(x, narrow) },
            else_branch = b () => (float[2, 9] long) { long = MatMul(x, wide) }>
    }"""
    path = onnx_file(graph, narrow=ones(4, 3), wide=ones(4, 9))
    with pytest.raises(InputError, match="cached=N"):
        open_model(path, {})
    models = [open_model(path, {"cached": value}) for value in (1, 0)]
    assert [model.operators[0].sizes for model in models] == ["2×3×4", "2×9×4"]
    assert checked(models[0]).checks[0].checked == 1


def test_what_cannot_be_planned_is_reported(onnx_file):
    graph = """g (float[2, 4] x, int32[2, 2] n) => (float[2, 3] y, float[?, 3] z, int32[2, 2] whole) {
        y = MatMul(x, w)
        fused = com.example.FusedMatMul(x, w)
        z = MatMul(fused, w)
        whole = MatMul(n, n)
    }"""
    model = open_model(onnx_file(graph, w=ones(4, 3)), {})
    assert [case.name for case in model.operators] == ["y"]
    assert [notice.partition(";")[0] for notice in model.notices] == [
        "left out fused: products inside FusedMatMul are not planned",
        "left out z: no shape is known after the FusedMatMul node fused",
        "left out whole: a is int32",
    ]
    assert "no end-to-end check" in checked(model).run.notices[0]


@pytest.mark.parametrize("contents", [b"", b'{"options": []}', b"\x08\x07\x12\xff\xff\xff"])
def test_a_file_that_is_no_model_is_refused(tmp_path, contents):
    (tmp_path / "m.onnx").write_bytes(contents)
    with pytest.raises(InputError, match="is not an ONNX model"):
        open_model(str(tmp_path / "m.onnx"), {})


def test_the_check_runs_every_operator_and_catches_a_wrong_one(attention_file, monkeypatch):
    model = open_model(attention_file, SHAPE)
    (sound,) = checked(model).checks
    assert (sound.checked, sound.wrong) == (7, 0)
    assert sound.difference < 1e-6 < sound.expected_difference < 1e-4

    gemm = Dispatcher.gemm
    monkeypatch.setattr(
        Dispatcher, "gemm", lambda *args, **options: gemm(*args, **options) * np.float32(1.001)
    )
    result = checked(model)
    assert [row.name for row in result.run.cases if row.status == "wrong"] == ["y"]
    assert result.checks[0].difference == pytest.approx(1e-3, rel=0.01)


def test_a_model_that_quantises_is_expected_to_differ_more(onnx_file):
    graph = """g (float[64, 64] x) => (float[64, 64] y) {{
        first = MatMul(x, x)
        levels = QuantizeLinear(first, step, zero)
        rounded = DequantizeLinear(levels, step, zero)
        y = MatMul({}, x)
    }}"""
    paths = (
        onnx_file(graph.format(name), step=np.float32(0.01), zero=np.int8(0)) for name in ("first", "rounded")
    )
    plain, quantised = (checked(open_model(path, {})).checks[0].expected_difference for path in paths)
    assert 5 * plain < quantised


def test_an_operator_with_no_kernel_is_left_to_the_evaluator(attention_file):
    model = open_model(attention_file, SHAPE)
    feeds = check.seeded_inputs(model.onnx.inputs)
    run = check.run_with_kernels(model.onnx, model.operators, [None] * 7, find_device("cpu"), feeds)
    assert run.checked == 0
    np.testing.assert_array_equal(run.outputs["y"], check.reference_outputs(model.onnx, feeds)["y"])


def test_the_budget_follows_size_and_count(onnx_file):
    graph = """g (float[256, 256] x) => (float[256, 256] y, float[256, 1024] z) {
        y = MatMul(x, x)
        z = MatMul(x, w)
    }"""
    small, large = (case.problem for case in open_model(onnx_file(graph, w=ones(256, 1024)), {}).operators)
    once, often = (importance_of({small: count, large: 1}, find_device("cpu")) for count in (1, 100))
    assert once[small] < once[large] == 1
    assert often[large] < often[small] == 1


def test_bfloat16_is_planned_as_bfloat16(onnx_file):
    graph = "g (bfloat16[3, 4] a, bfloat16[4, 5] b) => (bfloat16[3, 5] y) { y = MatMul(a, b) }"
    (case,) = open_model(onnx_file(graph), {}).operators
    assert case.signature.a.dtype.name == "bfloat16"
