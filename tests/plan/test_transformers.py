"""Finding the operators of Hugging Face models."""

from pathlib import Path

import pytest

from tilewright.plan.sources import open_model
from tilewright.problem.errors import InputError

SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}
GPT2 = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], "n_layer": 1, "n_embd": 32, "n_head": 2}
LAYER = [
    ("attention.self.query", "128×384×384"),
    ("attention.self.key", "128×384×384"),
    ("attention.self.matmul", "12×128×128×32"),
    ("attention.self.value", "128×384×384"),
    ("attention.self.matmul#2", "12×128×32×128"),
    ("attention.output.dense", "128×384×384"),
    ("intermediate.dense", "128×1536×384"),
    ("output.dense", "128×384×1536"),
]


def test_minilm_has_sharks_97_operators_in_sharks_order(minilm):
    layers = [(f"encoder.layer.{layer}.{name}", sizes) for layer in range(12) for name, sizes in LAYER]
    assert [(case.name, case.sizes) for case in minilm.operators] == [
        *layers,
        ("pooler.dense", "1×384×384"),
    ]
    first = [case.signature for case in minilm.operators[:8]]
    assert [signature.packed for signature in first] == [True, True, False, True, False, True, True, True]
    assert [signature.activation for signature in first] == [None] * 6 + ["gelu", None]


def test_a_language_model_has_its_head_and_takes_another_type(model_folder):
    model = open_model(model_folder(GPT2), {"batch": 2, "sequence": 3}, "bf16")
    assert [(case.sizes, case.signature.activation) for case in model.operators] == [
        ("6×96×32", None),
        ("4×3×3×16", None),
        ("4×3×16×3", None),
        ("6×32×32", None),
        ("6×128×32", "gelu_tanh"),
        ("6×32×128", None),
        ("2×3×50257×32", None),
    ]
    assert {case.signature.a.dtype.name for case in model.operators} == {"bfloat16"}


def test_an_image_model_takes_its_size_from_its_config(model_folder):
    folder = model_folder({"model_type": "vit", "image_size": 32, "patch_size": 8, **SMALL})
    model = open_model(folder, {"batch": 1})
    assert model.shape == {"batch": 1, "height": 32, "width": 32}
    assert model.operators[0].sizes == "17×32×32"


def test_an_unbound_dimension_is_named(model_folder):
    with pytest.raises(InputError, match="dimension sequence; add --shape sequence=N"):
        open_model(model_folder(GPT2), {"batch": 1})


def test_a_shape_that_the_model_refuses_is_reported(model_folder):
    folder = model_folder({"model_type": "bert", "max_position_embeddings": 8, **SMALL})
    with pytest.raises(InputError, match="BertModel cannot be traced at batch=1,sequence=9"):
        open_model(folder, {"batch": 1, "sequence": 9})


@pytest.mark.parametrize("kind", ["bert", "homemade"])
def test_a_models_own_code_never_runs(model_folder, tmp_path, kind):
    own = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    folder = model_folder({"model_type": kind, "architectures": ["Model"], "auto_map": own, **SMALL})
    (Path(folder) / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    if kind == "bert":
        model = open_model(folder, {"batch": 1, "sequence": 4})
        assert "own code" in model.notices[0]
    else:
        with pytest.raises(InputError, match="own code, which is never run"):
            open_model(folder, {"batch": 1, "sequence": 4})
    assert not (tmp_path / "ran").exists()


def test_a_missing_file_or_config_is_reported(tmp_path):
    with pytest.raises(InputError, match="no such file or folder"):
        open_model(str(tmp_path / "absent.onnx"), {})
    with pytest.raises(InputError, match=r"has no config\.json"):
        open_model(str(tmp_path), {})
