"""A physics-informed network solves Poisson's equation in true float32. Needs `pip install '.[torch]'`.

Its loss has second derivatives, which `torch.compile` cannot train. `enable` needs no compiler.
"""

import math
import sys

import torch
from torch import Tensor, nn

import tilewright.torch


def network(layers: int, width: int) -> nn.Module:
    hidden = [part for _ in range(layers - 1) for part in (nn.Linear(width, width), nn.Tanh())]
    return nn.Sequential(nn.Linear(2, width), nn.Tanh(), *hidden, nn.Linear(width, 1))


def solution(model: nn.Module, points: Tensor) -> Tensor:
    """It is 0 on the edge of the unit square, whatever the network gives."""
    edge = 4 * points * (1 - points)
    return model(2 * points - 1)[:, 0] * edge[:, 0] * edge[:, 1]


def exact(points: Tensor) -> Tensor:
    return (math.pi * points).sin().prod(1)


def residual_loss(model: nn.Module, points: Tensor) -> Tensor:
    """Of −Δu = 2π²·sin(πx)·sin(πy)."""
    points = points.detach().requires_grad_()
    (slope,) = torch.autograd.grad(solution(model, points).sum(), points, create_graph=True)
    laplacian = sum(
        torch.autograd.grad(slope[:, axis].sum(), points, create_graph=True)[0][:, axis] for axis in (0, 1)
    )
    return (laplacian / (2 * math.pi**2) + exact(points.detach())).square().mean()


def main(steps: int) -> None:
    tilewright.torch.enable()

    torch.manual_seed(0)
    device, count, width = ("cuda", 65536, 512) if torch.cuda.is_available() else ("cpu", 1024, 128)
    model, points = network(6, width).to(device), torch.rand(count, 2, device=device)
    optimiser = torch.optim.Adam(model.parameters(), 3e-4)
    for _ in range(steps):
        optimiser.zero_grad()
        residual_loss(model, points).backward()
        optimiser.step()
    print(tilewright.torch.explain())
    print(f"The largest error is {(solution(model, points) - exact(points)).abs().max():.1e}.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 300)
