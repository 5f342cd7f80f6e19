"""What a new row count costs its caller, and what the kernel of its range loses to one chosen for it alone.

python benchmarks/changing_rows.py [cpu|cuda]

Rows 1 to 1,024 meet one weight, as a Linear layer holds it, with empty caches and an empty library.
"""

import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

MOST_ROWS = 1024
SAMPLED_ROWS = (6, 7, 11, 13, 19, 27, 37, 50, 70, 100, 140, 200, 270, 330, 400, 530, 700, 900)
WEIGHTS = {"cpu": (576, 1536), "cuda": (4096, 4096)}


def seconds(call, wait, count=1):
    """The host's, and the whole."""
    wait()
    start = time.perf_counter()
    for _ in range(count):
        call()
    host = time.perf_counter() - start
    wait()
    return host, time.perf_counter() - start


def measured(backend, dtype):
    import torch

    import tilewright as tw
    from tilewright.backends import find_device
    from tilewright.dispatch.dispatcher import Dispatcher

    wait = torch.cuda.synchronize if backend == "cuda" else lambda: None
    draw = partial(torch.randn, dtype=getattr(torch, dtype), device=backend)
    weight = draw(WEIGHTS[backend])
    a, out = draw(MOST_ROWS, weight.shape[1]), draw(MOST_ROWS, len(weight))

    def product(functions, rows):
        return partial(functions.gemm, a[:rows], weight, trans_b=True, out=out[:rows])

    costs = []
    for call in (product(tw, rows) for rows in range(1, MOST_ROWS + 1)):
        first, again = (seconds(call, wait)[0] for _ in range(2))
        costs.append(first - again)
    losses = []
    for rows in SAMPLED_ROWS:
        calls = product(tw, rows), product(Dispatcher(device=find_device(backend)), rows)
        rounds = [[seconds(call, wait, 5)[1] for call in calls] for _ in range(15)]
        ranged, own = map(min, zip(*rounds, strict=True))
        losses.append(ranged / own)
    cost = f"{median(costs) * 1e3:.3f} | {max(costs[1:]) * 1e3:.0f} | {sum(costs):.1f}"
    print(f"| {dtype} | {cost} | {geometric_mean(losses):.2f}×, {max(losses):.2f}× |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name in ("TILEWRIGHT_LIBRARY", "TILEWRIGHT_CACHE", "TRITON_CACHE_DIR"):
            os.environ[name] = str(Path(folder) / name)
        print("| Type | Median, ms | Longest after the first, ms | All, s | Warm time: mean, worst |")
        print("|---|--:|--:|--:|--:|")
        for type_name in ("bfloat16", "float32"):
            measured(sys.argv[1] if sys.argv[1:] else "cpu", type_name)
