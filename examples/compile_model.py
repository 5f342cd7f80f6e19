"""Run a PyTorch model on Tilewright's kernels. Needs `pip install '.[torch]'`, and `.[cuda]` for a GPU.

TILEWRIGHT_LOG=debug shows which products went to them, and why.
"""

import torch
from torch import nn
from torch.utils.benchmark import Timer

device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(nn.Linear(384, 1536), nn.GELU(), nn.Linear(1536, 384)).to(device).eval()
x = torch.randn(128, 384, device=device)

fast = torch.compile(model, backend="tilewright")

with torch.no_grad():
    torch.testing.assert_close(fast(x), model(x))
    print("The outputs match.")
    for name, run in (("eager", model), ("tilewright", fast)):
        timer = Timer("run(x)", globals={"run": run, "x": x}, num_threads=torch.get_num_threads())
        print(f"{name}: {timer.blocked_autorange().median * 1e6:.0f} µs on {device}")
