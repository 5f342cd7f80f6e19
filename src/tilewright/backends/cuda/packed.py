"""A tensor to its packed form, and back."""

from dataclasses import replace
from math import prod

import torch

from tilewright.backends.cuda.codegen.packing import packing
from tilewright.backends.cuda.compiling import compiles
from tilewright.backends.cuda.runner import Runner, torch_device
from tilewright.kernel.device import Device
from tilewright.problem.dtypes import DType, dtype_named
from tilewright.problem.signature import ALIGNMENT, Layout


def pack(b: torch.Tensor, device: Device) -> torch.Tensor:
    *batch, k, n = b.shape
    # A problem sees a packed B as a dense batch, so matrices that share memory here are written out.
    matrices = b.detach().reshape(prod(batch), k, n)
    if matrices.stride(0) == 0:
        matrices = matrices.contiguous()
    layout = Layout(
        dtype_named(str(b.dtype).removeprefix("torch.")),
        tuple(matrices.shape),
        matrices.stride(),
        matrices.data_ptr() % ALIGNMENT == 0,
    )
    program, forms = packing(layout, device)
    if not compiles(program, device):
        program, forms = packing(layout, replace(device, features=()))
    packed = torch.empty(forms.size, dtype=torch.uint8, device=torch_device(device))
    Runner.of(program, device)({"source": matrices.data_ptr(), "b": packed.data_ptr()})
    return packed


def unpack(packed: torch.Tensor, dtype: DType, shape: tuple[int, ...], device: Device) -> torch.Tensor:
    *batch, k, n = shape
    count, width = prod(batch), packing(Layout.dense(dtype, (prod(batch), k, n)), device)[1].plain.padded_k
    lines = packed[: count * n * width * dtype.size].view(getattr(torch, dtype.name))
    return lines.view(*batch, n, width)[..., :k].mT
