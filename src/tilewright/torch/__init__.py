"""The PyTorch back end. Importing this registers the operators under `torch.ops.tilewright`."""

from tilewright.dispatch.torch.ops import gemm, matmul, matmul_integer, trilu

__all__ = ["gemm", "matmul", "matmul_integer", "trilu"]
