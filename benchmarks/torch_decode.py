"""transformers' `generate` through the PyTorch back end, beside eager and the default `torch.compile`.

python benchmarks/torch_decode.py [MODEL] [--dtype float32 bfloat16] [--threads N] [--layers N] [--frozen]

The model, SmolLM2-135M-Instruct unless one is named, is downloaded. Each side has a process and empty caches
of its own, so that its memory and its warm-up can be told. Our kernels are untuned, and the weights live
unless `--frozen`.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

import torch
import transformers

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TARGETS = {"float32": 1.1, "bfloat16": 1.25}  # Against the default `torch.compile`, on a CPU.
WARM_UP_LENGTHS, LENGTHS, NEW_TOKENS = (9, 14), (5, 23, 40, 61), 32
TEXT = "A matrix product reads two tables of numbers and writes a third, one sum at a time. " * 8


class Side(NamedTuple):
    token_ms: float
    warm_up_s: float
    peak_mb: float
    late_graphs: int
    tokens: list[list[int]]


class Clock(transformers.generation.BaseStreamer):
    def __init__(self) -> None:
        self.moments: list[float] = []

    def put(self, value: torch.Tensor) -> None:
        self.moments.append(time.perf_counter())

    def end(self) -> None:
        del self.moments[0]  # The prompt's.


def measured(backend: str | None, dtype: str, arguments: argparse.Namespace) -> Side:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if arguments.threads:
        torch.set_num_threads(arguments.threads)
    layers = {"num_hidden_layers": arguments.layers} if arguments.layers else {}
    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=dtype, **layers).to(
        DEVICE
    )
    text = transformers.AutoTokenizer.from_pretrained(arguments.model)(TEXT, return_tensors="pt").input_ids
    if backend:
        options = {"tilewright.pack": arguments.frozen} if backend == "tilewright" else None
        model.forward = torch.compile(model.forward, backend=backend, dynamic=True, options=options)

    def generated(length: int, count: int, clock: Clock) -> list[int]:
        prompt, counts = text[:, :length].to(DEVICE), {"min_new_tokens": count, "max_new_tokens": count}
        return model.generate(prompt, do_sample=False, streamer=clock, **counts)[0].tolist()

    start, counters = time.perf_counter(), torch._dynamo.utils.counters["stats"]
    for length in WARM_UP_LENGTHS:
        generated(length, 4, Clock())
    warm_up_s, graphs = time.perf_counter() - start, counters["unique_graphs"]
    clocks = {length: Clock() for length in LENGTHS}
    tokens = [generated(length, NEW_TOKENS, clock) for length, clock in clocks.items()]
    steps = [later - earlier for clock in clocks.values() for earlier, later in pairwise(clock.moments)]
    host_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    peak = torch.cuda.max_memory_allocated() if DEVICE == "cuda" else host_peak
    return Side(median(steps) * 1e3, warm_up_s, peak / 1e6, counters["unique_graphs"] - graphs, tokens)


def in_own_process(*given: object) -> Side:
    with tempfile.TemporaryDirectory() as folder:
        for name in ("TILEWRIGHT_LIBRARY", "TILEWRIGHT_CACHE", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
            os.environ[name] = str(Path(folder) / name)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(measured, *given).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", nargs="+", choices=list(TARGETS), default=list(TARGETS))
    parser.add_argument("--threads", type=int)
    parser.add_argument("--layers", type=int, help="keep only the first ones, which compiles sooner")
    parser.add_argument("--frozen", action="store_true")
    arguments = parser.parse_args()
    print("| Type | Side | ms a token | Warm-up, s | Peak, MB | Graphs after warm-up | Eager's tokens |")
    print("|---|---|" + "--:|" * 5)
    for dtype in arguments.dtype:
        sides = {}
        for backend in (None, "inductor", "tilewright"):
            side = sides[backend] = in_own_process(backend, dtype, arguments)
            same = sum(own == eager for own, eager in zip(side.tokens, sides[None].tokens, strict=True))
            figures = f"{side.token_ms:.1f} | {side.warm_up_s:.0f} | {side.peak_mb:.0f} | {side.late_graphs}"
            print(f"| {dtype} | {backend or 'eager'} | {figures} | {same} of {len(LENGTHS)} |", flush=True)
        gain = sides["inductor"].token_ms / sides["tilewright"].token_ms
        print(f"| {dtype} | ours against the default | {gain:.2f}× (target {TARGETS[dtype]}×) | | | | |")


if __name__ == "__main__":
    main()
