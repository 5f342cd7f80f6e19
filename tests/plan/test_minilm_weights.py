"""MiniLM with its real weights, on real sentences. These skip where the hub cannot be reached."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx_plans import optimised

from tilewright.backends import backend_named, find_device
from tilewright.plan.onnx import check
from tilewright.plan.sources import open_model

EXPORTED, ORIGINAL = "Xenova/all-MiniLM-L6-v2", "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["The kernel multiplies two matrices.", "Rain is expected over the northern hills on Tuesday."]


@pytest.fixture(scope="module")
def feeds(hub_file):
    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_file(hub_file(EXPORTED, "tokenizer.json"))
    tokenizer.enable_padding(length=14)
    encodings = tokenizer.encode_batch(SENTENCES)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(each, field) for each in encodings]) for name, field in fields.items()}


def run_on_our_kernels(path, feeds):
    model, device = open_model(path, {"batch": 2, "sequence": 14}), find_device("cpu")
    defaults = {case.problem: None for case in model.operators}
    defaults = {problem: backend_named("cpu").ranked(problem, device)[0] for problem in defaults}
    kernels = [defaults[case.problem] for case in model.operators]
    run = check.run_with_kernels(model.onnx, model.operators, kernels, device, feeds)
    assert (len(model.operators), run.checked, run.faults, model.notices) == (48, 48, {}, ())
    return model, run.outputs["last_hidden_state"]


def embeddings(states, feeds):
    pooled = (states * feeds["attention_mask"][..., None]).sum(axis=1)
    return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def onnx_runtime(path, feeds):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, feeds)[0]


@pytest.mark.slow
def test_float_embeddings_match_pytorch_and_onnx_runtime(hub_file, feeds):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    path = hub_file(EXPORTED, "onnx/model.onnx")
    ours = embeddings(run_on_our_kernels(path, feeds)[1], feeds)
    folder = [Path(hub_file(ORIGINAL, name)).parent for name in ("config.json", "model.safetensors")][-1]
    with torch.no_grad():
        tensors = {name: torch.from_numpy(x) for name, x in feeds.items()}
        states = transformers.AutoModel.from_pretrained(folder)(**tensors).last_hidden_state.numpy()
    for theirs in (states, onnx_runtime(path, feeds)):
        np.testing.assert_allclose(ours, embeddings(theirs, feeds), rtol=0, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["model", "model_quantized"])
@pytest.mark.parametrize("level", ["BASIC", "EXTENDED", "ALL"])
def test_every_product_is_found_after_onnx_runtimes_optimiser(hub_file, feeds, name, level, tmp_path):
    path = optimised(hub_file(EXPORTED, f"onnx/{name}.onnx"), level, tmp_path)
    ours, theirs = (
        embeddings(x, feeds) for x in (run_on_our_kernels(path, feeds)[1], onnx_runtime(path, feeds))
    )
    assert ((ours * theirs).sum(axis=1) > (0.99999 if name == "model" else 0.98)).all()


def test_each_integer_product_of_the_quantised_model_is_exact(hub_file, feeds):
    model, states = run_on_our_kernels(hub_file(EXPORTED, "onnx/model_quantized.onnx"), feeds)
    assert sum(case.signature.op == "MatMulInteger" for case in model.operators) == 36
    unquantised = embeddings(onnx_runtime(hub_file(EXPORTED, "onnx/model.onnx"), feeds), feeds)
    assert ((embeddings(states, feeds) * unquantised).sum(axis=1) > 0.98).all()
