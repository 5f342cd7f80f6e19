"""Subgraphs, functions, and the ways in which an ONNX file keeps its weights."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_plans import checked, summary

from tilewright.plan.onnx import check
from tilewright.plan.sources import open_model
from tilewright.problem.errors import InputError

PRODUCT = "g (float[2, 80] x) => (float[2, 70] y) { y = MatMul(x, w) }"


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_computes(model, function):
    assert [(each.checked, each.wrong) for each in checked(model).checks] == [(len(model.operators), 0)]
    feeds = check.seeded_inputs(model.onnx.inputs)
    np.testing.assert_allclose(
        check.reference_outputs(model.onnx, feeds)["y"], function(feeds["x"]), atol=1e-4
    )


@pytest.mark.parametrize(
    ("name", "shape", "count"),
    [("if-same-name", {"cached": 1}, 3), ("function-older-opset", {}, 2), ("contrib-gelu", {}, 2)],
)
def test_the_reported_models(shared, name, shape, count):
    model = open_model(str(shared / f"inputs/reported/{name}.onnx"), shape)
    assert [(each.checked, each.wrong) for each in checked(model).checks] == [(count, 0)]


def test_branches_may_reuse_the_names_of_results_and_weights(onnx_file):
    graph = """g (float[2, 2] x, bool cached) => (float[2, 1] y) {
        first = If(cached) <
            then_branch = a () => (float[2, 2] p) <float[2, 2] w = {1, 2, 3, 4}> { p = MatMul(x, w) },
            else_branch = b () => (float[2, 2] p) { p = Identity(x) }>
        y = If(cached) <
            then_branch = c () => (float[2, 1] p) <float[2, 1] w = {5, 6}> { p = MatMul(first, w) },
            else_branch = d () => (float[2, 1] p) <float[2, 1] w = {7, 8}> { p = MatMul(x, w) }>
    }"""
    model = open_model(onnx_file(graph), {"cached": 1})
    assert [case.sizes for case in model.operators] == ["2×2×2", "2×1×2"]
    assert_computes(model, lambda x: x @ [[1, 2], [3, 4]] @ [[5], [6]])
    assert_computes(open_model(onnx_file(graph), {"cached": 0}), lambda x: x @ [[7], [8]])


def test_a_branch_that_the_data_chooses_is_listed_and_still_runs(onnx_file):
    graph = """g (float[2, 4] x) => (float[2, 4] y) {
        largest = ReduceMax<keepdims = 0>(x)
        some = Cast<to = 9>(largest)
        chosen = If(some) <
            then_branch = a () => (float[] p) { p = MatMul(x, w) },
            else_branch = b () => (float[] p) { p = Identity(x) }>
        y = MatMul(chosen, w)
    }"""
    model = open_model(onnx_file(graph, w=(w := normal(4, 4))), {})
    assert model.notices == ("left out chosen: products inside If are not planned",)
    assert_computes(model, lambda x: x @ w @ w)


def test_a_function_keeps_its_own_opset(onnx_file):
    graph = """g (float[2, 4] x) => (float[] y) {
        once = com.example.Dense(x, w)
        y = com.example.Dense(once, w)
    }
    <domain: "com.example", opset_import: ["": 11]>
    Dense (rows, weights) => (result) {
        wider = Unsqueeze<axes = [0]>(rows)
        result = MatMul(wider, weights)
    }"""
    model = open_model(onnx_file(graph, w=(w := normal(4, 4))), {})
    assert [case.signature.a.shape for case in model.operators] == [(1, 2, 4), (1, 1, 2, 4)]
    assert_computes(model, lambda x: x[None, None] @ w @ w)


def test_a_function_that_calls_itself_is_refused(onnx_file):
    graph = """g (float[2] x) => (float[2] y) { y = com.example.Again(x) }
    <domain: "com.example", opset_import: ["com.example": 1]>
    Again (given) => (result) { result = com.example.Again(given) }"""
    with pytest.raises(InputError, match="is not a valid ONNX model"):
        open_model(onnx_file(graph), {})


@pytest.mark.parametrize("form", ["flat", "coordinates", "node"])
def test_a_sparse_weight_keeps_the_check(onnx_file, form):
    w = np.maximum(normal(80, 70) - 1, 0)
    indices = np.argwhere(w) if form == "coordinates" else np.flatnonzero(w)
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(w[w > 0], "w"), numpy_helper.from_array(indices), w.shape
    )
    proto = onnx.load(path := onnx_file(PRODUCT))
    if form == "node":
        proto.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    else:
        proto.graph.sparse_initializer.append(sparse)
    onnx.save(proto, path)
    model = open_model(path, {})
    assert summary(model) == [("y", "2×70×80", True)]
    assert_computes(model, lambda x: x @ w)


@pytest.fixture
def cached_file(onnx_file, tmp_path):
    """As in the Hugging Face cache, the model and its data are links into another folder."""
    graph = "g (float[2, 80] x) => (float[] y) { rows = Reshape(x, target) y = MatMul(rows, w) }"
    proto = onnx.load(onnx_file(graph, target=np.int64([1, 2, 80]), w=normal(80, 70)))
    (snapshot := tmp_path / "snapshot").mkdir()
    onnx.save(proto, snapshot / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    for number, path in enumerate(sorted(snapshot.iterdir())):
        path.symlink_to(path.rename(tmp_path / f"blob{number}"))
    return snapshot / "m.onnx"


def test_linked_external_data_keeps_the_check(cached_file):
    assert_computes(open_model(str(cached_file), {}), lambda x: x[None] @ normal(80, 70))


@pytest.mark.parametrize("fault", ["missing", "ends before", "outside the model's folder"])
def test_weights_that_cannot_be_read_cost_only_the_check(cached_file, fault):
    proto, data = onnx.load(cached_file, load_external_data=False), cached_file.with_suffix(".data")
    if fault == "ends before":
        data.write_bytes(data.read_bytes()[:-4])
    else:
        place = next(entry for entry in proto.graph.initializer[1].external_data if entry.key == "location")
        place.value = "other.data" if fault == "missing" else "../blob0"
        cached_file.write_bytes(proto.SerializeToString())
    (notice,) = checked(open_model(str(cached_file), {})).run.notices
    assert notice.startswith("no end-to-end check")
    assert fault in notice
