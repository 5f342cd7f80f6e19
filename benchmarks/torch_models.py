"""Whole models through the PyTorch back end, beside eager PyTorch and the default `torch.compile`.

    python benchmarks/torch_models.py [minilm] [gpt2]

Models are built from their configs with seeded weights, so nothing is downloaded. MiniLM-L12 runs in float32
and is tuned first; GPT-2 is untuned, and on a GPU in bfloat16. TF32 is off, and attention is always fused.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from statistics import median

import torch
import transformers

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SEQUENCE, ROUNDS, ROUND_S = 128, 7, 0.1
GRAPHS = (False, True) if DEVICE == "cuda" else (False,)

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
    torch._dynamo.reset()
    ours = torch.compile(forward, backend="tilewright", options={"tilewright.tune": tune}, dynamic=False)
    sides = [
        lambda side=side: side(inputs) for side in (forward, torch.compile(forward, dynamic=False), ours)
    ]
    expected, _, result = (side().float() for side in sides)
    error = float((result - expected).norm() / expected.norm())
    for in_graphs in GRAPHS:
        calls = list(map(captured, sides)) if in_graphs else sides
        rounds = [list(map(microseconds, calls)) for _ in range(ROUNDS)]
        eager_us, inductor_us, ours_us = map(median, zip(*rounds, strict=True))
        times = f"{eager_us:.0f} | {inductor_us:.0f} | {ours_us:.0f}"
        ratios = f"{eager_us / ours_us:.2f}× | {min(eager_us, inductor_us) / ours_us:.2f}×"
        yield f"| {name}{', in CUDA graphs' * in_graphs} | {times} | {ratios} | {error:.0e} |"


def minilm() -> Iterator[str]:
    config = transformers.BertConfig(hidden_size=384, intermediate_size=1536)
    model = transformers.BertModel(config).to(DEVICE).eval()
    for batch in (1, 32):
        tokens = torch.randint(config.vocab_size, (batch, SEQUENCE), device=DEVICE)
        yield from rows(f"MiniLM-L12, batch {batch}", lambda x: model(x).last_hidden_state, tokens, tune=True)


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


def main() -> None:
    models = {"minilm": minilm, "gpt2": gpt2}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(models))
    names = parser.parse_args().models
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = False
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else f"{torch.get_num_threads()} threads")
    print("\n| Model | Eager, µs | Inductor, µs | Ours, µs | Against eager | Against the faster | Error |")
    print("|---|" + "--:|" * 6)
    with torch.no_grad():
        for name in names:
            for row in models[name]():
                print(row, flush=True)


if __name__ == "__main__":
    main()
