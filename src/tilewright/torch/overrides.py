"""Our kernels in the place of PyTorch's own, below autograd, so that every layer above works as before."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy

from tilewright.torch.eager import EagerProducts

_AXES = {"mm": 2, "addmm": 2, "bmm": 3, "baddbmm": 3}
_DISPATCH_KEYS = ("CPU", "CUDA") if torch.backends.cuda.is_built() else ("CPU",)
_FEWEST_MULTIPLICATIONS = 1 << 20  # A smaller product ends before our launcher could start it.

RACED, FORCED = EagerProducts(always=False), EagerProducts(always=True)
INVARIANT = EagerProducts(always=True, invariant=True)
MODES = (RACED, FORCED, INVARIANT)
_current: tuple[EagerProducts, torch.library.Library] | None = None


def switch_to(products: EagerProducts | None) -> AbstractContextManager[Any]:
    """Takes effect at once. Leaving the result's `with` block switches back."""
    global _current
    before = _current[0] if _current else None
    if products is not before:
        _current = None  # A library takes its kernels back when it is dropped.
        if products is not None:
            _current = products, _registered(products)
    back = ExitStack()
    back.callback(switch_to, before)
    return back


def _registered(products: EagerProducts) -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, axes in _AXES.items():
            for op, key in ((op, key) for op in (name, f"{name}.out") for key in _DISPATCH_KEYS):
                original = torch.library.get_kernel(f"aten::{op}", key)
                library.impl(op, _kernel(original.call_boxed, axes, products), key, with_keyset=True)
    return library


def _kernel(original: Callable[..., Tensor], axes: int, products: EagerProducts) -> Callable[..., Tensor]:
    fewest, computed = 1 if products.always else _FEWEST_MULTIPLICATIONS, products.computed

    def kernel(keys: Any, *tensors: Tensor, **settings: Any) -> Tensor:
        shape = tensors[-1].shape
        if len(shape) == axes and tensors[-2].numel() * shape[-1] >= fewest:
            result = computed(*tensors[-2:], *tensors[:-2], **settings)
            if result is not None:
                return result
        return original(keys, *tensors, **settings)

    # Dynamo must not trace this. `torch.compiler.disable` would import it, and add a call to every product.
    set_code_exec_strategy(kernel.__code__, _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP))
    return kernel
