"""Small float32 attention in a captured graph, which may become two of our products."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.testing import assert_close

from tilewright.torch import explain, selection
from tilewright.torch.attention import AttentionRace

FUSED = "scaled_dot_product_attention"


def heads(device, length=9, dtype=torch.float32):
    """Query, key and value as a model has them, with the heads inside the tokens."""
    sizes = ((length, 8), (length + 7, 8), (length + 7, 16))
    return [torch.randn(2, n, 3, width, dtype=dtype, device=device).transpose(1, 2) for n, width in sizes]


def mask_of(kind, device):
    allowed = torch.rand(2, 1, 9, 16, device=device) > 0.3
    allowed[0, 0, 4] = False  # A padded token may see nothing.
    added = torch.randn(allowed.shape, device=device).masked_fill(~allowed, -torch.inf)
    return {"none": None, "boolean": allowed, "added": added}[kind]


@pytest.mark.parametrize("scale", [None, 0.9])
@pytest.mark.parametrize("kind", ["none", "boolean", "added"])
def test_two_products_give_the_fused_kernels_values_and_strides(compiled, device, kind, scale):
    def attend(*tensors):
        return scaled_dot_product_attention(*tensors, scale=scale)

    tensors = *heads(device), mask_of(kind, device)
    got, expected = compiled(attend, captured=True)(*tensors), attend(*tensors)
    assert_close(got, expected, check_stride=True)
    assert (len(compiled.ours), FUSED in compiled.left) == (2, False)


def test_inductor_compiles_the_parts_and_a_view_of_their_result(with_inductor, device):
    def attend(query, key, value, mask):
        mixed = scaled_dot_product_attention(query, key, key, attn_mask=mask)
        return mixed.transpose(1, 2).view(2, 9, 24) + 1

    tensors = *heads(device), mask_of("added", device)
    assert_close(with_inductor(attend, captured=True)(*tensors), attend(*tensors))
    assert len(with_inductor.ours) == 2


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_padded_batch_of_an_encoder_matches_eager(compiled, mode):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_hidden_layers": 1}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=50, **sizes)).eval()
    tokens, mask = torch.randint(50, (2, 11)), (torch.arange(11) < torch.tensor([[11], [6]])).long()
    with mode():
        got = compiled(model, captured=True, pack=True)(tokens, attention_mask=mask).last_hidden_state
        assert_close(got, model(tokens, attention_mask=mask).last_hidden_state)
    assert "ours, two products" in explain()


@pytest.mark.parametrize(
    ("made", "given", "options"),
    [
        ({}, {}, {"captured": False}),
        ({}, {}, {"batch_invariant": True}),
        ({}, {}, {"dynamic": True}),
        ({}, {"is_causal": True}, {}),
        ({}, {"dropout_p": 0.5}, {}),
        ({"dtype": torch.bfloat16}, {}, {}),
        ({"length": 512}, {}, {}),
    ],
)
def test_any_other_attention_stays_fused(compiled, made, given, options):
    def attend(*tensors):
        return scaled_dot_product_attention(*tensors, **given)

    compiled(attend, **{"captured": True} | options)(*heads("cpu", **made))
    assert (compiled.ours, FUSED in compiled.left) == ([], True)


@pytest.mark.parametrize(("ours_us", "stays"), [(5, False), (9.5, True)])
def test_a_race_decides_and_its_verdict_is_kept(compiled, monkeypatch, ours_us, stays):
    races = []
    monkeypatch.setattr(AttentionRace, "_timed", lambda _, calls: races.append(calls) or [ours_us, 10])
    monkeypatch.setattr(selection, "threads_are_free", lambda: True)
    tensors = *heads("cpu"), mask_of("added", "cpu")
    for source in ("raced", "stored"):
        torch.compiler.reset()
        compiled.graphs.clear()
        fast = compiled(lambda *given: scaled_dot_product_attention(*given), captured=True, always=False)
        assert_close(fast(*tensors), scaled_dot_product_attention(*tensors))
        assert (FUSED in compiled.left) == stays
        assert f"({source}): two products {ours_us:.1f}; PyTorch 10.0 µs" in explain()
    [[[in_parts], [fused]]] = races
    assert in_parts().shape == fused().shape
