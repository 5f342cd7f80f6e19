"""Models as ONNX Runtime saves them. Its own results are the measure of how we read its nodes."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_plans import checked, optimised, summary
from packaging.version import Version

from tilewright.plan.onnx import check
from tilewright.plan.sources import open_model


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def small(*shape, dtype=np.int8):
    """ONNX Runtime's sums of larger ones saturate on some CPUs."""
    return np.random.default_rng(shape).integers(0 if dtype == np.uint8 else -40, 40, shape).astype(dtype)


def assert_runs_as_in_onnx_runtime(path, model):
    (ours,) = checked(model).checks
    assert (ours.checked, ours.wrong) == (len(model.operators), 0)
    assert ours.difference <= ours.expected_difference
    feeds = check.seeded_inputs(model.onnx.inputs)
    theirs = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, feeds)
    for got, wanted in zip(check.reference_outputs(model.onnx, feeds).values(), theirs, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("level", ["BASIC", "EXTENDED", "ALL"])
def test_the_optimiser_loses_no_product(onnx_file, tmp_path, level):
    graph = """g (float[batch, 6, 8] x) => (float[?, 5] y) {
        q = MatMul(x, w)
        shifted = Add(q, bias)
        z = Div(shifted, root)
        erf = Erf(z)
        step = Add(erf, one)
        gated = Mul(shifted, step)
        gelu = Mul(gated, half)
        turned = Transpose<perm = [0, 2, 1]>(x)
        scores = MatMul(gelu, turned)
        scaled = Mul(scores, half)
        flat = Flatten<axis = 2>(scaled)
        sums = Gemm(flat, v)
        y = Relu(sums)
    }"""
    numbers = {name: np.float32(x) for name, x in {"root": 2**0.5, "one": 1, "half": 0.5}.items()}
    path = optimised(
        onnx_file(graph, w=normal(8, 8), bias=normal(8), v=normal(6, 5), **numbers), level, tmp_path
    )
    fused = {node.op_type for node in onnx.load(path).graph.node} >= {"FusedMatMul", "FusedGemm"}
    assert fused == (level != "BASIC")
    model = open_model(path, {"batch": 3})
    assert ([case.sizes for case in model.operators], model.notices) == (["3×6×8×8", "3×6×6×8", "18×5×6"], ())
    _, scores, last = model.operators
    if fused:
        assert (scores.signature.trans_b, last.signature.activation) == (True, "relu")
    assert_runs_as_in_onnx_runtime(path, model)


@pytest.mark.parametrize(
    ("attributes", "a", "b", "sizes"),
    [
        ("alpha = 1.0", "2, 3, 4", "4, 5", "2×3×5×4"),
        ("alpha = 0.25, transA = 1, transB = 1", "2, 4, 3", "2, 5, 4", "2×3×5×4"),
        ("transBatchA = 1, transBatchB = 1, transB = 1", "3, 2, 6, 4", "5, 2, 6, 4", "12×3×5×4"),
        ("transBatchA = 1, transA = 1", "4, 2, 3", "2, 4, 5", "2×3×5×4"),
        ("alpha = 2.0, transB = 1", "3, 4", "4", "3×1×4"),
    ],
)
def test_a_fused_matmul_keeps_its_transposes_and_alpha(onnx_file, attributes, a, b, sizes):
    graph = f"""g (float[{a}] a, float[{b}] b) => (float[] y) {{
        y = com.microsoft.FusedMatMul<{attributes}>(a, b)
    }}"""
    model = open_model(path := onnx_file(graph), {})
    assert summary(model) == [("y", sizes, False)]
    assert_runs_as_in_onnx_runtime(path, model)


def test_an_activation_that_we_cannot_fuse_is_noted(onnx_file):
    graph = """g (float[3, 4] x) => (float[3, 5] y) {
        y = com.microsoft.FusedGemm<
            activation = "LeakyRelu", activation_alpha = 0.3, transB = 1, beta = 2.0>(x, w, c)
    }"""
    model = open_model(path := onnx_file(graph, w=normal(5, 4), c=normal(5)), {})
    assert model.notices == ("y: our kernels do not fuse its LeakyRelu, so no time includes it",)
    assert_runs_as_in_onnx_runtime(path, model)


@pytest.mark.parametrize(
    ("result", "node"),
    [
        ("float", "com.microsoft.MatMulIntegerToFloat(a, b, scale, scales, zero, zeros, bias)"),
        ("float", "com.microsoft.MatMulIntegerToFloat(a, b, scale, scale)"),
        ("float", "com.microsoft.DynamicQuantizeMatMul(x, b, scales, zeros, bias)"),
        (
            "float",
            "com.microsoft.QGemm<transB = 1, alpha = 0.5>(a, scale, zero, turned, scales, zeros, sums)",
        ),
        ("uint8", "com.microsoft.QGemm(a, scale, zero, b, scales, zeros, sums, coarse, zero)"),
        ("uint8", "QLinearMatMul(a, scale, zero, b, scales, zeros, coarse, zero)"),
    ],
)
def test_a_quantised_node_is_an_integer_product(onnx_file, result, node):
    path = onnx_file(
        f"g (uint8[3, 8] a, float[3, 8] x) => ({result}[3, 5] y) {{ y = {node} }}",
        **{"b": small(8, 5), "turned": small(5, 8), "zeros": small(5), "sums": small(5, dtype=np.int32)},
        **{"scale": np.float32(0.03), "scales": abs(normal(5)), "coarse": np.float32(3.7)},
        **{"zero": np.uint8(120), "bias": normal(5)},
    )
    model = open_model(path, {})
    assert summary(model) == [("y", "3×5×8", True)]
    signature = model.operators[0].signature
    is_one_call = "Q" not in node.replace("Quantize", "")
    assert (signature.op, signature.scale_b is not None) == (
        ("MatMulInteger", "Gemm")[is_one_call],
        is_one_call,
    )
    assert (signature.bias is not None) == ("bias" in node)
    assert_runs_as_in_onnx_runtime(path, model)


@pytest.mark.parametrize(
    ("node", "scores"),
    [
        ("y = com.microsoft.Attention<num_heads = 2>(x, w, bias, lengths)", "4×3×3×4"),
        ("y = com.microsoft.Attention<num_heads = 2, scale = 0.3>(x, w, bias, padding)", "4×3×3×4"),
        ("y = com.microsoft.Attention<num_heads = 2, qkv_hidden_sizes = [6, 6, 12]>(x, w, bias)", "4×3×3×3"),
        (
            'y, now = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(x, w, bias, "", past)',
            "4×3×8×4",
        ),
        ("y = com.microsoft.QAttention<num_heads = 2>(a, b, bias, scale, scale, padding, zero)", "4×3×3×4"),
    ],
)
def test_attention_is_the_five_products_that_it_replaced(onnx_file, node, scores):
    outputs = "float[] y, float[] now" if "now" in node else "float[] y"
    path = onnx_file(
        f"g (float[2, 3, 8] x, uint8[2, 3, 8] a, float[2, 2, 2, 5, 4] past) => ({outputs}) {{ {node} }}",
        **{"w": normal(8, 24), "bias": normal(24), "b": small(8, 24), "scale": np.float32(0.01)},
        **{"lengths": np.int32([2, 3]), "padding": np.int32([[1, 0, 1], [1, 1, 0]]), "zero": np.uint8(120)},
    )
    model = open_model(path, {})
    assert [(name, packed) for name, _, packed in summary(model)] == [
        (f"y/{part}", part in ("query", "key", "value"))
        for part in ("query", "key", "scores", "value", "mix")
    ]
    assert model.operators[2].sizes == scores
    assert_runs_as_in_onnx_runtime(path, model)


# ONNX Runtime 1.20 misreads a padding mask unless there are as many queries as keys.
@pytest.mark.parametrize(("masks", "n"), [("padding", 5), ('"", c', 3)])
def test_multi_head_attention_is_two_products(onnx_file, masks, n):
    graph = f"""g (float[2, {n}, 8] q, float[2, 5, 8] k, float[2, 5, 8] v, float[2, 2, 3, 5] c)
    => (float[] y) {{
        y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v, bias, {masks})
    }}"""
    path = onnx_file(graph, bias=normal(24), padding=np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 0]]))
    model = open_model(path, {})
    assert summary(model) == [("y/scores", f"4×{n}×5×4", False), ("y/mix", f"4×{n}×4×5", False)]
    assert_runs_as_in_onnx_runtime(path, model)


@pytest.mark.parametrize(("bits", "zero_points"), [(4, '""'), (4, "packed"), (4, "floats"), (8, "bytes")])
def test_quantised_weights_mean_what_they_do_in_onnx_runtime(onnx_file, bits, zero_points):
    if bits == 8 and Version(onnxruntime.__version__) < Version("1.23"):
        pytest.skip("this ONNX Runtime has no 8-bit MatMulNBits to compare with")
    graph = f"""g (float[2, 3, 40] x) => (float[] y) {{
        y = com.microsoft.MatMulNBits<K = 40, N = 6, bits = {bits}, block_size = 16>(
            x, b, scales, {zero_points}, "", c)
    }}"""
    random = np.random.default_rng(0)
    shapes = {"b": (6, 3, 2 * bits), "packed": (6, 2), "bytes": (6, 3)}
    weights = {name: random.integers(0, 256, shape, np.uint8) for name, shape in shapes.items()}
    path = onnx_file(graph, **weights, scales=normal(6, 3) / 64, floats=normal(6, 3) + 8, c=normal(6))
    model = open_model(path, {})
    assert summary(model) == [("y", "2×3×6×40", False)]
    assert_runs_as_in_onnx_runtime(path, model)


def test_a_product_that_we_cannot_plan_is_listed_and_keeps_later_shapes(onnx_file):
    graph = """g (float[3, 32] x) => (float[] y) {
        blocks = com.microsoft.MatMulBnb4<K = 32, N = 8, quant_type = 1, block_size = 32>(x, nibbles, scales)
        gelu = com.microsoft.FastGelu(blocks)
        normed = SimplifiedLayerNormalization(gelu, scales)
        y = MatMul(normed, w)
    }"""
    path = onnx_file(graph, nibbles=small(128, dtype=np.uint8), scales=normal(8), w=normal(8, 5))
    model = open_model(path, {})
    assert summary(model) == [("y", "3×5×8", True)]
    assert ["left out blocks: MatMulBnb4 has weights" in notice for notice in model.notices] == [True]
    assert_runs_as_in_onnx_runtime(path, model)


def test_nodes_that_run_only_on_a_gpu_keep_later_shapes(onnx_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = """g (float[2, 3, 8] x) => (float[] y, float[] lost) {
        up = com.microsoft.GemmFastGelu(x, w, bias)
        halved = com.microsoft.BiasSplitGelu(up, bias)
        y = MatMul(halved, v)
        lost = com.microsoft.NoSuchOperator(y)
    }"""
    model = open_model(onnx_file(graph, w=normal(8, 12), bias=normal(12), v=normal(6, 5)), {})
    assert summary(model) == [("up", "2×3×12×8", True), ("y", "2×3×5×6", True)]
    assert model.operators[0].signature.activation == "gelu_tanh"
    assert [path.name for path in tmp_path.glob("*.onnx")] == ["model.onnx"]


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("Attention<num_heads = 2, do_rotary = 1>(x, w)", "attention with a rotary embedding"),
        ("Attention(x, w)", "its inputs or attributes do not fit Attention"),
        ("FusedMatMul(x)", "its inputs or attributes do not fit FusedMatMul"),
        ("FusedMatMul<transB = 1>(x, w)", "do not multiply"),
    ],
)
def test_a_fused_node_that_we_cannot_read_says_why(onnx_file, node, reason):
    graph = f"g (float[2, 3, 8] x) => (float[] y, float[] z) {{ y = MatMul(x, w) z = com.microsoft.{node} }}"
    (notice,) = open_model(onnx_file(graph, w=normal(8, 24)), {}).notices
    assert notice.startswith("left out z: ")
    assert reason in notice
