"""Whole models, with seeded weights."""

import runpy
from pathlib import Path

import pytest
import torch
from torch._functorch import config as functorch_config
from torch.testing import assert_close

from tilewright.dispatch import launcher
from tilewright.dispatch.dispatcher import forget_choices
from tilewright.plan.fx.sites import OPERATIONS
from tilewright.plan.sources import open_model
from tilewright.torch import contests, takeover

transformers = pytest.importorskip("transformers")

ROOT = Path(__file__).parents[2]
SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}


def activations(compiler):
    return [node.args[7] for node in compiler.ours if node.args[7:] and node.args[7]]


def test_gpt2_prefills_and_decodes(compiled):
    config = transformers.GPT2Config(
        n_layer=1, n_embd=32, n_head=2, vocab_size=99, bos_token_id=0, eos_token_id=0
    )
    model, tokens = transformers.GPT2LMHeadModel(config).eval(), torch.randint(99, (1, 7))
    fast, cache = compiled(model, pack=True), transformers.DynamicCache(config=config)
    pieces = [fast(piece, past_key_values=cache).logits for piece in tokens.split([5, 1, 1], dim=1)]
    assert_close(torch.cat(pieces, dim=1), model(tokens).logits)
    assert activations(compiled) == ["gelu_tanh"] * len(compiled.graphs)
    assert all(node.args[3] for node in compiled.ours), "each weight is packed, the tied one too"
    assert not set(compiled.left) & set(OPERATIONS)


def test_a_vit_runs(compiled):
    config = transformers.ViTConfig(image_size=16, patch_size=8, **SMALL)
    model, images = transformers.ViTForImageClassification(config).eval(), torch.randn(2, 3, 16, 16)
    assert_close(compiled(model, pack=True)(images).logits, model(images).logits)
    assert (len(compiled.ours), activations(compiled)) == (5, ["gelu"])


def test_a_plan_tunes_the_problems_that_the_compiled_model_runs(compiled, monkeypatch, tmp_path):
    config = transformers.BertConfig(vocab_size=99, **SMALL)
    config.save_pretrained(tmp_path)
    planned = {case.problem for case in open_model(str(tmp_path), {"batch": 2, "sequence": 6}).operators}
    model = transformers.AutoModel.from_config(config, attn_implementation="eager").eval()
    loaded, original = set(), launcher.load_kernel
    monkeypatch.setattr(
        launcher, "load_kernel", lambda problem, *rest: loaded.add(problem) or original(problem, *rest)
    )
    monkeypatch.setattr(takeover, "sibling_groups", lambda sites, constants: [(site,) for site in sites])
    monkeypatch.setattr(contests, "with_whole_epilogue", lambda site: site)  # Those race against the planned.
    forget_choices()
    compiled(model, pack=True)(torch.randint(99, (2, 6)))
    assert loaded == planned


@functorch_config.patch(enable_autograd_cache=False)
def test_inductor_takes_the_rest_and_sees_constants_as_static(with_inductor, monkeypatch):
    from torch._inductor import compile_fx

    static, original = [], compile_fx.get_static_input_idxs
    monkeypatch.setattr(
        compile_fx, "get_static_input_idxs", lambda n: static.append(original(n)) or static[-1]
    )
    first, second = torch.nn.Linear(8, 16), torch.nn.Linear(8, 16)

    def gate(x):
        return first(x).mT @ second(x)

    fast = with_inductor(gate, dynamic=True, pack=True)
    for rows in (3, 11):
        x = torch.randn(rows, 8)
        assert_close(fast(x), gate(x))
        first.weight.mul_(2)
    (graph,) = with_inductor.graphs
    count = len(graph.find_nodes(op="placeholder"))
    assert (len(with_inductor.ours), static[0][-2:]) == (2, [count - 2, count - 1])


def test_the_example_runs(capsys):
    torch._dynamo.reset()
    runpy.run_path(str(ROOT / "examples/compile_model.py"), run_name="__main__")
    assert "The outputs match" in capsys.readouterr().out


@pytest.mark.parametrize("cache", ["dynamic", pytest.param("static", marks=pytest.mark.slow)])
def test_generate_gives_eagers_tokens_and_stops_compiling(compiled, cache):
    config = transformers.LlamaConfig(vocab_size=99, num_key_value_heads=1, initializer_range=0.3, **SMALL)
    model, prompts = (
        transformers.LlamaForCausalLM(config).eval(),
        [torch.randint(3, 99, (1, n)) for n in (9, 4, 21)],
    )
    options = {"min_new_tokens": 6, "max_new_tokens": 6, "do_sample": False, "cache_implementation": cache}
    expected = [model.generate(prompt, **options).tolist() for prompt in prompts]
    model.forward, graphs = compiled(model.forward, dynamic=True), []
    for prompt, tokens in zip(prompts, expected, strict=True):
        assert model.generate(prompt, **options).tolist() == tokens
        graphs.append(len(compiled.graphs))
    assert graphs[1] == graphs[2]
    assert len(compiled.ours) >= 8 * graphs[2]
    assert "linear" not in compiled.left
