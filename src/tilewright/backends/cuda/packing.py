"""`pack`: the preparing pass, run once for a constant B."""

import torch

from tilewright.backends.cuda.factors import given_factor, packed_forms
from tilewright.backends.cuda.preparation import prepare_launch
from tilewright.backends.cuda.program import Program
from tilewright.backends.cuda.runner import Runner, dtype_of, torch_device
from tilewright.kernel.device import Device
from tilewright.problem.problem import Operand


def pack(b: torch.Tensor, device: Device) -> torch.Tensor:
    *batch, k, n = b.shape
    if (b.numel() == 0 and k > 0) or n == 0:
        return torch.empty(0, dtype=torch.uint8, device=torch_device(device))
    # A problem sees a packed B as a dense batch, so matrices that share memory here are written out.
    matrices = b.reshape(-1, k, n) if k else b.new_empty((torch.Size(batch).numel(), k, n))
    if matrices.stride(0) == 0:
        matrices = matrices.contiguous()
    count = matrices.shape[0]
    steps = (max(matrices.stride(0), 1),) if count > 1 else ()
    operand = Operand(
        dtype_of(b), steps, matrices.stride(2), matrices.stride(1), matrices.data_ptr() % 16 == 0
    )
    given, extents = given_factor("source", operand, n, k), (count,) * len(steps)
    forms = packed_forms(given, extents, k)
    packed = torch.empty(forms.size, dtype=torch.uint8, device=torch_device(device))
    for form in filter(None, (forms.plain, forms.split)):
        launch = prepare_launch({"b": (given, form)}, extents, k, device)
        Runner(Program((launch,)), device)({"source": matrices, "b": packed})
    return packed
