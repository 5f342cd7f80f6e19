"""Training steps in float32: time, peak memory, and the gradients' error against float64.

python benchmarks/torch_training.py [transformer] [physics] [narrow] [tiny] [--profile]

Our kernels are untuned. A CPU gets fewer tokens and points.
"""

import argparse
import runpy
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import torch
from kernel_profile import longest_kernels
from torch import Tensor, nn

import tilewright.torch

ON_GPU = torch.cuda.is_available()
DEVICE, SHARE = ("cuda", 1) if ON_GPU else ("cpu", 16)
ROUNDS, ROUND_S = 7, 0.2
PHYSICS = runpy.run_path(str(Path(__file__).parents[1] / "examples/physics_informed.py"))


class Work(NamedTuple):
    model: nn.Module
    data: Tensor
    loss: Callable[[nn.Module, Tensor], Tensor]
    compiles: bool = False


def next_input_loss(model: nn.Module, x: Tensor) -> Tensor:
    return (model(x) - x.roll(1, -2)).square().mean()


def transformer() -> Work:
    """With GELU: a ReLU at 0 flips with the last bit, and would hide the products' own error."""
    layers = [
        nn.TransformerEncoderLayer(1024, 16, 4096, 0, "gelu", batch_first=True, norm_first=True)
        for _ in range(2)
    ]
    return Work(nn.Sequential(*layers), torch.randn(64 // SHARE, 128, 1024), next_input_loss, compiles=True)


def physics(layers: int = 6, width: int = 512, points: int = 65536) -> Work:
    return Work(PHYSICS["network"](layers, width), torch.rand(points // SHARE, 2), PHYSICS["residual_loss"])


def tiny() -> Work:
    model = nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 32))
    return Work(model, torch.randn(64, 32), next_input_loss)


WORKS = {
    "transformer": transformer,
    "physics": physics,
    "narrow": lambda: physics(8, 256, 100_000),
    "tiny": tiny,
}


@contextmanager
def tf32() -> Iterator[None]:
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    yield
    torch.backends.cuda.matmul.fp32_precision = "ieee"


class Side:
    def __init__(
        self,
        work: Work,
        setting: Callable[[], AbstractContextManager] = nullcontext,
        backend: str | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.work, self.setting, self.data = work, setting, work.data.to(DEVICE, dtype)
        self.model = deepcopy(work.model).to(DEVICE, dtype)
        self.forward = torch.compile(self.model, backend=backend) if backend else self.model
        self.optimiser = torch.optim.AdamW(self.model.parameters(), 1e-4, fused=True)

    def step(self, update: bool = True) -> Tensor:
        self.optimiser.zero_grad()
        (loss := self.work.loss(self.forward, self.data)).backward()
        if update:
            self.optimiser.step()
        return loss.detach()

    def gradients(self) -> list[Tensor]:
        with self.setting():
            self.step(update=False)
        return [weight.grad.double() for weight in self.model.parameters()]

    def milliseconds(self, count: int) -> float:
        wait = torch.cuda.synchronize if ON_GPU else lambda: None
        with self.setting():
            wait()
            start = time.perf_counter()
            for _ in range(count):
                self.step()
            wait()
            return (time.perf_counter() - start) / count * 1e3

    def peak(self) -> str:
        if not ON_GPU:
            return ""
        self.optimiser.zero_grad()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        self.milliseconds(1)
        return f"{(torch.cuda.max_memory_allocated() - before) / 1e6:.0f}"


def rows(name: str, profile: bool) -> Iterator[str]:
    torch.manual_seed(0)
    work = WORKS[name]()
    sides = {"eager": Side(work), "`enable()`": Side(work, tilewright.torch.enable)}
    sides |= {"TF32": Side(work, tf32)} if ON_GPU else {}
    for backend in ("inductor", "tilewright") if work.compiles else ():
        sides[f"compiled, {backend}"] = Side(work, backend=backend)
    wanted = Side(work, dtype=torch.float64).gradients()
    errors = {
        label: [float((g - w).norm() / w.norm()) for g, w in zip(side.gradients(), wanted, strict=True)]
        for label, side in sides.items()
    }
    count = max(2, round(ROUND_S * 1e3 / min(side.milliseconds(2) for side in sides.values())))
    rounds = [[side.milliseconds(count) for side in sides.values()] for _ in range(ROUNDS)]
    times = dict(zip(sides, map(median, zip(*rounds, strict=True)), strict=True))
    for label, side in sides.items():
        share = max(own / max(2 * x, 3e-7) for own, x in zip(errors[label], errors["eager"], strict=True))
        speed = f"{times[label]:.2f} | {times['eager'] / times[label]:.2f}× | {side.peak()}"
        yield f"| {name} | {label} | {speed} | {max(errors[label]):.1e} | {share:.2f} |"
    if profile and ON_GPU:
        yield longest_kernels(partial(sides["`enable()`"].milliseconds, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", default=list(WORKS))
    parser.add_argument("--profile", action="store_true")
    arguments = parser.parse_args()
    print(torch.cuda.get_device_name() if ON_GPU else f"{torch.get_num_threads()} threads")
    print("\nEach gradient's limit is twice eager's error, or 3e-7 if that is more.\n")
    print("| Work | Side | ms a step | Against eager | Peak, MB | Worst error | Share of the limit |")
    print("|---|---|" + "--:|" * 5)
    for name in arguments.works:
        for row in rows(name, arguments.profile):
            print(row, flush=True)


if __name__ == "__main__":
    main()
