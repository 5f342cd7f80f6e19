"""sentence-transformers' `encode` through the PyTorch back end, on batches whose sizes and lengths change.

    python benchmarks/torch_encode.py [MODEL]

It needs the package sentence-transformers. The model, all-MiniLM-L6-v2 unless one is named, is downloaded.
"""

import random
import sys
import time

import torch
from sentence_transformers import SentenceTransformer

import tilewright.torch

MODEL = sys.argv[1] if sys.argv[1:] else "sentence-transformers/all-MiniLM-L6-v2"
WORDS = ["matrix", "product", "reads", "two", "tables", "of", "numbers", "and", "writes", "a", "third"]
WARM_UP_BATCHES, BATCHES = 4, 24


def main() -> None:
    draw, counters = random.Random(0), torch._dynamo.utils.counters["stats"]

    def batch() -> list[str]:
        longest = draw.randint(8, 120)
        return [" ".join(draw.choices(WORDS, k=draw.randint(3, longest))) for _ in range(draw.randint(2, 16))]

    warm_up, batches = ([batch() for _ in range(count)] for count in (WARM_UP_BATCHES, BATCHES))
    print("| Side | ms a batch | Graphs after warm-up | Largest difference from eager |\n|---|--:|--:|--:|")
    expected = None
    for backend in (None, "inductor", "tilewright"):
        model = SentenceTransformer(MODEL)
        if backend:
            inner = model[0].auto_model
            inner.forward = torch.compile(inner.forward, backend=backend, dynamic=True)
        for sentences in warm_up:
            model.encode(sentences)
        graphs = counters["unique_graphs"]
        for _ in range(2):  # The first pass meets each size.
            start = time.perf_counter()
            results = [model.encode(sentences) for sentences in batches]
        each_ms, expected = (time.perf_counter() - start) / BATCHES * 1e3, expected or results
        difference = max(abs(own - eager).max() for own, eager in zip(results, expected, strict=True))
        late = counters["unique_graphs"] - graphs
        print(f"| {backend or 'eager'} | {each_ms:.1f} | {late} | {difference:.1e} |", flush=True)
    print(tilewright.torch.explain().splitlines()[0])


if __name__ == "__main__":
    main()
