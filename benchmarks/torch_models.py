"""Whole models through the PyTorch back end, untuned, beside the default `torch.compile` in the same mode.

    python benchmarks/torch_models.py [WORK...] [--modes default reduce-overhead] [--jobs N] [--cold]

A work is `minilm:BATCH`, `llama:TOKENS`, `gpt2:TOKENS` or `vit:BATCH`. Models are built from their configs,
with seeded weights. The language models run in bfloat16 on a GPU, and all else in float32 with TF32 off. With
`--jobs`, that many works compile at once, and then take turns. `--cold` gives no speeds, but the time to
compile and the peak memory, each side in a process with empty caches.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from itertools import product
from statistics import median
from threading import Barrier

import torch
import transformers
from kernel_profile import longest_kernels
from torch.nn.attention import SDPBackend, sdpa_kernel

ON_GPU = torch.cuda.is_available()
DEVICE, NARROW = ("cuda", torch.bfloat16) if ON_GPU else ("cpu", torch.float32)
SEQUENCE, ROUNDS, ROUND_S = 128, 9, 0.04
FUSED_ATTENTION = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
WORKS = ("minilm:1", "minilm:32", "llama:1", "llama:8", "llama:32", "llama:2048")

Call = Callable[[], torch.Tensor]


def no_mask(batch: int, tokens: int) -> torch.Tensor:
    """The one that transformers makes up while tracing has a stride of 0, which fused attention refuses."""
    return torch.zeros(batch, 1, tokens, tokens)


def minilm(batch: int) -> Call:
    config = transformers.BertConfig(hidden_size=384, intermediate_size=1536, num_hidden_layers=6)
    model, mask = transformers.BertModel(config).eval(), no_mask(batch, SEQUENCE)
    tokens = torch.randint(config.vocab_size, (batch, SEQUENCE))
    return lambda: model(tokens, attention_mask=mask).last_hidden_state


def llama(tokens: int) -> Call:
    """Four layers of Llama 3.2 1B."""
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_key_value_heads": 8}
    model = (
        transformers.LlamaModel(transformers.LlamaConfig(vocab_size=8, num_hidden_layers=4, **sizes))
        .to(NARROW)
        .eval()
    )
    x = torch.randn(1, tokens, 2048, dtype=NARROW)
    return lambda: model(inputs_embeds=x, use_cache=False).last_hidden_state


def gpt2(tokens: int) -> Call:
    model = transformers.GPT2LMHeadModel(config := transformers.GPT2Config()).to(NARROW).eval()
    prompt = torch.randint(config.vocab_size, (1, tokens))
    return lambda: model(prompt, use_cache=False).logits


def vit(batch: int) -> Call:
    model = transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000)).eval()
    images, mask = torch.randn(batch, 3, 224, 224), no_mask(batch, 197)
    return lambda: model(images, attention_mask=mask).logits


MODELS = {model.__name__: model for model in (minilm, llama, gpt2, vit)}


SIDES = {"default": ("inductor", {}), "ours": ("tilewright", {})}
FROZEN = {"frozen": ("tilewright", {"tilewright.pack": True})}


@contextmanager
def prepared(work: str) -> Iterator[Call]:
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    name, size = work.split(":")
    with tempfile.TemporaryDirectory() as folder, torch.no_grad(), sdpa_kernel(FUSED_ATTENTION):
        os.environ["TILEWRIGHT_LIBRARY"] = f"{folder}/library.sqlite"
        with torch.device(DEVICE):
            forward = MODELS[name](int(size))
        yield forward


def compiled(forward: Call, mode: str, backend: str, options: dict[str, bool]) -> Call:
    options = torch._inductor.list_mode_options(mode) | options
    call = torch.compile(forward, backend=backend, options=options or None, dynamic=False, fullgraph=True)
    for _ in range(3):  # A CUDA graph is recorded in the second call.
        call()
    return call


def microseconds(call: Call) -> float:
    wait = torch.cuda.synchronize if ON_GPU else lambda: None

    def seconds_each(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        wait()
        return (time.perf_counter() - start) / count

    return seconds_each(max(2, round(ROUND_S / seconds_each(2)))) * 1e6


def speed_row(work: str, mode: str, explain: bool, turn: AbstractContextManager, ready: Barrier) -> str:
    import tilewright.torch  # Not before, since a cold side pays for its own imports.
    from tilewright.torch.racetrack import Racetrack

    def in_turn(*arguments: object, timed: Callable = Racetrack._timed) -> list[float]:
        with turn:
            return timed(*arguments)

    Racetrack._timed = in_turn
    with ExitStack() as stack:
        try:
            forward = stack.enter_context(prepared(work))
            expected = forward()
            sides = SIDES | (FROZEN if expected.dtype == torch.float32 else {})
            calls = [compiled(forward, mode, *side) for side in sides.values()]
        finally:
            ready.wait()
        with turn:
            error = max(float((call() - expected).norm() / expected.norm()) for call in calls[1:])
            rounds = [list(map(microseconds, calls)) for _ in range(ROUNDS)]
            kernels = longest_kernels(calls[1]) if explain and ON_GPU and mode != "default" else ""
        theirs, *ours = map(median, zip(*rounds, strict=True))
        live, frozen, *_ = *(f"{own:.0f} | {theirs / own:.2f}×" for own in ours), " | "
        line = f"| {work} | {mode} | {theirs:.0f} | {live} | {frozen} | {error:.0e} |"
        return f"{line}\n{tilewright.torch.explain()}\n{kernels}" if explain else line


def cold_row(work: str, mode: str, side: str) -> str:
    with tempfile.TemporaryDirectory() as folder, prepared(work) as forward:
        for name in ("TILEWRIGHT_CACHE", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
            os.environ[name] = f"{folder}/{name}"
        if ON_GPU:
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        compiled(forward, mode, *SIDES[side])
        seconds = time.perf_counter() - start
    return f"| {work} | {mode} | {side} | {seconds:.1f} | {torch.cuda.max_memory_allocated() / 1e6:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", default=WORKS)
    parser.add_argument("--modes", nargs="+", default=["default", "reduce-overhead"][: 1 + ON_GPU])
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--cold", action="store_true")
    parser.add_argument("--explain", action="store_true")
    given, context = parser.parse_args(), multiprocessing.get_context("spawn")
    print(torch.cuda.get_device_name() if ON_GPU else f"{torch.get_num_threads()} threads", end="\n\n")
    if given.cold:
        print("| Work | Mode | Side | Compiling, s | Peak on the GPU, MB |\n|---|---|---|--:|--:|")
    else:
        print("| Work | Mode | Default, µs | Ours, µs | Gain | Frozen, µs | Gain | Error |")
        print("|---|---|" + "--:|" * 6)
    tasks = list(product(given.works, given.modes, SIDES if given.cold else [given.explain]))
    with context.Manager() as shared:
        for first in range(0, len(tasks), given.jobs):
            batch = tasks[first : first + given.jobs]
            turns = {"turn": shared.Lock(), "ready": shared.Barrier(len(batch))}
            row = cold_row if given.cold else partial(speed_row, **turns)
            with ProcessPoolExecutor(len(batch), context) as pool:
                for future in [pool.submit(row, *task) for task in batch]:
                    print(future.result(), flush=True)


if __name__ == "__main__":
    main()
