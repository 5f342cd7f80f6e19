"""Models that are exported for ONNX Runtime, and run there."""

import json
import pickle
import platform
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from typer.testing import CliRunner

import tilewright as tw
from tilewright.cli.app import app
from tilewright.export.onnx import race, rewriting, run, sessions

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

USER = Path(__file__).with_name("onnxruntime_user.py")
N, K = 45, 64
RANDOM = np.random.default_rng(0)
ROWS = [*range(20), 33, 130, 512, 513, 1100]


def floats(*shape, dtype=np.float32):
    return (RANDOM.standard_normal(shape) / 4).astype(dtype)


def node(op, inputs, outputs, **attributes):
    domain, _, op = op.rpartition(":")
    names = ([name.strip("-") for name in text.split()] for text in (inputs, outputs))
    return helper.make_node(op, *names, domain=domain and "com.microsoft", **attributes)


def saved(
    folder, nodes, weights, outputs="y", shape=("rows", K), inputs=(), element=TensorProto.FLOAT, **saving
):
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info("x", element, shape), *inputs],
        list(map(helper.make_empty_tensor_value_info, outputs.split())),
        [numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()],
    )
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), folder / "model.onnx", **saving)
    return folder / "model.onnx"


def linear(folder, **saving):
    weights = {"w": floats(K, N), "c": floats(N)}
    return saved(folder, [node("MatMul", "x w", "h"), node("Add", "h c", "y")], weights, **saving)


def command(model, *options, shape="rows=1..8", output=None):
    output = output or model.parent / "exported"
    arguments = ["export", model, "--format", "onnxruntime", "--shape", shape, "-o", output, *options]
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture(autouse=True)
def winners(monkeypatch):
    """The race runs, but what this holds decides, so that no test depends on a time."""
    rule = {"keeps": lambda product: True}

    def decided(*arguments):
        return {x: replace(own, kept=rule["keeps"](x)) for x, own in race.race(*arguments).items()}

    monkeypatch.setattr(run, "race", decided)
    monkeypatch.setattr(sessions, "_SECONDS_PER_SHAPE", 0)
    return rule


def exported(model, *options, **settings):
    """The folder, and the operators that are left to ONNX Runtime beside the count of ours."""
    result = command(model, *options, **settings)
    assert result.exit_code == 0, result.stderr or result.exception
    folder = model.parent / "exported"
    nodes = onnx.load(folder / "model.onnx", load_external_data=False).graph.node
    return folder, Counter("ours" if x.domain.startswith("tilewright") else x.op_type for x in nodes)


def results_in(folder, calls):
    (folder / "calls").write_bytes(pickle.dumps(calls))
    done = subprocess.run([sys.executable, USER], cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return pickle.loads((folder / "results").read_bytes())


def original(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options)


def assert_matches(folder, judge, calls=None, tolerance=1e-5):
    calls = calls or [{"x": floats(rows, K)} for rows in ROWS]
    for feeds, results in zip(calls, results_in(folder, calls), strict=True):
        for result, expected in zip(results, judge.run(None, feeds), strict=True):
            np.testing.assert_allclose(result, expected, tolerance, tolerance, strict=True)


def opened(folder, library=None):
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(library or folder / "libtuned.so"))
    return onnxruntime.InferenceSession(folder / "model.onnx", options)


FLOAT_LAYERS = {
    "gemm": [node("Gemm", "x t row", "h", transB=1, alpha=0.5, beta=-2.0), node("Relu", "h", "y")],
    "ignored_c": [node("Gemm", "x w row", "h", beta=0.0), node("Add", "c h", "y")],
    "scaled": [node("MatMul", "x w", "h"), node("Mul", "h half", "y")],
    "gelu": [node("MatMul", "x w", "h"), node("ms:BiasGelu", "h c", "y")],
    "tanh": [node("MatMul", "x w", "h"), node("ms:FastGelu", "h c", "y")],
    "onnx_tanh": [node("MatMul", "x w", "h"), node("Gelu", "h", "y", approximate="tanh")],
    "silu": [node("MatMul", "x w", "h"), node("Sigmoid", "h", "s"), node("Mul", "h s", "y")],
    "chain": [node("MatMul", "x w", "h"), node("MatMul", "h t", "g"), node("Gemm", "g t", "y", transB=1)],
}


@pytest.mark.parametrize("name", FLOAT_LAYERS)
def test_float_layers_are_replaced_whole_and_take_any_rows(tmp_path, name):
    weights = {
        "w": floats(K, N),
        "t": floats(N, K),
        "c": floats(N),
        "row": floats(1, N),
        "half": np.float32(0.5),
    }
    model = saved(tmp_path, FLOAT_LAYERS[name], weights)
    folder, operators = exported(model)
    assert operators == {"ours": 3 if name == "chain" else 1}
    assert_matches(folder, original(model))


@pytest.mark.parametrize("shape", [(K,), ("batch", "rows", K)])
def test_other_ranks_and_float64(tmp_path, shape):
    nodes, weights = [node("MatMul", "x w", "y")], {"w": floats(K, 3, dtype=np.float64)}
    model = saved(tmp_path, nodes, weights, shape=shape, element=TensorProto.DOUBLE)
    folder, operators = exported(model, shape="batch=1,rows=1..8")
    sizes = [(K,)] if len(shape) == 1 else [(3, 7, K), (2, 300, K)]
    assert operators == {"ours": 1}
    assert_matches(folder, original(model), [{"x": floats(*x, dtype=np.float64)} for x in sizes], 1e-12)


@pytest.mark.parametrize(
    ("dtype", "zero", "per_column", "readers"),
    [(np.int8, 0, True, 1), (np.uint8, 121, False, 2), (np.int8, 3, True, 2)],
)
def test_dynamically_quantised_layers_give_what_onnx_defines(tmp_path, dtype, zero, per_column, readers):
    shape, limits = (N,) * per_column, np.iinfo(dtype)
    nodes, weights = [node("DynamicQuantizeLinear", "x", "q q_scale q_zero")], {}
    for i in range(readers):
        weights |= {
            f"w{i}": RANDOM.integers(limits.min, limits.max + 1, (K, N)).astype(dtype),
            f"c{i}": floats(N),
        }
        weights[f"scale{i}"] = RANDOM.uniform(1e-3, 2e-3, shape).astype(np.float32)
        weights[f"zero{i}"] = RANDOM.integers(zero // 2, zero + 1, shape).astype(dtype)
        nodes += [
            node("MatMulInteger", f"q w{i} q_zero zero{i}", f"sums{i}"),
            node("Cast", f"sums{i}", f"wide{i}", to=TensorProto.FLOAT),
            node("Mul", f"q_scale scale{i}", f"both{i}"),
            node("Mul", f"wide{i} both{i}", f"h{i}"),
            node("Add", f"h{i} c{i}", f"y{i}"),
        ]
    model = saved(tmp_path, nodes, weights, " ".join(f"y{i}" for i in range(readers)))
    folder, operators = exported(model)
    assert operators == {"DynamicQuantizeLinear": 1, "ours": readers}
    # Whole steps, so that the two programs cannot round an input differently.
    inputs = [np.append(RANDOM.integers(-100, 156, rows * K - 2), [-100, 155]) / 64 for rows in ROWS[1:]]
    calls = [{"x": x.reshape(-1, K).astype(np.float32)} for x in inputs]
    assert_matches(folder, ReferenceEvaluator(str(model)), calls)


def test_matmul_integer_is_exact(tmp_path):
    weights = {"w": RANDOM.integers(-128, 128, (K, N), np.int8), "zero": np.uint8(7)}
    model = saved(tmp_path, [node("MatMulInteger", "x w zero", "y")], weights, element=TensorProto.UINT8)
    folder, operators = exported(model)
    assert operators == {"ours": 1}
    calls = [{"x": RANDOM.integers(0, 256, (rows, K), np.uint8)} for rows in ROWS[1:]]
    assert_matches(folder, ReferenceEvaluator(str(model)), calls, 0)


@pytest.mark.parametrize(("zero_points", "level"), [("zeros", 0), ("-", 0), ("zeros", 4)])
def test_weights_in_blocks(tmp_path, zero_points, level):
    b = tw.quantize(floats(K, N))
    weights = {"b": b.blocks, "scales": b.scales.ravel(), "zeros": b.zero_points.ravel(), "c": floats(N)}
    attributes = {"K": K, "N": N, "bits": 4, "block_size": 32, "accuracy_level": level}
    nodes = [
        node("ms:MatMulNBits", f"x b scales {zero_points}", "h", **attributes),
        node("ms:BiasGelu", "h c", "y"),
    ]
    model = saved(tmp_path, nodes, weights)
    folder, operators = exported(model)
    assert operators == {"ours": 1}
    assert_matches(folder, original(model), tolerance=2e-2 if level else 1e-5)


@pytest.mark.parametrize("kind", ["floats", "blocks", "bytes"])
def test_a_residual_is_added_in_the_product_whatever_its_shape(tmp_path, kind):
    depth = 2000 if kind == "floats" else K  # So long that partial sums are kept.
    first = {
        "floats": node("MatMul", "x w", "h"),
        "blocks": node("ms:MatMulNBits", "x blocks scales", "h", K=K, N=N, bits=4, block_size=32),
        "bytes": node("ms:DynamicQuantizeMatMul", "x bytes scale", "h"),
    }[kind]
    quantised = tw.quantize(floats(K, N))
    weights = {
        "w": floats(depth, N) / 4,
        "blocks": quantised.blocks,
        "scales": quantised.scales,
        "c": floats(N),
    }
    weights |= {"bytes": RANDOM.integers(-60, 60, (K, N), np.int8), "scale": np.float32(0.01)}
    nodes = [first, node("Add", "h c", "g"), node("Relu", "g", "r"), node("Add", "z r", "y")]
    other = helper.make_tensor_value_info("z", TensorProto.FLOAT, ("p", "q", "n"))
    model = saved(tmp_path, nodes, weights, shape=("batch", "rows", depth), inputs=[other])
    folder, operators = exported(model, shape=f"batch=1,rows=1..8,p=1,q=1..8,n={N}")
    assert (operators["ours"], operators["Add"]) == (1, 0)
    shapes = [((1, rows), (1, rows, N)) for rows in (1, 7, 33, 600)]
    shapes += [((2, 300), (1, 300, N)), ((2, 9), (2, 1, 1)), ((1, 9), (3, 1, N)), ((2, 1), (1, 0, N))]
    calls = [{"x": floats(*x, depth), "z": floats(*z)} for x, z in shapes]
    assert_matches(folder, original(model), calls)
    with pytest.raises(Exception, match="do not broadcast"):
        opened(folder).run(None, {"x": floats(1, 3, depth), "z": floats(1, 4, N)})


def test_two_products_that_are_added_do_not_both_take_the_addition(tmp_path):
    nodes = [node("MatMul", "x w", "h"), node("MatMul", "x v", "g"), node("Add", "h g", "y")]
    model = saved(tmp_path, nodes, {"w": floats(K, N), "v": floats(K, N)}, shape=(2, "rows", K))
    folder, operators = exported(model)
    assert operators == {"ours": 2}
    assert_matches(folder, original(model), [{"x": floats(2, rows, K)} for rows in (1, 20)])


def of_activations(folder, nodes, element=TensorProto.FLOAT, outputs="y", **shapes):
    """Each axis of x, z and c is free, and so named by a letter."""
    rank = {name: [f"{name}{axis}" for axis in range(len(shape))] for name, shape in shapes.items()}
    others = [helper.make_tensor_value_info(name, element, rank[name]) for name in shapes if name != "x"]
    model = saved(folder, nodes, {}, outputs, rank["x"], others, element)
    sizes = ",".join(
        f"{x}={size}" for name in shapes for x, size in zip(rank[name], shapes[name], strict=True)
    )
    return model, *exported(model, shape=sizes)


def feeds_of(*shapes):
    return {name: np.asarray(floats(*shape)) for name, shape in zip("xzc", shapes, strict=False)}


def test_attentions_products_take_their_transposes_and_mask_along_at_any_size(tmp_path):
    nodes = [
        node("Transpose", "x", "q", perm=(0, 2, 1, 3)),
        node("Transpose", "z", "k", perm=(0, 2, 3, 1)),
        node("Transpose", "z", "v", perm=(0, 2, 1, 3)),
        node("ms:FusedMatMul", "q k", "scores", alpha=0.25),
        node("Add", "c scores", "masked"),
        node("Softmax", "masked", "shares"),
        node("MatMul", "shares v", "heads"),
        node("Transpose", "heads", "y", perm=(0, 2, 1, 3)),
    ]
    model, folder, operators = of_activations(tmp_path, nodes, x=(2, 5, 3, 8), z=(2, 7, 3, 8), c=(2, 1, 1, 7))
    assert operators == {"ours": 2, "Softmax": 1}
    sizes = [(1, 1, 1), (1, 300, 64), (6, 64, 32), (7, 65, 17), (200, 1100, 70), (0, 5, 8), (13, 16, 1)]
    calls = [feeds_of((2, m, 3, k), (2, n, 3, k), (2, 1, 1, n)) for m, n, k in sizes]
    calls += [
        feeds_of((1, m, 3, 8), (2, n, 1, 8), c) for m, n, c in ((9, 20, (1, 3, 9, 20)), (9, 20, (2, 1, 9, 1)))
    ]
    calls.append(feeds_of((1, 1, 1, 8), (1, 20, 1, 8), (2, 3, 9, 20)))  # The mask makes the result larger.
    for feeds in calls[:4]:
        feeds["c"][..., 1::3] = -np.inf
    assert_matches(folder, original(model), calls)
    for feeds, message in (
        (feeds_of((2, 5, 3, 8), (2, 7, 3, 9), (2, 1, 1, 7)), "A's K is 8, and B's is 9"),
        (feeds_of((2, 5, 3, 8), (2, 7, 3, 8), (2, 1, 1, 6)), "7 and 6 do not broadcast"),
    ):
        with pytest.raises(Exception, match=message):
            opened(folder).run(None, feeds)


@pytest.mark.parametrize(
    ("attributes", "shapes"),
    [
        ({}, [((70,), (2, 70, 9), (9,)), ((0,), (1, 0, 3), (3,)), ((5,), (3, 5, 1), (4,))]),
        ({}, [((2, 9, 70), (70,), (2, 1)), ((1, 1, 3), (3,), (4, 7))]),
        ({}, [((33,), (33,), ())]),
        ({}, [((40, 300), (300, 90), (2, 1, 90)), ((3, 4), (4, 1), (1, 3, 70)), ((4, 0), (0, 5), (1, 4, 5))]),
        ({"transB": 1, "transBatchA": 1, "transBatchB": 1}, [((7, 2, 3, 20), (18, 2, 3, 20), (18,))]),
        ({"transBatchB": 1}, [((2, 7, 20), (20, 2, 18), (7, 18))]),
    ],
)
def test_products_of_activations_keep_onnxs_ranks_and_broadcasts(tmp_path, attributes, shapes):
    nodes = [node("ms:FusedMatMul", "x z", "h", alpha=-2.0, **attributes), node("Add", "h c", "y")]
    model, folder, operators = of_activations(tmp_path, nodes, **dict(zip("xzc", shapes[0], strict=True)))
    assert operators == {"ours": 1}
    assert_matches(folder, original(model), [feeds_of(*own) for own in shapes])


def test_products_of_activations_share_no_node_and_leave_other_types_alone(tmp_path):
    nodes = [
        node("Transpose", "z", "turned", perm=(1, 2, 0)),
        node("MatMul", "x turned", "first"),
        node("MatMul", "x x", "second"),
        node("Add", "first second", "both"),
        node("Transpose", "both", "moved", perm=(1, 0, 2)),
        node("MatMul", "moved x", "y"),
        *(node("Cast", name, f"wide_{name}", to=TensorProto.DOUBLE) for name in "xz"),
        node("MatMul", "wide_x wide_z", "wide"),
    ]
    model, folder, operators = of_activations(tmp_path, nodes, outputs="y wide", x=(4, 4, 4), z=(4, 4, 4))
    assert (operators["ours"], operators["MatMul"], operators["Add"]) == (3, 1, 0)
    assert_matches(folder, original(model), [feeds_of((n, n, n), (n, n, n)) for n in (4, 19)])


def test_what_our_operators_cannot_say_stays(tmp_path):
    nodes = [
        node("MatMul", "x w", "seen"),
        node("Relu", "seen", "y0"),
        node("MatMul", "x w1", "h1"),
        node("ms:QuickGelu", "h1", "y1", alpha=1.702),
        node("MatMul", "x w2", "h2"),
        node("Add", "h2 deep", "y2"),
        node("Gemm", "x x", "y3", transA=1),
        node("ms:FusedGemm", "x w", "y4", alpha=2.0, activation="LeakyRelu", activation_alpha=0.01),
        node("MatMul", "x default", "y5"),
        node("MatMul", "x stack", "y6"),
    ]
    weights = {name: floats(K, N) for name in ("w", "w1", "w2", "default")}
    weights |= {"deep": floats(1, 1, N), "stack": floats(2, K, N)}
    overridable = helper.make_tensor_value_info("default", TensorProto.FLOAT, (K, N))
    model = saved(tmp_path, nodes, weights, "seen y0 y1 y2 y3 y4 y5 y6", inputs=[overridable])
    folder, operators = exported(model)
    assert operators == {
        "ours": 4,
        "Relu": 1,
        "QuickGelu": 1,
        "Add": 1,
        "Gemm": 1,
        "FusedGemm": 1,
        "MatMul": 1,
    }
    assert_matches(
        folder, original(model), [{"x": floats(5, K), "default": floats(K, N)}, {"x": floats(1, K)}]
    )


def test_the_branch_that_runs_is_rewritten(tmp_path):
    def branch(weight):
        result = helper.make_tensor_value_info(f"y_{weight}", TensorProto.FLOAT, None)
        return helper.make_graph([node("MatMul", f"x {weight}", result.name)], weight, [], [result])

    nodes = [node("If", "cached", "y", then_branch=branch("w"), else_branch=branch("v"))]
    switch = helper.make_tensor_value_info("cached", TensorProto.BOOL, ())
    model = saved(tmp_path, nodes, {"w": floats(K, N), "v": floats(K, N + 1)}, inputs=[switch])
    folder, _ = exported(model, shape="rows=3,cached=1")
    (choice,) = onnx.load(folder / "model.onnx").graph.node
    assert {x.name: x.g.node[0].op_type for x in choice.attribute} == {
        "then_branch": "Gemm_1",
        "else_branch": "MatMul",
    }
    assert_matches(
        folder, original(model), [{"x": floats(4, K), "cached": np.array(x)} for x in (True, False)]
    )


def test_a_product_that_loses_is_left_alone_and_weights_are_held_once(tmp_path, winners):
    winners["keeps"] = lambda product: "N=160" in str(product)
    nodes = [node("MatMul", "x w", "h"), node("MatMul", "h v", "g"), node("MatMul", "g w", "y")]
    model = saved(tmp_path, nodes, {"w": floats(K, 160), "v": floats(160, K)})
    folder, operators = exported(model)
    assert operators == {"ours": 2, "MatMul": 1}
    assert sum(len(x.raw_data) for x in onnx.load(folder / "model.onnx").graph.initializer) == 2 * 4 * 160 * K
    assert_matches(folder, original(model))
    winners["keeps"] = lambda product: False
    assert "none was replaced" in command(model).stderr
    assert_matches(folder, original(model), tolerance=0)


class Scripted:
    """A session whose nodes take these times at each shape, beside 100 µs of other work."""

    def __init__(self, name, times):
        self._name, self._times, self._profiles = name, times, []

    def run(self, feeds):
        self._profiles.append(sessions.Profile(Counter({self._name: self._times[feeds], "other": 100})))

    def profiles(self):
        return self._profiles


@pytest.mark.parametrize(
    ("ours_us", "kept"), [((40, 40), True), ((20, 51), True), ((20, 55), False), ((51, 50), False)]
)
def test_a_winner_gains_on_average_and_loses_little_at_any_shape(tmp_path, ours_us, kept):
    import onnx_ir

    model = onnx_ir.load(linear(tmp_path))
    model.graph[0].name = "theirs"
    (site,) = rewriting.every_site(model, ())
    sides = Scripted("theirs", (50, 50)), Scripted("ours", ours_us)
    (verdict,) = race.race(*sides, [0, 1], [site], {"theirs": ["ours"]}, 2).values()
    assert (verdict.kept, verdict.worst) == (kept, 50 / max(ours_us))


def test_the_command_tunes_if_asked_and_ends_with_both_models(tmp_path):
    result = command(linear(tmp_path), "--trials", 1, "--name", "mine", shape="rows=3..7")
    lines = result.stdout.splitlines()
    assert [Path(line).name for line in lines[:2]] == ["model.onnx", "libmine.so"]
    assert sorted(path.name for path in (tmp_path / "exported").iterdir()) == ["libmine.so", "model.onnx"]
    assert [line.split()[0] for line in lines[-4:]] == ["Shape", "rows=3", "rows=4", "rows=7"]
    assert all(float(line.split()[-2]) < 1e-5 for line in lines[-3:])
    assert CliRunner().invoke(app, ["library", "list"]).stdout.count("×45×64") == 2


def test_external_data_goes_in_and_out(tmp_path, monkeypatch):
    model = linear(tmp_path, save_as_external_data=True, location="model.onnx.data", size_threshold=0)
    judge, weights = original(model), (tmp_path / "model.onnx.data").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(rewriting, "_MOST_INSIDE", 0)
        folder, _ = exported(model)
    assert (folder / "model.onnx.data").stat().st_size > (folder / "model.onnx").stat().st_size
    assert_matches(folder, judge)
    exported(model)
    assert not (folder / "model.onnx.data").exists()
    assert (tmp_path / "model.onnx.data").read_bytes() == weights
    model.unlink()
    (tmp_path / "model.onnx.data").unlink()
    assert_matches(folder, judge)


@pytest.mark.parametrize("name", ["model.onnx", "model.onnx.data", "libtuned.so"])
def test_no_file_of_the_users_is_overwritten(tmp_path, name):
    model, folder = linear(tmp_path), tmp_path / "exported"
    assert "is the input" in command(model, output=tmp_path).stderr
    folder.mkdir()
    (folder / name).write_text("mine")
    assert "is not from an earlier export" in command(model).stderr
    assert [path.read_text() for path in folder.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [
        ((), "row=1..8", "is 'row' meant for 'rows'?"),
        ((), "rows=8..1", "from the smaller size to the larger"),
        (("--backend", "cuda"), "rows=1", "is for the cpu back end"),
        (("--packed",), "rows=1", "takes one ONNX model"),
        (("--format", "kernels"), "rows=1", "are for --format onnxruntime"),
    ],
)
def test_bad_options_leave_nothing(tmp_path, options, shape, message):
    result = command(linear(tmp_path), *options, shape=shape)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert not (tmp_path / "exported").exists()


def test_bad_models_and_a_missing_compiler_are_explained(tmp_path, monkeypatch):
    assert "no such file" in command(tmp_path / "model.onnx").stderr
    (tmp_path / "model.onnx").write_text("text")
    assert "ONNX Runtime cannot load it" in command(tmp_path / "model.onnx").stderr
    assert "nothing to export" in command(saved(tmp_path, [node("Relu", "x", "y")], {})).stderr
    monkeypatch.setenv("CC", str(tmp_path / "no-compiler"))
    assert "needs a C compiler" in command(linear(tmp_path)).stderr


def has_node_binding():
    asked = ["node", "-e", "require.resolve('onnxruntime-node')"]
    return shutil.which("node") and subprocess.run(asked, capture_output=True).returncode == 0


@pytest.mark.skipif(not has_node_binding(), reason="needs onnxruntime-node on NODE_PATH")
def test_node_loads_the_export(tmp_path):
    folder, left = exported(model := linear(tmp_path))
    x = floats(7, K)
    given = json.dumps({"dims": x.shape, "data": x.ravel().tolist()})
    done = subprocess.run(
        ["node", USER.with_suffix(".js"), given], cwd=folder, capture_output=True, text=True
    )
    assert (done.returncode, left) == (0, {"ours": 1}), done.stderr
    too_early, unregistered, *results = json.loads(done.stdout)
    assert "import onnxruntime-node before" in too_early
    assert "not a registered" in unregistered
    (expected,) = original(model).run(None, {"x": x})
    np.testing.assert_allclose(results, [expected.ravel()] * 2, 1e-5, 1e-5)


def test_a_wrong_depth_or_another_exports_library_is_an_error(tmp_path):
    model = linear(tmp_path, shape=("rows", "depth"))
    folder, _ = exported(model, shape=f"rows=2,depth={K}")
    with pytest.raises(Exception, match=f"the last axis of A is 63, not {K}"):
        opened(folder).run(None, {"x": floats(2, 63)})
    assert command(model, shape=f"rows=2,depth={K}", output=tmp_path / "other").exit_code == 0
    with pytest.raises(Exception, match="not a registered function"):
        opened(folder, tmp_path / "other" / "libtuned.so")


# A stand-in for ONNX Runtime that has only the function which makes a status.
HOST = r"""
#include <stdio.h>
const char *RegisterCustomOps(void *options, void *base);
static const char *status(int code, const char *message) { return message; }
static void *table[] = {status};
static void *table_of(unsigned version) { return table; }
int main(void) { void *base[] = {table_of}; return puts(RegisterCustomOps(NULL, base)) < 0; }
"""


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user on x86-64"
)
def test_a_processor_without_the_instructions_is_told_so(tmp_path):
    folder, _ = exported(linear(tmp_path))
    (folder / "host.c").write_text(HOST)
    line = "cc host.c ./libtuned.so -o host && qemu-x86_64 -cpu Nehalem ./host"
    done = subprocess.run(line, shell=True, cwd=folder, capture_output=True, text=True, check=True)
    assert "needs a processor with avx2" in done.stdout
