"""Whole models through the PyTorch back end, beside eager PyTorch and the default `torch.compile`.

    python benchmarks/torch_models.py [minilm] [gpt2] [vit] [--live]

Models are built from their configs with seeded weights, so nothing is downloaded. MiniLM-L12 runs in float32
and is tuned first. GPT-2 and ViT-Base are untuned, and GPT-2 runs in bfloat16 on a GPU. TF32 is off, and
attention that cannot be fused is an error. Our weights are frozen, unless `--live` is given.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from statistics import median

import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SEQUENCE, ROUNDS, ROUND_S = 128, 7, 0.1
GRAPHS = (False, True) if DEVICE == "cuda" else (False,)

FUSED_ATTENTION = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]

OPTIONS = {"tilewright.pack": True}

Call = Callable[[], torch.Tensor]


def captured(call: Call) -> Call:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        call()
    with torch.cuda.graph(graph, stream=stream):
        out = call()
    return lambda: (graph.replay(), out)[1]


def microseconds(call: Call) -> float:
    wait = torch.cuda.synchronize if DEVICE == "cuda" else lambda: None

    def seconds_each(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        wait()
        return (time.perf_counter() - start) / count

    return seconds_each(max(2, round(ROUND_S / seconds_each(1)))) * 1e6


def rows(name: str, forward: Callable, inputs: torch.Tensor, *, tune: bool) -> Iterator[str]:
    for in_graphs in GRAPHS:
        torch._dynamo.reset()
        options = OPTIONS | {"tilewright.tune": tune, "tilewright.captured": in_graphs}
        ours = torch.compile(forward, backend="tilewright", options=options, dynamic=False)
        sides = [
            lambda side=side: side(inputs) for side in (forward, torch.compile(forward, dynamic=False), ours)
        ]
        expected, _, result = (side().float() for side in sides)
        error = float((result - expected).norm() / expected.norm())
        calls = list(map(captured, sides)) if in_graphs else sides
        rounds = [list(map(microseconds, calls)) for _ in range(ROUNDS)]
        eager_us, inductor_us, ours_us = map(median, zip(*rounds, strict=True))
        times = f"{eager_us:.0f} | {inductor_us:.0f} | {ours_us:.0f}"
        ratios = f"{eager_us / ours_us:.2f}× | {min(eager_us, inductor_us) / ours_us:.2f}×"
        yield f"| {name}{', in CUDA graphs' * in_graphs} | {times} | {ratios} | {error:.0e} |"


def no_mask(batch: int, tokens: int) -> torch.Tensor:
    """The one that transformers makes up while tracing has a stride of 0, which fused attention refuses."""
    return torch.zeros(batch, 1, tokens, tokens, device=DEVICE)


def minilm() -> Iterator[str]:
    config = transformers.BertConfig(hidden_size=384, intermediate_size=1536)
    model = transformers.BertModel(config).to(DEVICE).eval()
    for batch in (1, 32):
        tokens = torch.randint(config.vocab_size, (batch, SEQUENCE), device=DEVICE)
        mask = no_mask(batch, SEQUENCE)

        def forward(x: torch.Tensor, mask: torch.Tensor = mask) -> torch.Tensor:
            return model(x, attention_mask=mask).last_hidden_state

        yield from rows(f"MiniLM-L12, batch {batch}", forward, tokens, tune=True)


def gpt2() -> Iterator[str]:
    config, dtype = transformers.GPT2Config(), torch.bfloat16 if DEVICE == "cuda" else torch.float32
    model = transformers.GPT2LMHeadModel(config).to(DEVICE, dtype).eval()
    tokens = torch.randint(config.vocab_size, (1, SEQUENCE), device=DEVICE)
    past = [(layer.keys, layer.values) for layer in model(tokens).past_key_values.layers]

    def decode(token: torch.Tensor) -> torch.Tensor:
        cache = transformers.DynamicCache(config=config)
        for number, (keys, values) in enumerate(past):
            cache.update(keys, values, number)
        return model(token, past_key_values=cache).logits

    yield from rows("GPT-2, prefill", lambda x: model(x).logits, tokens, tune=False)
    yield from rows("GPT-2, decode", decode, tokens[:, :1].clone(), tune=False)


def vit() -> Iterator[str]:
    model = transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000)).to(DEVICE).eval()
    image = torch.randn(1, 3, 224, 224, device=DEVICE)
    tokens = model.vit.embeddings.position_embeddings.shape[1]
    mask = no_mask(1, tokens)
    yield from rows("ViT-Base, batch 1", lambda x: model(x, attention_mask=mask).logits, image, tune=False)


def main() -> None:
    models = {"minilm": minilm, "gpt2": gpt2, "vit": vit}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(models))
    parser.add_argument("--live", action="store_true")
    names, OPTIONS["tilewright.pack"] = (arguments := parser.parse_args()).models, not arguments.live
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else f"{torch.get_num_threads()} threads")
    print("\n| Model | Eager, µs | Inductor, µs | Ours, µs | Against eager | Against the faster | Error |")
    print("|---|" + "--:|" * 6)
    with torch.no_grad(), sdpa_kernel(FUSED_ATTENTION):
        for name in names:
            for row in models[name]():
                print(row, flush=True)


if __name__ == "__main__":
    main()
