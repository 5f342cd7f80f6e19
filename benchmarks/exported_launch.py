"""The host's time for a warm call of an exported Triton module, beside the same call of ours.

python benchmarks/exported_launch.py
"""

import importlib
import os
import subprocess
import sys
import tempfile
from functools import partial
from statistics import median

import torch
from call_overhead import host_us

import tilewright as tw

CALLS = (("f32", torch.float32, 16), ("f32", torch.float32, 1024), ("f16", torch.float16, 1024))
ROUNDS = 3


def main(folder: str) -> None:
    os.environ["TILEWRIGHT_LIBRARY"] = f"{folder}/library.sqlite"
    command = [sys.executable, "-m", "tilewright", "export", "--backend", "cuda", "-o", folder]
    for name, _, side in CALLS:
        command += ["--gemm", f"{side - 3}..{side}x{side}x{side}", "--dtype", name]
    subprocess.run(command, check=True, capture_output=True)
    sys.path.insert(0, folder)
    tuned = importlib.import_module("tuned")
    print(torch.cuda.get_device_name(), end="\n\n")
    print("| Call | With `out`: ours, exported, µs | Without |\n|---|--:|--:|")
    for name, dtype, side in CALLS:
        a, b, out = (torch.randn(side, side, dtype=dtype, device="cuda") for _ in range(3))
        calls = [partial(own.gemm, a, b, out=target) for target in (out, None) for own in (tw, tuned)]
        rounds = [[host_us(call, torch.cuda.synchronize) for call in calls] for _ in range(ROUNDS)]
        times = [f"{median(own):.1f}" for own in zip(*rounds, strict=True)]
        print(f"| {name}, {side}³ | {', '.join(times[:2])} | {', '.join(times[2:])} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
