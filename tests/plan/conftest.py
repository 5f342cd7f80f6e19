"""Models to plan: small ONNX graphs, configs of transformers, and files of the hub."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

MINILM_L12 = {
    "model_type": "bert",
    "architectures": ["BertModel"],
    "hidden_size": 384,
    "intermediate_size": 1536,
    "num_attention_heads": 12,
    "num_hidden_layers": 12,
}


@pytest.fixture
def onnx_file(tmp_path):
    """From ONNX's text syntax, with weights by name."""

    def save(graph, *, opset=17, **weights):
        header = f'<ir_version: 9, opset_import: ["": {opset}, "com.example": 1, "com.microsoft": 1]>\n'
        model = onnx.parser.parse_model(header + graph)
        model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
        for node in model.graph.node:
            node.name = node.output[0]
        onnx.save(model, tmp_path / "model.onnx")
        return str(tmp_path / "model.onnx")

    return save


@pytest.fixture
def attention_file(onnx_file):
    """Q, K and V come first in the file, and the reshape's target is computed."""
    random = np.random.default_rng(0)
    weights = {name: random.standard_normal((16, 16), np.float32) for name in ("wq", "wk", "wv", "wo")}
    graph = """attention (float[batch_size, sequence_length, 16] x) => (float[rows, 16] y) {
        q = MatMul(x, wq)
        k = MatMul(x, wk)
        v = MatMul(x, wv)
        kt = Transpose<perm = [0, 2, 1]>(k)
        scores = MatMul(q, kt)
        one = Constant<value_int = 1>()
        masked = Trilu<upper = 0>(scores, one)
        mixed = MatMul(masked, v)
        leading = Shape<end = 2>(mixed)
        rows = ReduceProd(leading)
        width = Constant<value_ints = [16]>()
        target = Concat<axis = 0>(rows, width)
        flat = Reshape(mixed, target)
        y = Gemm<transB = 1, alpha = 0.5>(flat, wo, bias)
    }"""
    return onnx_file(graph, bias=np.ones(16, np.float32), **weights)


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    pytest.importorskip("transformers")

    def save(config):
        folder = tmp_path_factory.mktemp("model")
        (folder / "config.json").write_text(json.dumps(config))
        return str(folder)

    return save


@pytest.fixture(scope="session")
def minilm(model_folder):
    from tilewright.plan.sources import open_model

    return open_model(model_folder(MINILM_L12), {"batch": 1, "sequence": 128})


@pytest.fixture(scope="session")
def hub_file():
    hub = pytest.importorskip("huggingface_hub")

    def fetch(repository, name):
        try:
            return hub.hf_hub_download(repository, name)
        except Exception as error:
            pytest.skip(f"the Hugging Face hub did not give {repository}/{name}: {error}")

    return fetch
