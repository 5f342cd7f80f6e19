"""How far a training run's loss gets from float64's, with our kernels and with PyTorch's.

python benchmarks/training_drift.py [transformer] [physics] [narrow] [tiny] [--steps 200] [--seeds 5]

A spike in the loss amplifies rounding a thousand times or more, so one run says little. Each seed draws other
weights and data.
"""

import argparse
from statistics import geometric_mean

import torch
from torch import Tensor
from torch_training import ON_GPU, WORKS, Side, tf32

import tilewright.torch

SETTINGS = {"eager": (), "`enable()`": (tilewright.torch.enable,)} | ({"TF32": (tf32,)} if ON_GPU else {})


def losses(side: Side, steps: int) -> Tensor:
    with side.setting():
        return torch.stack([side.step() for _ in range(steps)]).double()


def distances(name: str, seed: int, steps: int) -> list[Tensor]:
    torch.manual_seed(seed)
    work = WORKS[name]()
    course = losses(Side(work, dtype=torch.float64), steps)
    return [(losses(Side(work, *setting), steps) / course - 1).abs() for setting in SETTINGS.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", default=list(WORKS))
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=5)
    asked = parser.parse_args()
    print(torch.cuda.get_device_name() if ON_GPU else f"{torch.get_num_threads()} threads")
    print("\nThe largest relative distance in the first quarter of the steps, then in all.\n")
    print("| Work | Seed |", " | ".join(SETTINGS), "|\n|---|---|" + "--:|" * len(SETTINGS))
    for name in asked.works:
        largest = []
        for seed in range(asked.seeds):
            runs = distances(name, seed, asked.steps)
            largest.append([float(run.max()) for run in runs])
            cells = (f"{run[: len(run) // 4].max():.0e}, {run.max():.0e}" for run in runs)
            print(f"| {name} | {seed} |", " | ".join(cells), "|", flush=True)
        means = (f"{geometric_mean(side):.0e}" for side in zip(*largest, strict=True))
        print(f"| {name} | Geometric mean |", " | ".join(means), "|")


if __name__ == "__main__":
    main()
