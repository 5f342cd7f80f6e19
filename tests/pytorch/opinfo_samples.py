"""PyTorch's own samples for the operators that `enable` replaces, with our kernels forced.

It runs as a process of its own, because importing them changes PyTorch's global settings. Its arguments are
the device and, to share out the compiling on a GPU, which part of how many to take.
"""

import sys

import torch
from torch.testing import assert_close
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_unflatten

from tilewright.torch import enable, overrides

NAMES = ("mm", "addmm", "bmm", "baddbmm", "matmul", "einsum", "nn.functional.linear")
DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.complex64, torch.complex128)


def calls_of(op, device, dtype):
    """Each is a function of its tensors alone, with those tensors."""
    for sample in op.sample_inputs(device, dtype, requires_grad=True):
        for given in (sample, sample.noncontiguous()):
            leaves, spec = tree_flatten((given.input, *given.args))

            def call(*leaves, spec=spec, options=given.kwargs):
                return op(*tree_unflatten(leaves, spec), **options)

            yield call, [x.detach().requires_grad_() if isinstance(x, torch.Tensor) else x for x in leaves]


def with_gradients(call, leaves, changed=lambda x: x):
    leaves = [changed(x) if isinstance(x, torch.Tensor) else x for x in leaves]
    result, tensors = call(*leaves), [x for x in leaves if isinstance(x, torch.Tensor)]
    weights = torch.arange(result.numel(), device=result.device).view(result.shape).cos().bfloat16()
    return result, *torch.autograd.grad(result, tensors, changed(weights).to(result.dtype))


def check(call, leaves, dtype):
    widest = torch.promote_types(dtype, torch.float64)
    exact = with_gradients(call, leaves, lambda x: x.to(widest))
    # A sum's rounding error goes by the sizes of its terms, which may cancel.
    sizes = with_gradients(call, leaves, lambda x: x.abs().to(widest))
    with enable(always=True):
        results = with_gradients(call, leaves)
        if dtype == widest:
            assert torch.autograd.gradcheck(call, leaves, fast_mode=True, check_forward_ad=True)
            assert torch.autograd.gradgradcheck(call, leaves, fast_mode=True, check_fwd_over_rev=True)
    for result, wanted, size in zip(results, exact, sizes, strict=True):
        largest = max([0.0, *torch.maximum(wanted.abs(), size.abs()).flatten().tolist()])
        assert result.dtype == dtype
        assert_close(result.to(widest), wanted, rtol=0, atol=4 * torch.finfo(dtype).eps * largest)


if __name__ == "__main__":
    count, (part, parts) = 0, map(int, sys.argv[2:])
    for op, dtype in [(op, dtype) for op in op_db if op.name in NAMES for dtype in DTYPES][part::parts]:
        overrides.FORCED.forget()
        for call, leaves in calls_of(op, sys.argv[1], dtype):
            check(call, leaves, dtype)
            count += 1
        assert overrides.FORCED.cohorts, f"no {op.name} of {dtype} came to our kernels"
    print(count)
